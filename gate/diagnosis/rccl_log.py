"""RCCL's own debug log and the hashes of the loaded libraries: for two proofs, and to compare."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gate.core.errors import InputError
from gate.diagnosis.base import Collector, Evidence, Task, read_lines
from gate.logs.base import grep_lines, read_chunks

INFO = "NCCL INFO "
_HEAD_CHUNKS = 64  # a trainer's own output may come first
_COMPARED_LAUNCHES = 2


def log_files(task: Task) -> list[Path]:
    """Return the files that the task's processes logged into."""
    files = list(task.folder.glob("*.log"))
    if task.shared and task.settings.evidence:
        files += task.shared.glob(task.settings.evidence.format(rank=task.rank))
    return files


def is_rccl_log(file: Path) -> bool:
    """Tell by its content whether a file is RCCL's log, or a program's output that holds it."""
    with suppress(InputError):
        head = islice(read_chunks(file), _HEAD_CHUNKS)
        return any(b"NCCL INFO " in chunk or b"NCCL WARN " in chunk for chunk in head)
    return False


def grep_all(files: Iterable[Path], *needles: str) -> Iterator[str]:
    for file in files:
        yield from grep_lines(file, [needle.encode() for needle in needles])


def saved_logs(evidence: Evidence) -> list[Path]:
    """Return a launch's output and RCCL's log of it, of all nodes."""
    own = sorted(evidence.folder.glob(f"*.{COLLECTOR.name}.log")) if evidence.folder else []
    return [*own, *evidence.logs.values()]


def latest_launches(side: Sequence[Evidence]) -> tuple[Sequence[Evidence], bool]:
    """Return the launches whose logs are compared, and whether they ran to their end.

    Two are enough to tell a build's habit from chance. A failed one shows only how far it came.
    """
    valid = [each for each in side if not each.launch or each.launch.counts]
    return (valid or side)[-_COMPARED_LAUNCHES:], bool(valid)


COLLECTOR = Collector(
    name="rccl",
    for_proofs=("library", "transport"),
    # RCCL prints its banner and its network on every node only at this level. These subsystems log
    # only at set-up. Under INIT some releases log each all-gather, which slows them.
    env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET,GRAPH,ENV"},
    # Launchers hide most ranks' output; a file for each process gets past them.
    files={"NCCL_DEBUG_FILE": "%h.%p.log"},
    gather=lambda task: read_lines([*log_files(task), *task.folder.glob("hashes")]),
)

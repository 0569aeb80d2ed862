"""RCCL's own debug log and the hashes of the loaded libraries, which two proofs read."""

from __future__ import annotations

from collections.abc import Iterator

from gate.diagnosis.base import Collector, Task, read_lines


def _gather(task: Task) -> Iterator[bytes]:
    yield from read_lines([*task.folder.glob("*.log"), *task.folder.glob("hashes")])
    if task.shared and task.settings.evidence:
        yield from read_lines(task.shared.glob(task.settings.evidence.format(rank=task.rank)))


COLLECTOR = Collector(
    name="rccl",
    for_proofs=("library", "transport"),
    # RCCL prints its banner and its network on every node only at this level. NET is enough for
    # both, and logs only at set-up. Under INIT some releases log each all-gather, which slows them.
    env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET"},
    # Launchers hide most ranks' output; a file for each process gets past them.
    files={"NCCL_DEBUG_FILE": "%h.%p.log"},
    gather=_gather,
)

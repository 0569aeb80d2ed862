"""Hangs: keeps PyTorch's flight recorder on, asks for its dumps, and says who did not join."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gate.core.diagnosis import Diagnosis, Explanation, SideDiagnosis
from gate.core.enums import CauseKind, Side
from gate.core.errors import input_error
from gate.core.processes import wait_until
from gate.diagnosis.base import Collector, Evidence, Sides, Task, read_records, write_records
from gate.diagnosis.flight_dumps import RankDump, is_dump, rank_in_name, read_dump
from gate.diagnosis.waiting_ranks import Waits
from gate.verdict.metrics import sentence

_PREFIX = "flight_"  # PyTorch appends the rank to a dump's name, and RANK.pipe to a pipe's
_HUNG = "hung"  # a container's entry script sees this file, and gives the pipes to the user
_DUMP_SECONDS = 20
_UNSEEN = "The recorder does not see other code, nor gloo's sends and receives."
_ENTRIES = "2000"


def _ask_for_dumps(task: Task) -> Iterator[bytes]:
    """Write to each rank's pipe, and wait until its dump is whole. `_gather` reads them."""
    (task.folder / _HUNG).touch()
    unasked = set(task.folder.glob(f"{_PREFIX}*.pipe"))
    awaited = {pipe.with_suffix("") for pipe in unasked}

    def have_all_answered() -> bool:
        for pipe in list(unasked):
            with suppress(PermissionError):  # it is still the container's root's
                if not _write_to(pipe):
                    awaited.remove(pipe.with_suffix(""))
                unasked.remove(pipe)
        awaited.difference_update([file for file in awaited if not read_dump(file, 0).problem])
        return not awaited

    wait_until(have_all_answered, _DUMP_SECONDS, pause=0.2)
    return iter(())


def _write_to(pipe: Path) -> bool:
    """Write a byte, and return False if no process has the pipe open any more."""
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except PermissionError:
        raise
    except OSError:
        return False
    with suppress(OSError), os.fdopen(descriptor, "wb", buffering=0) as stream:
        stream.write(b"1")
    return True


def _gather(task: Task) -> Iterator[bytes]:
    """Reduce the dumps, also those that PyTorch wrote by itself at a time-out."""
    files = sorted(task.folder.glob(f"{_PREFIX}*"))  # the pipes too
    ranks = {file: rank for file in files if (rank := rank_in_name(file)) is not None}
    dumps = {rank: read_dump(f, rank, task.node) for f, rank in ranks.items() if f.is_file()}
    if dumps or (task.folder / _HUNG).exists():
        for rank in ranks.values():
            dumps.setdefault(rank, RankDump(rank, task.node, is_silent=True))
    return write_records(dumps.values())


def _adopt(files: Sequence[Path]) -> Iterator[bytes]:
    named: dict[int, Path] = {}
    for file in files:
        rank = rank_in_name(file)
        if rank is None:
            cause = f"the dump {file} does not say which rank wrote it"
            raise input_error("evidence", cause, "end its name with the rank, as PyTorch does")
        if named.setdefault(rank, file) != file:
            cause = f"{named[rank]} and {file} are both dumps of rank {rank}"
            raise input_error("evidence", cause, "give the dumps of one launch")
    # A dump that was cut short may be past recognising, but its rank did answer.
    prefix = files[0].name.removesuffix(str(rank_in_name(files[0])))
    for file in files[0].parent.iterdir() if len(files) > 1 else ():
        if (rest := file.name.removeprefix(prefix)).isdecimal() and file.is_file():
            named.setdefault(int(rest), file)
    dumps = [read_dump(file, rank) for rank, file in named.items()]
    if all(dump.problem for dump in dumps):
        raise input_error("evidence", f"the dump {files[0]} cannot be read: {dumps[0].problem}")
    return write_records(dumps)


def _compare(sides: Sides) -> Diagnosis:
    """Explain each side's latest hang, the candidate's first."""
    explanation, notes, figures = [], [], {}
    for side, own in ((Side.CANDIDATE, sides.candidate), (Side.BASELINE, sides.baseline)):
        dumped = [each for each in own if each.files and _went_wrong(each)]
        if not dumped:
            if any(each.launch and each.launch.failed_with(CauseKind.HANG) for each in own):
                notes.append(f"The {side} hung, and no flight recorder gave a dump.")
            continue
        dumps, launch = _read_all_ranks(dumped[-1], sides), dumped[-1].launch
        whose = f"the {side}'s launch {launch.number}" if launch else f"the {side}'s dumps"
        notes += [
            f"In {whose}, that of rank {dump.rank} cannot be read: {dump.problem}."
            for dump in dumps.values()
            if dump.problem
        ][:3]
        hang = Waits(dumps).explain()
        figures[side] = SideDiagnosis(absent_ranks=hang.absent if hang else ())
        if hang:
            text = f"In {whose}: {hang.summary}" if launch or sides.baseline else hang.summary
            kind = "absent_rank" if hang.absent else "collective"
            if len(dumped) == 1 and not _went_wrong(own[-1]):  # once, so it decided no verdict
                notes.append(sentence(text))
            else:
                explanation.append(Explanation(kind, sentence(text), hang.details))
        else:
            notes.append(f"In {whose}, no rank is in a collective. {_UNSEEN}")
    return Diagnosis(
        tuple(explanation), figures.get(Side.BASELINE), figures.get(Side.CANDIDATE), tuple(notes)
    )


def _went_wrong(evidence: Evidence) -> bool:
    """Tell whether a launch's dumps are of a failure: a program may also dump as it goes on."""
    return not evidence.launch or bool(evidence.launch.failure or evidence.launch.mishaps)


def _read_all_ranks(evidence: Evidence, sides: Sides) -> dict[int, RankDump]:
    """Return a record for every rank that any dump knows of. The others wrote none."""
    dumps = {dump.rank: dump for dump in read_records(evidence, RankDump)}
    ranks = {rank for dump in dumps.values() for g in dump.groups.values() for rank in g.ranks}
    per_node = sides.plan.launcher.gpus_per_node if sides.plan else 0
    nodes = dict(enumerate(node for node in evidence.nodes for _ in range(per_node)))
    # A rendezvous may number the nodes in another order than Slurm does.
    if any(nodes.get(dump.rank) != dump.node for dump in dumps.values()):
        nodes = {}
    for rank in ranks or range(max(dumps, default=0)):
        dumps.setdefault(rank, RankDump(rank, nodes.get(rank), is_silent=True))
    return dict(sorted(dumps.items()))


COLLECTOR = Collector(
    name="flight-recorder",
    env={
        "TORCH_FR_BUFFER_SIZE": _ENTRIES,
        "TORCH_NCCL_TRACE_BUFFER_SIZE": _ENTRIES,  # its name in older releases
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",  # only then is the pipe read
    },
    files=dict.fromkeys(
        (
            "TORCH_FR_DUMP_TEMP_FILE",
            "TORCH_NCCL_DEBUG_INFO_TEMP_FILE",
            "TORCH_NCCL_DEBUG_INFO_PIPE_FILE",
        ),
        _PREFIX,
    ),
    gather=_gather,
    gather_on_hang=_ask_for_dumps,
    hang_seconds=lambda site: _DUMP_SECONDS,
    gives_records=True,
    recognises=is_dump,
    adopt=_adopt,
    compare=_compare,
)

"""What a collector of evidence is given, and what it answers."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional, TypeVar

from gate.core.diagnosis import Diagnosis
from gate.core.plan import LaunchSettings, NodeSite, Plan
from gate.core.records import Launch, PreparedBuild
from gate.core.rundir import decode, encode
from gate.logs.base import LineBuffer, read_chunks

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """One task of a launch, as its agent sees it from outside the container."""

    rank: int
    node: str
    site: NodeSite
    settings: LaunchSettings
    folder: Path  # on the node's own disk; it holds the collectors' `files`
    shared: Path | None  # the folder that the launch's nodes share, if it has one
    pid: int  # of the command, or of the runtime's client
    container: str | None
    output: Path  # GATE_OUTPUT of a traced launch, on the node's own disk too
    # Saves lines, gzipped and with no secret, under a name in the launch's folder.
    keep: Callable[[str, Iterable[bytes]], None]


@dataclass(frozen=True)
class Evidence:
    """What one collector has of one launch, or of files that were made elsewhere."""

    files: Mapping[str, Path]  # by node, what it gathered; files from elsewhere have the node ""
    logs: Mapping[str, Path] = field(default_factory=dict)  # by node, the launch's own output
    launch: Optional[Launch] = None
    build: Optional[PreparedBuild] = None
    folder: Optional[Path] = None  # the launch's
    nodes: Sequence[str] = ()  # in the order of their ranks


@dataclass(frozen=True)
class Sides:
    """One recipe's launches that have ended, oldest first. Either side may have none."""

    baseline: Sequence[Evidence]
    candidate: Sequence[Evidence]
    plan: Optional[Plan] = None  # None for files that were made elsewhere
    same_build: bool = False
    measured: Sequence[Launch] = ()  # both sides' valid launches, which gave the verdict


@dataclass(frozen=True)
class Collector:
    """One kind of evidence. What it gathers is saved as the launch's `NODE.NAME.log`."""

    name: str
    for_proofs: tuple[str, ...] = ()  # if any, it runs only in a plan with one of these
    traced: bool = False  # it is for the traced launches alone; otherwise for all the others
    # Variables that switch the evidence on. A workload's own win. They enter no fingerprint.
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # variable: a name in `Task.folder`
    # On each node: after the command has ended, and before a hung one is ended.
    gather: Callable[[Task], Iterable[bytes]] = lambda task: ()
    gather_on_hang: Callable[[Task], Iterable[bytes]] = lambda task: ()
    hang_seconds: Callable[[NodeSite], float] = lambda site: 0  # the most that the latter takes
    gives_records: bool = False  # from `write_records`, saved whole; otherwise a log, with a cap
    # For `gate explain`: whether a file from elsewhere is of this kind, by its content, and what
    # `gather` would have made of such files.
    recognises: Callable[[Path], bool] = lambda file: False
    adopt: Callable[[Sequence[Path]], Iterable[bytes]] = lambda files: ()
    compare: Callable[[Sides], Diagnosis] = lambda sides: Diagnosis()

    def runs_with(self, proofs: Collection[str]) -> bool:
        return not self.for_proofs or any(proof in proofs for proof in self.for_proofs)

    def gathers_in(self, plan: Plan, launch: Launch) -> bool:
        return self.runs_with(plan.rules.proofs) and self.traced == launch.traced


def read_lines(files: Iterable[Path]) -> Iterator[bytes]:
    """Yield the files' text in blocks of whole lines, so that no secret is cut in two."""
    for file in sorted(files):
        lines = LineBuffer()
        yield from map(lines.take_whole_lines, read_chunks(file))
        yield lines.take_last_line() + b"\n"


def write_records(records: Iterable[object]) -> Iterator[bytes]:
    """Yield a line of JSON for each record."""
    for record in records:
        yield json.dumps(encode(record), separators=(",", ":")).encode() + b"\n"


def read_records(evidence: Evidence, kind: type[T]) -> Iterator[T]:
    """Yield the records of every node. A last line that was cut short is left out."""
    for file in evidence.files.values():
        with file.open("rb") as lines:
            yield from (decode(kind, json.loads(line)) for line in lines if line.endswith(b"\n"))

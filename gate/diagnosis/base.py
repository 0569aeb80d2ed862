"""What a collector of evidence is given, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gate.core.plan import LaunchSettings, NodeSite
from gate.core.records import Explanation
from gate.logs.base import LineBuffer, read_chunks

Evidence = Mapping[str, Path]  # by node, the file with what a collector gathered of one launch


@dataclass(frozen=True)
class Task:
    """One task of a launch, as its agent sees it from outside the container."""

    rank: int
    site: NodeSite
    settings: LaunchSettings
    folder: Path  # on the node's own disk; it holds the collectors' `files`
    shared: Path | None  # the folder that the launch's nodes share, if it has one
    pid: int  # of the command, or of the runtime's client
    container: str | None


@dataclass(frozen=True)
class Collector:
    """One kind of evidence. The text that it gathers is saved as the launch's `NODE.NAME.log`."""

    name: str
    for_proofs: tuple[str, ...] = ()  # if any, it runs only in a plan with one of these
    # Variables that switch the evidence on. A workload's own win. They enter no fingerprint.
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)  # variable: a name in `Task.folder`
    # On each node: after the command has ended, and before a hung one is ended.
    gather: Callable[[Task], Iterable[bytes]] = lambda task: ()
    gather_on_hang: Callable[[Task], Iterable[bytes]] = lambda task: ()
    # Takes the baseline's evidence, then the candidate's.
    compare: Callable[[Evidence, Evidence], Iterable[Explanation]] = lambda baseline, candidate: ()

    def runs_with(self, proofs: Collection[str]) -> bool:
        return not self.for_proofs or any(proof in proofs for proof in self.for_proofs)


def read_lines(files: Iterable[Path]) -> Iterator[bytes]:
    """Yield the files' text in blocks of whole lines, so that no secret is cut in two."""
    for file in sorted(files):
        lines = LineBuffer()
        yield from map(lines.take_whole_lines, read_chunks(file))
        yield lines.take_last_line() + b"\n"

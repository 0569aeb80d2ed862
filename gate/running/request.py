"""What a user or a schedule asks for."""

from dataclasses import dataclass

from gate.model.build import Image


@dataclass(frozen=True)
class HeldCandidate:
    """A candidate as it was at one moment, whatever has landed under its name since."""

    specs: tuple[str, ...]  # as given; with none, the baseline runs against itself
    pinned: tuple[str, ...]
    image: Image | None = None
    made: float | None = None


@dataclass(frozen=True)
class Request:
    workload: str  # a name or a path
    cluster: str | None = None
    baseline: tuple[str, ...] = ()
    candidate: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    nodes: int | None = None
    schedule: str | None = None
    budget: float | None = None  # seconds for all attempts, queue included
    bisect: tuple[tuple[str, ...], ...] = ()  # builds after the baseline, in order
    held: HeldCandidate | None = None  # a schedule's candidate

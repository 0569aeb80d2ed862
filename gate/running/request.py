"""What a user or a schedule asks for."""

from dataclasses import dataclass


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

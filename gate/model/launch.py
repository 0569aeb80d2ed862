"""The record of one launch, and of one allocation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

from gate.model.reading import Point, Step
from gate.model.suite import Outcome

BASELINE = "baseline"
CANDIDATE = "candidate"


@dataclass(frozen=True)
class Cause:
    kind: str
    message: str
    node: Optional[str] = None
    lines: tuple[str, ...] = ()  # the few log lines that show it


@dataclass(frozen=True)
class Proof:
    name: str
    status: str  # proved, contradicted or not_found
    message: str
    node: Optional[str] = None
    waived: Optional[str] = None  # the site's reason

    @property
    def failed(self) -> bool:
        return self.status != "proved" and self.waived is None


@dataclass(frozen=True)
class Launch:
    attempt: int
    number: int
    recipe: str
    side: str
    candidate: int  # the index of the build that this launch's pair judges
    started: float
    # What was seen while it ran.
    ended: Optional[float] = None
    exits: dict[str, int] = field(default_factory=dict)  # by node, first to end first
    stopped: Optional[Cause] = None  # why the gate or the cluster ended it
    # What its logs say; `gate rescore` works these out again.
    steps: tuple[Step, ...] = ()
    points: tuple[Point, ...] = ()
    tests: dict[str, Outcome] = field(default_factory=dict)
    proofs: tuple[Proof, ...] = ()
    failure: Optional[Cause] = None

    @property
    def build(self) -> int:
        return 0 if self.side == BASELINE else self.candidate

    @property
    def counts(self) -> bool:
        return self.ended is not None and self.failure is None


@dataclass(frozen=True)
class Loaded:
    """A build as the nodes prepared it."""

    digest: Optional[str] = None
    image_id: Optional[str] = None
    hashes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of its RCCL, by node
    version: Optional[str] = None
    commit: Optional[str] = None


@dataclass(frozen=True)
class Submission:
    """Written before `sbatch` is called, so that a job whose id was lost can be found by name."""

    attempt: int
    name: str
    submitted: float
    job_id: Optional[str] = None
    excluded: tuple[str, ...] = ()
    deadline: Optional[float] = None  # when the run's budget ends, in epoch seconds


@dataclass(frozen=True)
class Allocation:
    attempt: int
    job_id: Optional[str] = None
    nodes: tuple[str, ...] = ()
    started: Optional[float] = None
    ended: Optional[float] = None
    cause: Optional[Cause] = None  # what cut it short
    faulty_nodes: tuple[str, ...] = ()
    loaded: dict[str, Loaded] = field(default_factory=dict)  # by the build's index
    abandoned: dict[str, Cause] = field(default_factory=dict)  # builds not measured any further
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Progress:
    activity: str
    step: Optional[int] = None
    steps: Optional[int] = None
    finished: tuple[str, ...] = ()  # a line for each launch so far

    def describe(self) -> str:
        if self.step is None:
            return self.activity
        return f"{self.activity}, step {self.step}" + (f" of {self.steps}" if self.steps else "")


@dataclass(frozen=True)
class Finished:
    at: float

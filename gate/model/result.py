"""A run's verdict, as `result.json` and `--json` give it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Optional

from gate.model.launch import Cause
from gate.model.suite import ComparedTest

EXIT_CODES = {"pass": 0, "improved": 0, "regression": 1, "error": 3, "inconclusive": 4}
_PRECEDENCE = ("regression", "error", "inconclusive", "pass", "improved")


def overall(verdicts: Iterable[str]) -> str:
    """The verdict that stands over several variants or legs."""
    return min(verdicts, key=_PRECEDENCE.index, default="error")


@dataclass(frozen=True)
class Score:
    """One side of one variant: the median over its launches."""

    tokens_per_s_per_gpu: Optional[float] = None
    tflops_per_gpu: Optional[float] = None
    launches: int = 0
    mfu: Optional[float] = None
    step_seconds: Optional[float] = None
    value: Optional[float] = None  # of a metric with no steps
    unit: Optional[str] = None
    scores: tuple[float, ...] = ()  # of each launch; later runs learn the noise from them


@dataclass(frozen=True)
class VariantResult:
    name: str
    verdict: str
    ratio: Optional[float] = None
    interval: Optional[tuple[float, ...]] = None
    baseline: Score = field(default_factory=Score)
    candidate: Score = field(default_factory=Score)
    tolerance: Optional[float] = None
    summary: str = ""
    more_pairs: Optional[int] = None
    cause: Optional[Cause] = None
    warnings: tuple[str, ...] = ()
    tests: tuple[ComparedTest, ...] = ()


@dataclass(frozen=True)
class BuildSummary:
    label: str
    identity: str  # equal for the same library, image and variables
    pinned: tuple[str, ...] = ()  # the specs that give exactly this build again
    image: Optional[str] = None
    digest: Optional[str] = None
    library_sha256: Optional[str] = None
    library_version: Optional[str] = None
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    build: str
    status: str  # good, bad, skipped or untested
    ratio: Optional[float] = None
    summary: str = ""


@dataclass(frozen=True)
class Bisection:
    probes: tuple[Probe, ...]
    complete: bool
    first_bad: Optional[str] = None
    suspects: tuple[str, ...] = ()  # the first bad build is one of these


@dataclass(frozen=True)
class Result:
    run: str
    workload: str
    cluster: str
    job_id: Optional[str]
    nodes: tuple[str, ...]
    verdict: str
    cause: Optional[Cause] = None
    variants: tuple[VariantResult, ...] = ()
    summary: str = ""
    created: float = 0  # epoch seconds
    gpu: str = ""
    fingerprint: str = ""
    schedule: Optional[str] = None
    scaled_down: bool = False
    same_build: bool = False  # an A/A
    baseline: Optional[BuildSummary] = None
    candidate: Optional[BuildSummary] = None
    attempts: int = 0
    node_hours: float = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    waivers: dict[str, str] = field(default_factory=dict)
    bisection: Optional[Bisection] = None

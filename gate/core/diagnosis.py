"""The records of a diagnosis: what stands out, and the figures behind it. Fields are JSON keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Explanation:
    """One thing that stands out in the evidence."""

    # absent_rank, rccl_decision, straggler, collective, kernel, memory, variable, package, warning
    kind: str
    summary: str  # whole sentences, short enough for a message
    details: tuple[str, ...] = ()  # further lines, for `gate explain` and the run's page


@dataclass(frozen=True)
class RankTime:
    """Where one rank's time went, over its whole trace."""

    rank: int
    compute_ms: float
    exposed_comm_ms: float  # communication that no compute overlaps
    idle_ms: float
    wait_ms: Optional[float] = None  # in collectives, for other ranks; unknown with a single trace
    exposed_copy_ms: float = 0
    steps: int = 0  # 0 where the trace marks none
    node: Optional[str] = None


@dataclass(frozen=True)
class CollectiveTime:
    """All of a trace's collectives of one name and size."""

    name: str  # "all-gather"
    bytes: Optional[int]  # None where the trace does not say
    calls: float  # of one rank
    transfer_ms: float  # the sum of each call's least duration across the ranks
    exposed_ms: float  # of the typical rank
    includes_waiting: bool = False  # its calls could not be matched, so `transfer_ms` is too high


@dataclass(frozen=True)
class AlgorithmChoice:
    """What RCCL chose for a collective of one size."""

    name: str
    bytes: int
    choice: str  # "RING SIMPLE"


@dataclass(frozen=True)
class SideDiagnosis:
    """The figures of one side. Each collector fills in its own fields."""

    ranks: tuple[RankTime, ...] = ()
    collectives: tuple[CollectiveTime, ...] = ()  # the longest first
    algorithms: tuple[AlgorithmChoice, ...] = ()
    absent_ranks: tuple[int, ...] = ()  # those that a hung launch waited for
    traces: tuple[str, ...] = ()  # raw ones, relative to the run's folder


@dataclass(frozen=True)
class Diagnosis:
    """What the evidence shows. A side of which nothing is known is None."""

    explanation: tuple[Explanation, ...] = ()  # most likely first
    baseline: Optional[SideDiagnosis] = None
    candidate: Optional[SideDiagnosis] = None
    notes: tuple[str, ...] = ()  # what was not looked at or not trusted, and why

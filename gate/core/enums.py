"""The gate's fixed vocabularies: verdicts, sides and kinds of cause.

The values are what the JSON holds, so none of them may change.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto


class StrEnum(str, Enum):
    """Prints and compares as its value, like `enum.StrEnum`, which Python 3.9 lacks."""

    __str__ = str.__str__
    __repr__ = str.__repr__


class Side(StrEnum):
    BASELINE = "baseline"
    CANDIDATE = "candidate"

    @property
    def other(self) -> Side:
        return Side.CANDIDATE if self == Side.BASELINE else Side.BASELINE


class Verdict(StrEnum):
    """In order of precedence: over several variants or legs, the first that occurs stands."""

    REGRESSION = "regression"
    ERROR = "error"
    INCONCLUSIVE = "inconclusive"
    PASS = "pass"
    IMPROVED = "improved"
    UNJUDGED = "unjudged"  # only of an imported run that nothing judged

    @property
    def is_green(self) -> bool:
        return self in (Verdict.PASS, Verdict.IMPROVED)


EXIT_CODES = {
    Verdict.PASS: 0,
    Verdict.IMPROVED: 0,
    Verdict.REGRESSION: 1,
    Verdict.ERROR: 3,
    Verdict.INCONCLUSIVE: 4,
}


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the verdict that stands over several variants or legs."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.ERROR)


class Fault(Enum):
    """Whose fault a cause is."""

    BUILD = auto()  # it does not run; a regression if that repeats where the baseline runs
    RESULTS = auto()  # the build runs, and computes something else than the baseline
    DELIVERY = auto()  # the build is missing, or cannot be prepared
    CLUSTER = auto()  # Slurm, a node, the storage, or a server that the gate fetches from
    SETUP = auto()  # the workload, the site's settings, or the user
    GATE = auto()


class CauseKind(StrEnum):
    """Why a launch or a run has no ordinary verdict. docs/reference/causes.md explains each.

    A row is the value, whose fault it is, and whether the run is submitted again after it.
    """

    fault: Fault
    resubmit: bool

    CRASH = "crash", Fault.BUILD, False
    OUT_OF_MEMORY = "out_of_memory", Fault.BUILD, False
    HANG = "hang", Fault.BUILD, False
    COLLECTIVE_TIMEOUT = "collective_timeout", Fault.BUILD, False
    NAN_LOSS = "nan_loss", Fault.BUILD, False
    STOPPED_EARLY = "stopped_early", Fault.BUILD, False
    NO_RESULTS = "no_results", Fault.BUILD, False
    SOCKETS = "sockets", Fault.BUILD, False

    LOSS_DIVERGED = "loss_diverged", Fault.RESULTS, False
    TEST_FAILURE = "test_failure", Fault.RESULTS, False
    TESTS_GONE = "tests_gone", Fault.RESULTS, False

    IMAGE = "image", Fault.DELIVERY, False
    LIBRARY = "library", Fault.DELIVERY, False
    CANDIDATE_MISSING = "candidate_missing", Fault.DELIVERY, False
    CANDIDATE_STALE = "candidate_stale", Fault.DELIVERY, False
    BASELINE_MISSING = "baseline_missing", Fault.DELIVERY, False

    NODE_FAILURE = "node_failure", Fault.CLUSTER, True
    PREEMPTED = "preempted", Fault.CLUSTER, True
    CLUSTER = "cluster", Fault.CLUSTER, False
    QUEUE = "queue", Fault.CLUSTER, False
    INTERRUPTED = "interrupted", Fault.CLUSTER, False
    JOB_LOST = "job_lost", Fault.CLUSTER, False
    DISK_FULL = "disk_full", Fault.CLUSTER, False
    STORAGE = "storage", Fault.CLUSTER, False
    REGISTRY = "registry", Fault.CLUSTER, False
    SOURCE = "source", Fault.CLUSTER, False

    PROOF = "proof", Fault.SETUP, False
    REJECTED = "rejected", Fault.SETUP, False
    TIME_LIMIT = "time_limit", Fault.SETUP, False
    CANCELLED = "cancelled", Fault.SETUP, False
    OVERLAP = "overlap", Fault.SETUP, False
    INVALID = "invalid", Fault.SETUP, False

    SKIPPED = "skipped", Fault.GATE, False
    INTERNAL = "internal", Fault.GATE, False

    def __new__(cls, value: str, fault: Fault = Fault.GATE, resubmit: bool = False) -> CauseKind:
        kind = str.__new__(cls, value)
        kind._value_, kind.fault, kind.resubmit = value, fault, resubmit
        return kind

    @classmethod
    def _missing_(cls, value: object) -> CauseKind | None:
        """Keep a kind that a later release stored in a shared GATE_HOME; it blames no build."""
        if not isinstance(value, str):
            return None
        kind = str.__new__(cls, value)
        kind._name_, kind._value_, kind.fault, kind.resubmit = value, value, Fault.GATE, False
        return kind

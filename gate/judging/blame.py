"""Who is to blame when launches fail, and which side goes next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gate.model.launch import BASELINE, CANDIDATE, Cause, Launch

# Failures that a build can cause. The others are the cluster's, or a proof's.
BUILD_FAULTS = (
    *("crash", "out_of_memory", "hang", "collective_timeout", "nan_loss"),
    *("stopped_early", "no_results", "sockets"),
)
# A launch is recorded as stopped by this until its step runs on every node.
UNSTARTED = Cause("cluster", "Slurm did not start the step")


def counted(launches: Sequence[Launch], side: str) -> list[Launch]:
    return [launch for launch in launches if launch.side == side and launch.counts]


def next_side(launches: Sequence[Launch]) -> str:
    """AB, BA, AB and so on.

    The baseline follows every failure, so that two failures of the candidate always have a working
    baseline between them: a fault of the cluster that lasts would have hit that too.
    """
    if not launches or not launches[-1].counts:
        return BASELINE
    lead = len(counted(launches, BASELINE)) - len(counted(launches, CANDIDATE))
    if lead:
        return CANDIDATE if lead > 0 else BASELINE
    return launches[-1].side


def _faults(launches: Sequence[Launch], side: str) -> list[Cause]:
    failures = (launch.failure for launch in launches if launch.side == side)
    return [failure for failure in failures if failure and failure.kind in BUILD_FAULTS]


def blame(launches: Sequence[Launch]) -> tuple[str, Cause] | None:
    """A verdict and its cause, where the failures so far settle one."""
    for launch in launches:
        if launch.failure and launch.failure.kind == "proof":
            return "error", _worded(f"the {launch.side}", launch.failure)
    baseline, candidate = _faults(launches, BASELINE), _faults(launches, CANDIDATE)
    if baseline and candidate:
        return "error", _worded("both sides fail; the baseline", baseline[-1])
    if baseline and (len(baseline) > 1 or baseline[0].kind == "sockets"):
        return "error", _worded("the baseline", baseline[-1])
    if len(candidate) > 1:
        return "regression", _worded(
            "the candidate failed twice where the baseline runs; it", candidate[-1]
        )
    return None


def flaky(launches: Sequence[Launch]) -> Iterator[str]:
    for side in (BASELINE, CANDIDATE):
        for fault in _faults(launches, side):
            yield _worded(f"flaky: once, the {side}", fault).message


def _worded(subject: str, cause: Cause) -> Cause:
    where = f" (node {cause.node})" if cause.node else ""
    return replace(cause, message=f"{subject} {cause.message}{where}")

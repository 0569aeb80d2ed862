"""The order of one recipe's launches, and whose fault their failures are.

The two belong together: after a failure, the launches are ordered so that both sides meet the same
conditions. A candidate that always fails gives `b c! c! b b c!`. Each side has then launched
straight after a good launch, which may leave a lock behind, and after a failure and a check of the
nodes. And the baseline has run between the failures, which a broken cluster would have hit too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.plan import Rules
from gate.core.records import Cause, Launch
from gate.logs.causes import is_hardware_fault

# Where one launch in ten fails at random, two failures in a row come on one night in a hundred.
FAILURES_FOR_REGRESSION = 3
PAIRS_PER_FAILURE = 2  # what a candidate that has failed needs to pass


def valid_launches(launches: Sequence[Launch], side: Side) -> list[Launch]:
    """Return the side's launches that reached their end, with no proof against them."""
    return [launch for launch in launches if launch.side == side and launch.counts]


def count_pairs(launches: Sequence[Launch]) -> int:
    return min(len(valid_launches(launches, side)) for side in Side)


def next_side(launches: Sequence[Launch], first: Side) -> Side:
    """Choose the side to launch next: AB, BA, AB and so on, so that drift hits both alike."""
    if not launches:
        return first
    last, failures = launches[-1], len(build_failures(launches, Side.CANDIDATE))
    if last.failed_with(CauseKind.CLUSTER) and not valid_launches(launches, Side.BASELINE):
        return Side.BASELINE  # only it can show whether the fault is really the cluster's
    if not last.counts:
        again = failures == 1 or not _failed_on_fresh_nodes(launches)
        return Side.CANDIDATE if last.side == Side.CANDIDATE and again else Side.BASELINE
    if awaits_baseline(launches):
        return Side.BASELINE
    baseline, candidate = (len(valid_launches(launches, side)) for side in Side)
    if baseline != candidate:
        return Side.CANDIDATE if baseline > candidate else Side.BASELINE
    return first.other if baseline % 2 else first


def awaits_baseline(launches: Sequence[Launch]) -> bool:
    """Tell whether the candidate's failures call for a baseline straight after a good launch."""
    failures = build_failures(launches, Side.CANDIDATE)
    return len(failures) > 1 and not _baseline_followed_a_good_launch(launches)


def blame(
    launches: Sequence[Launch], rules: Rules, out_of_time: bool = False
) -> tuple[Verdict, Cause] | None:
    """Return a verdict and its cause, where the failures so far settle one.

    A candidate that keeps failing where the baseline runs is a regression. A contradicted proof, or
    a baseline that fails twice or beside the candidate, is an error. One failure settles nothing.
    """
    for launch in launches:
        if launch.failure and launch.failure.kind == CauseKind.PROOF:
            return Verdict.ERROR, attribute(f"the {launch.side}", launch.failure)
    baseline, candidate = (build_failures(launches, side) for side in Side)
    if baseline and candidate:
        return Verdict.ERROR, attribute("both sides fail; the baseline", baseline[-1])
    if baseline and (len(baseline) > 1 or baseline[0].kind == CauseKind.SOCKETS):
        return Verdict.ERROR, attribute("the baseline", baseline[-1])
    if _is_confirmed(launches, out_of_time) if rules.confirm_failures else len(candidate) > 1:
        subject = f"the candidate failed {_times(len(candidate))} where the baseline runs; it"
        return Verdict.REGRESSION, attribute(subject, candidate[-1])
    return None


def _is_confirmed(launches: Sequence[Launch], out_of_time: bool) -> bool:
    """Tell whether the candidate has failed too often for chance, and in fair conditions."""
    failures = len(build_failures(launches, Side.CANDIDATE))
    successes = len(valid_launches(launches, Side.CANDIDATE))
    if not _failed_on_fresh_nodes(launches):
        return False
    if out_of_time and not successes:
        # Two hangs can use up the job's time.
        since = _since_first_failure(launches)
        return failures > 1 and bool(valid_launches(since, Side.BASELINE))
    # More launches give chance more room.
    needed = FAILURES_FOR_REGRESSION + min(successes, 2)
    return failures >= needed and _baseline_followed_a_good_launch(launches)


def _failed_on_fresh_nodes(launches: Sequence[Launch]) -> bool:
    """Tell whether the candidate has failed with no good launch straight before it."""
    fresh = [x for before, x in zip([None, *launches], launches) if not (before and before.counts)]
    return bool(build_failures(fresh, Side.CANDIDATE))


def _baseline_followed_a_good_launch(launches: Sequence[Launch]) -> bool:
    """Tell whether it has run so since the candidate first failed."""
    since = _since_first_failure(launches)
    following = [x for before, x in zip(since, since[1:]) if before.counts]
    return bool(valid_launches(following, Side.BASELINE))


def _since_first_failure(launches: Sequence[Launch]) -> Sequence[Launch]:
    failed = (at for at, x in enumerate(launches) if build_failures([x], Side.CANDIDATE))
    return launches[next(failed, len(launches)) :]


def pairs_owed(launches: Sequence[Launch], rules: Rules) -> int:
    """Return how many more pairs it takes before the candidate's failures count as flakes."""
    failures = len(build_failures(launches, Side.CANDIDATE)) if rules.confirm_failures else 0
    return max(0, PAIRS_PER_FAILURE * failures - count_pairs(launches))


def build_failures(launches: Sequence[Launch], side: Side) -> list[Cause]:
    """Return the side's failures that a build can cause, as against the cluster's."""
    failures = (launch.failure for launch in launches if launch.side == side)
    return [failure for failure in failures if failure and failure.kind.fault is Fault.BUILD]


def met_hardware_fault(launch: Launch) -> bool:
    """Tell whether the launch's own log shows a broken node, which no build can cause."""
    failure = launch.failure
    return failure is not None and is_hardware_fault(failure.kind, failure.lines)


def warn_of_flakes(launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning for each way in which a side has failed."""
    for side in Side:
        failures = [attribute(f"the {side}", x).message for x in build_failures(launches, side)]
        yield from (f"flaky: {_times(failures.count(x))}, {x}" for x in dict.fromkeys(failures))


def attribute(subject: str, cause: Cause) -> Cause:
    """Turn a launch's "crashed" into "the baseline crashed (node n2)"."""
    where = f" (node {cause.node})" if cause.node else ""
    return replace(cause, message=f"{subject} {cause.message}{where}")


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")

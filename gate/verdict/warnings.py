"""What a run's result says beside its verdict, so that a green one hides nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gate.core.durations import format_duration
from gate.core.enums import CauseKind, Side
from gate.core.plan import Plan
from gate.core.records import Allocation, Launch
from gate.verdict.blame import attribute, build_failures, valid_launches

_LONG_FACTOR, _LONG_SECONDS = 1.5, 30  # a launch is long by the clock if it exceeds both


def warn_of_attempts(
    allocations: Sequence[Allocation], deciding: Allocation, launches: Sequence[Launch]
) -> Iterator[str]:
    """Yield each attempt's own warnings, and what went wrong in those before the deciding one."""
    for allocation in allocations:
        yield from allocation.warnings
        cause, number = allocation.cause, allocation.attempt
        if cause and (cause.kind == CauseKind.TIME_LIMIT or allocation is not deciding):
            yield f"attempt {number}: {cause.message}"
        earlier = [launch for launch in launches if launch.attempt == number < deciding.attempt]
        for side in Side:
            for failure in build_failures(earlier, side):
                yield attribute(f"attempt {number}: the {side}", failure).message


def warn_of_long_launches(plan: Plan, launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning for each side with a launch that took far longer than the baseline's.

    Step times do not show a slow start-up or teardown. A side's first launch may be filling its
    caches, and is only named where no other launch could tell. Launches that go on beyond
    `--steps` get a warning too.
    """
    yield from _warn_of_ignored_steps(plan, launches)
    for side in Side:
        own = valid_launches(launches, side)
        unsure = side == Side.CANDIDATE and needs_warm_launch(plan, launches)
        long = [launch for launch in (own if unsure else own[1:]) if _is_long(launch, launches)]
        if launch := max(long, key=lambda each: each.seconds, default=None):
            took, usual = map(format_duration, (launch.seconds, _usual_seconds(launches)))
            doubt = "; it may have been a cold start" if unsure else ""
            yield (
                f"the {side}'s launch {launch.number} took {took} by the clock, far longer than "
                f"the baseline's {usual}{doubt}"
            )


def _warn_of_ignored_steps(plan: Plan, launches: Sequence[Launch]) -> Iterator[str]:
    asked = plan.launcher.steps or 0
    # By their numbers, since a log may show only some steps, and need not start at the first.
    counts = [x.steps[-1].step - x.steps[0].step + 1 for x in launches if x.steps]
    counts += [point.step for launch in launches for point in launch.points if point.step]
    if (ran := max(counts, default=0)) > asked and f"--steps {asked}" in plan.quick:
        yield f"the command ran {ran} steps despite --steps {asked}: have it read $GATE_STEPS"


def needs_warm_launch(plan: Plan, launches: Sequence[Launch]) -> bool:
    """Tell whether the candidate's only launch was long, and the stated cold start is no excuse."""
    own = valid_launches(launches, Side.CANDIDATE)
    if len(own) != 1:
        return False
    is_cold = own[0] is launches[0] or plan.builds[own[0].build].image != plan.builds[0].image
    return _is_long(own[0], launches, excused=plan.rules.cold_start if is_cold else 0)


def _is_long(launch: Launch, launches: Sequence[Launch], excused: float = 0) -> bool:
    usual = _usual_seconds(launches)
    return launch.seconds - excused >= max(_LONG_FACTOR * usual, usual + _LONG_SECONDS)


def _usual_seconds(launches: Sequence[Launch]) -> float:
    baseline = valid_launches(launches, Side.BASELINE)
    return min((launch.seconds for launch in baseline), default=float("inf"))

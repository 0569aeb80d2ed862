"""Reduces a launch to one sample, and learns the noise between launches from earlier runs.

The launch is the unit of the statistics: its steps share too much to be samples themselves.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low

WARMUP_STEPS = 3
# The warm-up may go on for this many steps more, or for this share of the launch.
GRACE_STEPS, GRACE_SHARE = 3, 0.05
# A stall is slower than the usual step by a margin within these, as the steps' own spread asks.
STALL_MARGINS = (0.12, 0.7)
WARM_MARGIN = 0.04
_START_LEEWAY = 0.01  # of a launch's time, for the noise in what its slow start costs
STEPS_PER_FACT = 2  # neighbouring steps correlate, by about 0.35, so two tell as much as one
LEAST_EVIDENCE = 8  # differences between launches; a prior weighs as much
FLOOR = 0.003


@dataclass(frozen=True)
class Sample:
    """One launch's speed."""

    score: float  # higher is better; stalls left out
    typical: float  # in the input's own unit
    error: float = 0.0  # relative standard error of the score, from within the launch
    steps: int = 1  # after the warm-up
    stalls: int = 0
    stall_cost: float = 0.0  # log of the time with stalls over the time without


def from_steps(seconds: Iterable[float], warmup: int | None = None) -> Sample:
    """Return the sample of a launch's step times, warm-up included."""
    times = require_positive(seconds, "step time")
    kinds = classify_steps(times, warmup)
    steady = [time for time, kind in zip(times, kinds) if kind == "steady"]
    stalls = [time for time, kind in zip(times, kinds) if kind == "stall"]
    scored = steady + [time for time, kind in zip(times, kinds) if kind == "slow"]
    typical = fmean(scored)
    return Sample(
        score=1 / typical,
        typical=typical,
        error=_relative_error(steady),
        steps=len(scored) + len(stalls),
        stalls=len(stalls),
        stall_cost=math.log(fmean(scored + stalls) / typical),
    )


def from_values(values: Iterable[float], higher_is_better: bool = True) -> Sample:
    """Return the sample of a metric with no steps, which has one value for each pass.

    The median hides a pass at half the speed of the others, so that counts as a stall.
    """
    values = require_positive(values, "value")
    typical = median(values)
    times = [typical / value if higher_is_better else value / typical for value in values]
    stalls = [time for time in times if math.log(time) > STALL_MARGINS[1]]
    return Sample(
        score=typical if higher_is_better else 1 / typical,
        typical=typical,
        steps=len(values),
        stalls=len(stalls),
        stall_cost=math.log1p(sum(time - 1 for time in stalls) / len(values)),
    )


def classify_steps(seconds: Iterable[float], warmup: int | None = None) -> list[str]:
    """Name each step `warmup`, `slow`, `steady`, `stall` or `implausible`. At least one is steady.

    The warm-up lasts `warmup` steps, and on while the steps have not come down to the usual time.
    Where that takes too long, all those further steps are `slow` and count like the steady ones.
    """
    logs = [math.log(time) for time in require_positive(seconds, "step time")]
    if warmup is None:
        warmup = min(WARMUP_STEPS, (len(logs) + 1) // 2)
    if warmup < 0:
        raise ValueError(f"the warm-up is {warmup} steps: it cannot be negative")
    fastest = _fastest_plausible(logs[warmup:] or logs[-1:])
    plausible = [index for index, value in enumerate(logs) if value >= fastest]
    timed = [index for index in plausible if index >= warmup] or plausible[-1:]
    usual, spread = _usual_and_spread([logs[index] for index in timed])
    margin = min(max(STALL_MARGINS[0], 6 * spread), STALL_MARGINS[1])
    start = _warm_from(logs, timed, usual + max(WARM_MARGIN, min(3 * spread, margin)))
    too_long = start - timed[0] > max(GRACE_STEPS, GRACE_SHARE * len(logs))

    def kind(index: int, value: float) -> str:
        if value < fastest:
            return "implausible"
        if index < start:
            return "slow" if too_long and index >= timed[0] else "warmup"
        return "stall" if value > usual + margin else "steady"

    return [kind(index, value) for index, value in enumerate(logs)]


def shared_warmup(
    baseline: Sequence[Sequence[float]], candidate: Sequence[Sequence[float]]
) -> int | None:
    """Return the `warmup` for both sides' step times, where a long one is the baseline's too."""
    kinds = [classify_steps(seconds) for seconds in (*baseline, *candidate)]
    if not baseline or not any("slow" in each for each in kinds):
        return None
    lengths = [each.index("steady") for each in kinds[: len(baseline)]]
    # One cold launch of the baseline excuses no candidate.
    if median_low(lengths) <= WARMUP_STEPS:
        return None
    # A long warm-up varies between launches, so it may be a tenth longer and cost a tenth more.
    warmup = min(max(lengths) * 11 // 10, min(map(len, kinds)) - 1)
    old, new = ([_start_cost(each, warmup) for each in side] for side in (baseline, candidate))
    return None if new and median_low(new) > 1.1 * max(old) + _START_LEEWAY else warmup


def _start_cost(seconds: Sequence[float], warmup: int) -> float:
    """Return the time lost in a long warm-up, as a share of the launch at its steady speed."""
    steps = list(zip(seconds, classify_steps(seconds)))
    steady = fmean(time for time, kind in steps if kind == "steady")
    start = [time for time, kind in steps[WARMUP_STEPS:warmup] if kind in ("warmup", "slow")]
    return sum(time / steady - 1 for time in start) / len(steps)


def require_positive(values: Iterable[float], name: str) -> list[float]:
    """Return the values as floats, or raise a ValueError that names the first unusable one."""
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError) as error:
        raise ValueError(f"expected a list of {name}s: {error}") from error
    if not numbers:
        raise ValueError(f"there are no {name}s: the list is empty")
    for place, number in enumerate(numbers, 1):
        if not 0 < number < math.inf:
            raise ValueError(f"{name} {place} is {number}: it must be positive and finite")
    return numbers


def _usual_and_spread(logs: list[float]) -> tuple[float, float]:
    """Estimate both from the faster steps, which are healthy even if half of a launch stalls."""
    ordered, last = sorted(logs), len(logs) - 1
    usual = ordered[last * 2 // 5]
    return usual, usual - ordered[last // 10]


def _fastest_plausible(logs: list[float]) -> float:
    """Return the limit below which a step timed only the dispatch of its work, as MaxText's can."""
    ordered = sorted(logs)
    quartile, middle = ordered[len(logs) // 4], ordered[len(logs) // 2]
    return max(middle - math.log(4), quartile - math.log(1.5))


def _warm_from(logs: list[float], timed: list[int], warm: float) -> int:
    """Return the first timed step that is warm, or an earlier one that is a stall."""
    first_warm = next(i for i in timed if logs[i] <= warm)
    if first_warm - timed[0] > 2 * GRACE_STEPS:
        return first_warm  # too many in a row to be stalls
    stalls = (i for i in timed if 0 < i < first_warm and logs[i] > logs[i - 1] + STALL_MARGINS[0])
    return next(stalls, first_warm)


def _relative_error(times: list[float]) -> float:
    if len(times) < 2:
        return 0.0
    mean = fmean(times)
    squares = sum((time / mean - 1) ** 2 for time in times)
    return math.sqrt(squares / (len(times) - 1) / len(times) * STEPS_PER_FACT)


def learn_noise(
    groups: Sequence[Sequence[float]], prior: float | None = None, *, ratios: Sequence[float] = ()
) -> float | None:
    """Estimate the coefficient of variation between launches, or return `prior` if too few ran.

    A group holds the scores of one build's launches in one attempt. `ratios` holds the first pair's
    ratio of consecutive runs against one baseline, oldest first. Give it for every run: those that
    ended after one pair did so because their launches agreed.
    """
    # Differences between neighbours, so that a real change of build or nodes spoils only one.
    gaps = [gap / math.sqrt(2) for group in groups for gap in _gaps(group, "score")]
    gaps += [gap / 2 for gap in _gaps(ratios, "ratio")]
    if len(gaps) < LEAST_EVIDENCE:
        return prior
    # Slow launches are left out: the verdict allows for them apart from the noise.
    rough = sorted(gaps)[len(gaps) * 2 // 3]  # two thirds of normal values lie within one sigma
    squares = [gap**2 for gap in gaps if gap <= 2.5 * max(rough, FLOOR)]
    if prior is not None:
        squares += [prior**2] * LEAST_EVIDENCE
    # A short history errs on the high side.
    return max(FLOOR, math.sqrt(fmean(squares)) * (1 + 2 / len(squares)))


def _gaps(values: Sequence[float], name: str) -> list[float]:
    numbers = require_positive(values, name) if len(values) else []
    return [abs(math.log(after / before)) for before, after in zip(numbers, numbers[1:])]

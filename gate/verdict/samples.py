"""One launch boiled down to one sample. Its steps share too much to be samples themselves."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median, median_high

WARMUP_STEPS = 3
IMPLAUSIBLE_SPEEDUP = 4.0  # beyond what a stall explains: the trainer timed only the dispatch
STALL = 0.12  # a step this much slower than the usual one, unless the steps vary more anyway
STILL_WARMING = 0.04


@dataclass(frozen=True)
class Sample:
    score: float  # higher is better; stalls left out
    typical: float  # in the input's own unit
    error: float = 0.0  # relative standard error of the score, from within the launch
    steps: int = 1  # after the warm-up
    stalls: int = 0
    stall_cost: float = 0.0  # log of the time with stalls over the time without


def from_steps(seconds: Iterable[float], warmup: int | None = None) -> Sample:
    """From a launch's step times, warm-up included."""
    times = positive(seconds, "step time")
    kinds = classify_steps(times, warmup)
    steady = [time for time, kind in zip(times, kinds) if kind == "steady"]
    stalls = [time for time, kind in zip(times, kinds) if kind == "stall"]
    typical = fmean(steady)
    return Sample(
        score=1 / typical,
        typical=typical,
        error=_relative_error(steady),
        steps=len(steady) + len(stalls),
        stalls=len(stalls),
        stall_cost=math.log(fmean(steady + stalls) / typical),
    )


def from_values(values: Iterable[float], higher_is_better: bool = True) -> Sample:
    """From a metric with no steps: one value for each pass."""
    typical = median(positive(values, "value"))
    return Sample(typical if higher_is_better else 1 / typical, typical)


def classify_steps(seconds: Iterable[float], warmup: int | None = None) -> list[str]:
    """`warmup`, `steady`, `stall` or `implausible` for each step. At least one is steady.

    The warm-up lasts `warmup` steps, and on while the steps have not come down to the usual time.
    """
    logs = [math.log(time) for time in positive(seconds, "step time")]
    if warmup is None:
        warmup = min(WARMUP_STEPS, (len(logs) + 1) // 2)
    if warmup < 0:
        raise ValueError(f"the warm-up is {warmup} steps: it cannot be negative")
    fastest = _fastest_plausible(logs, warmup)
    plausible = [index for index, value in enumerate(logs) if value >= fastest]
    timed = [index for index in plausible if index >= warmup] or plausible[-1:]
    usual, spread = _usual([logs[index] for index in timed])
    start = next(i for i in timed if logs[i] <= usual + max(STILL_WARMING, 2 * spread))

    def kind(index: int, value: float) -> str:
        if value < fastest:
            return "implausible"
        if index < start:
            return "warmup"
        return "stall" if value > usual + max(STALL, 4 * spread) else "steady"

    return [kind(index, value) for index, value in enumerate(logs)]


def positive(values: Iterable[float], name: str) -> list[float]:
    """The values as floats, or a ValueError that names the first unusable one."""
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


def _fastest_plausible(logs: list[float], warmup: int) -> float:
    late = sorted(logs[warmup:] or logs[-1:])
    return late[len(late) // 2] - math.log(IMPLAUSIBLE_SPEEDUP)


def _usual(logs: list[float]) -> tuple[float, float]:
    """The middle and the spread of the closest 40% of the steps, which stalls do not reach."""
    ordered = sorted(logs)
    if len(ordered) < 4:
        return ordered[(len(ordered) - 1) // 2], 0.0
    size = math.ceil(0.4 * len(ordered)) + 1
    windows = range(len(ordered) - size + 1)
    first = min(windows, key=lambda start: ordered[start + size - 1] - ordered[start])
    closest = ordered[first : first + size]
    # The closest 40% of a normal sample span about one standard deviation.
    return median_high(closest), closest[-1] - closest[0]


def _relative_error(times: list[float]) -> float:
    if len(times) < 2:
        return 0.0
    mean = fmean(times)
    squares = sum((time / mean - 1) ** 2 for time in times)
    return math.sqrt(squares / (len(times) - 1) / len(times))

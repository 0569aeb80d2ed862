"""Ranks a sweep's candidates in one variant, and says which of them deserve another launch.

Each candidate has an interval against the baseline. That for the difference of two follows from
theirs by the method of variance estimates recovery (MOVER), with the correlation that their shared
launches of the baseline give them. All values here are logs of speeds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, median

from gate.core.records import VariantResult

ALPHA = 0.05  # that the truly best candidate is said to be slower than another


@dataclass(frozen=True)
class Contender:
    """One candidate's gain over the baseline, with its 90% interval."""

    build: int  # its index in the plan
    low: float
    gain: float
    high: float
    is_green: bool
    launches: int
    baselines: frozenset[tuple[int, int]]  # the attempt and number of each launch of the baseline


def enter(
    build: int, result: VariantResult, baselines: frozenset[tuple[int, int]]
) -> Contender | None:
    """Return the candidate as a contender. One that fails or computes wrongly has no rank."""
    if result.cause or not (result.ratio and result.interval and min(result.interval) > 0):
        return None
    low, high = map(math.log, result.interval)
    gains = low, math.log(result.ratio), high
    return Contender(build, *gains, result.verdict.is_green, result.candidate.launches, baselines)


def rank(contenders: Sequence[Contender]) -> list[tuple[Contender, bool]]:
    """Return them best first, each with whether it cannot be told from the best.

    One that is not settled follows the green ones, since its speed may leave slow launches out.
    The fastest of many is partly the luckiest, so the intervals widen with their number.
    """
    ordered = sorted(contenders, key=lambda each: (not each.is_green, -each.gain))
    normal = NormalDist()
    widening = normal.inv_cdf(1 - ALPHA / max(1, len(ordered) - 1)) / normal.inv_cdf(0.95)
    return [
        (each, ordered[0].gain - each.gain <= widening * _margin(ordered[0], each))
        for each in ordered
    ]


def choose_for_playoff(contenders: Sequence[Contender], tolerance: float) -> set[int]:
    """Return the builds whose next launch may change who is first, by a margin that matters.

    That is half of the tolerance. Candidates that are all alike get none: their order is chance,
    and would stay so.
    """
    if len(contenders) < 2:
        return set()
    matters = math.log1p(tolerance) / 2
    best, *others = sorted(contenders, key=lambda each: -each.gain)

    def is_rival(one: Contender) -> bool:
        usual = median([each.gain for each in others if each is not one] or [0])
        stands_out = one.gain - usual > matters
        return stands_out and one.gain - best.gain + _margin(best, one) > matters

    rivals = {each.build for each in others if is_rival(each)}
    return {best.build, *rivals} if rivals else set()


def _margin(best: Contender, other: Contender) -> float:
    """Return by how much the lead of `best` may be overstated, with a chance of 5%."""
    down, up = max(0.0, best.gain - best.low), max(0.0, other.high - other.gain)
    return math.sqrt(down**2 + up**2 - 2 * _correlation(best, other) * down * up)


def _correlation(one: Contender, other: Contender) -> float:
    """Return that of two differences of means, whose baselines have some launches in common."""
    covariance = len(one.baselines & other.baselines) / (len(one.baselines) * len(other.baselines))
    variances = [1 / each.launches + 1 / len(each.baselines) for each in (one, other)]
    return covariance / math.sqrt(math.prod(variances))

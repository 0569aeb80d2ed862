"""The verdict on a candidate, from the launches so far. docs/method.md explains the rules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

from gate.verdict.estimate import SLOW_BY, Estimate, estimate
from gate.verdict.samples import Sample, from_steps
from gate.verdict.stalls import keeps_stalling, suspected_cost

DOUBT = 0.005  # "surely" slower or faster: strict, because the question is asked after each pair
LEAST_NOISE = 0.001
BEYOND_SLOW = 1.4 * SLOW_BY  # a loss that two slow launches in a row would not explain
MOST_PAIRS = 99


@dataclass(frozen=True)
class Comparison:
    verdict: str  # pass, improved, regression or inconclusive
    ratio: float  # above 1 is better
    interval: tuple[float, float]  # 90%
    sentence: str
    more_pairs: int | None = None  # for inconclusive: about how many would settle it


def compare(
    baseline: Iterable[Iterable[float]],
    candidate: Iterable[Iterable[float]],
    tolerance: float = 0.03,
    noise: float | None = None,
) -> Comparison:
    """Judge launches, each given as its step seconds, warm-up included.

    `noise` is the coefficient of variation between launches, or None where it is not known.
    `inconclusive` means: measure another pair.
    """
    return judge(_samples(baseline, "baseline"), _samples(candidate, "candidate"), tolerance, noise)


def judge(
    baseline: Sequence[Sample],
    candidate: Sequence[Sample],
    tolerance: float = 0.03,
    noise: float | None = None,
) -> Comparison:
    """The same for samples. The error rates allow for asking again after each pair."""
    _check(baseline, candidate, tolerance, noise)
    stalling = keeps_stalling(candidate, baseline)
    count_stalls = stalling or keeps_stalling(baseline, candidate)
    old, new = _speeds(baseline, count_stalls), _speeds(candidate, count_stalls)
    floor = _noise_floor(baseline, candidate, count_stalls)
    gain = estimate(old, new, noise, floor)
    low, best, high = (gain.quantile(chance) for chance in (0.05, 0.5, 0.95))
    limit = math.log1p(-tolerance)

    def answer(verdict: str, reason: str, more_pairs: int | None = None) -> Comparison:
        ratio, lowest, highest = (round(math.exp(value), 6) for value in (best, low, high))
        sentence = _sentence(ratio, lowest, highest, reason, more_pairs)
        return Comparison(verdict, ratio, (lowest, highest), sentence, more_pairs)

    allowed = f"the {100 * tolerance:g}% tolerance"
    if best < limit:
        needed = 2 if best < -BEYOND_SLOW else 3
        if len(new) < needed:
            return answer("inconclusive", "a slow launch could explain that", needed - len(new))
        sure = high < 0 if stalling else gain.chance_below(0) > 1 - DOUBT
        if sure and estimate(old, new[1:], noise, floor).chance_below(0) > 0.9:
            return answer("regression", f"beyond {allowed}" + ", and it keeps stalling" * stalling)
    if low < limit:
        more = _more_pairs(gain, best, limit, min(len(old), len(new)))
        return answer("inconclusive", f"the noise hides whether it is within {allowed}", more)
    stall_cost = 0.0 if count_stalls else suspected_cost(baseline, candidate)
    if best - stall_cost < limit:
        low -= stall_cost
        return answer("inconclusive", "its stalls may or may not be chance", 1)
    if noise is None and min(len(old), len(new)) < 2:
        return answer("inconclusive", "the noise between launches is not known yet", 1)
    if len(old) < 2 and best > max(gain.standard_error, tolerance / 3):
        return answer("inconclusive", "a slow baseline launch could be hiding a loss", 1)
    sure = len(old) > 1 and best > math.log1p(tolerance) and gain.chance_below(0) < DOUBT
    if sure and estimate(old[1:], new, noise, floor).chance_below(0) < 0.1:
        return answer("improved", f"a gain beyond {allowed}")
    return answer("pass", f"which rules out a loss beyond {allowed}")


def _samples(launches: Iterable[Iterable[float]], side: str) -> list[Sample]:
    samples = []
    for number, seconds in enumerate(launches, 1):
        try:
            samples.append(from_steps(seconds))
        except ValueError as error:
            raise ValueError(f"{side} launch {number}: {error}") from None
    return samples


def _check(
    baseline: Sequence[Sample], candidate: Sequence[Sample], tolerance: float, noise: float | None
) -> None:
    if not baseline or not candidate:
        raise ValueError(f"the {'candidate' if baseline else 'baseline'} is empty: no launches")
    if not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance is {tolerance}: it must be a fraction, such as 0.03")
    if noise is not None and not 0 <= noise < 1:
        raise ValueError(f"the noise is {noise}: it must be a fraction, such as 0.008, or None")


def _speeds(side: Sequence[Sample], count_stalls: bool) -> list[float]:
    """Logs, the slowest first."""
    return sorted(math.log(sample.score) - count_stalls * sample.stall_cost for sample in side)


def _noise_floor(
    baseline: Sequence[Sample], candidate: Sequence[Sample], count_stalls: bool
) -> float:
    """Launches differ at least as much as their own steps imply, whatever noise was stated."""
    samples = [*baseline, *candidate]
    floor = max(LEAST_NOISE, median_low(sample.error for sample in samples))
    if not count_stalls:
        return floor
    # A launch's count of stalls varies by its square root.
    variance = median_low(s.stall_cost**2 / s.stalls for s in samples if s.stalls)
    return math.sqrt(floor**2 + variance * fmean(s.stalls > 0 for s in samples) / 2)


def _more_pairs(gain: Estimate, best: float, limit: float, pairs: int) -> int:
    """If the best estimate is right, and the error falls with the root of the pairs."""
    distance, errors = (-best, 2.6) if best < limit else (best - limit, 1.7)
    needed = pairs * (errors * gain.standard_error / max(distance, 1e-9)) ** 2
    return min(MOST_PAIRS, max(1, math.ceil(needed) - pairs))


def _sentence(ratio: float, low: float, high: float, reason: str, more_pairs: int | None) -> str:
    size = f"{abs(ratio - 1):.1%}"
    change = f"{size} {'faster' if ratio > 1 else 'slower'} than"
    start = (
        f"The candidate is {'as fast as' if size == '0.0%' else change} the baseline "
        f"(90% interval {low - 1:+.1%} to {high - 1:+.1%})"
    )
    if more_pairs is None:
        return f"{start}, {reason}."
    if more_pairs == MOST_PAIRS:
        return f"{start}, but {reason}; it would take {MOST_PAIRS} or more pairs to settle it."
    return (
        f"{start}, but {reason}; {more_pairs} more pair{'s' * (more_pairs > 1)} should settle it."
    )

"""The verdict on a candidate, from the launches so far. docs/method.md explains the rules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

from gate.verdict.estimate import estimate, usual_slowness
from gate.verdict.samples import Sample, from_steps
from gate.verdict.stalls import keeps_stalling, suspected_cost

DOUBT = 0.005  # "surely" slower or faster: strict, because the question is asked after each pair
DOUBT_WITHOUT_SLOWEST = 0.1
LEAST_NOISE = 0.001
MOST_PAIRS = 99
STALLS_UNSURE = "it also stalled, which may or may not be chance"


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
    evidence = _Evidence(baseline, candidate, noise)
    verdict, reason, more_pairs = _decide(evidence, tolerance)
    low = evidence.low
    if reason == STALLS_UNSURE:
        low -= evidence.suspected_stall_cost
    ratio, low, high = (round(math.exp(gain), 6) for gain in (evidence.best, low, evidence.high))
    sentence = _sentence(ratio, low, high, reason, more_pairs)
    return Comparison(verdict, ratio, (low, high), sentence, more_pairs)


class _Evidence:
    """What the launches say. Speeds and gains are logs; `old` and `new` start with the slowest."""

    def __init__(
        self, baseline: Sequence[Sample], candidate: Sequence[Sample], noise: float | None
    ) -> None:
        self.stalling = keeps_stalling(candidate, baseline)
        count_stalls = self.stalling or keeps_stalling(baseline, candidate)
        self.suspected_stall_cost = 0.0 if count_stalls else suspected_cost(baseline, candidate)
        self.old, self.new = _speeds(baseline, count_stalls), _speeds(candidate, count_stalls)
        self.pairs = min(len(baseline), len(candidate))
        self.noise, self.floor = noise, _noise_floor([*baseline, *candidate], count_stalls)
        self.gain = estimate(self.old, self.new, noise, self.floor)
        self.low, self.best, self.high = map(self.gain.quantile, (0.05, 0.5, 0.95))

    def launches_for_red(self) -> int:
        """Two slow launches in a row do happen, so a loss of their size needs a third."""
        return 2 if -self.best > 1.4 * usual_slowness(self.noise, self.floor) else 3

    def surely_slower(self) -> bool:
        # Where it keeps stalling, the count of stalls has already removed the doubt.
        sure = self.high < 0 if self.stalling else self.gain.chance_below(0) > 1 - DOUBT
        return sure and self._chance_slower(self.old, self.new[1:]) > 1 - DOUBT_WITHOUT_SLOWEST

    def surely_faster(self) -> bool:
        sure = len(self.old) > 1 and self.gain.chance_below(0) < DOUBT
        return sure and self._chance_slower(self.old[1:], self.new) < DOUBT_WITHOUT_SLOWEST

    def _chance_slower(self, old: list[float], new: list[float]) -> float:
        return estimate(old, new, self.noise, self.floor).chance_below(0)


def _decide(seen: _Evidence, tolerance: float) -> tuple[str, str, int | None]:
    """The verdict, its reason, and the pairs that are still needed."""
    limit, allowed = math.log1p(-tolerance), f"the {100 * tolerance:g}% tolerance"
    missing = seen.launches_for_red() - len(seen.new)
    if seen.best < limit and missing > 0:
        return "inconclusive", "slow launches could explain that", missing
    if seen.best < limit and seen.surely_slower():
        because = " as it keeps stalling" if seen.stalling else ""
        return "regression", f"which is beyond {allowed}{because}", None
    if seen.low < limit:
        reason = f"the noise hides whether it is within {allowed}"
        return "inconclusive", reason, _more_pairs(seen, limit)
    if seen.best - seen.suspected_stall_cost < limit:
        return "inconclusive", STALLS_UNSURE, 1
    if seen.noise is None and seen.pairs < 2:
        return "inconclusive", "the noise between launches is not known yet", 1
    if len(seen.old) < 2 and seen.best > max(seen.gain.standard_error, tolerance / 3):
        return "inconclusive", "a slow baseline launch could be hiding a loss", 1
    if seen.best > math.log1p(tolerance) and seen.surely_faster():
        return "improved", f"which is a gain beyond {allowed}", None
    return "pass", f"which rules out a loss beyond {allowed}", None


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


def _noise_floor(samples: Sequence[Sample], count_stalls: bool) -> float:
    """Launches differ at least as much as their own steps imply, whatever noise was stated."""
    floor = max(LEAST_NOISE, median_low(sample.error for sample in samples))
    if not count_stalls:
        return floor
    # A launch's count of stalls varies by its square root.
    variance = median_low(s.stall_cost**2 / s.stalls for s in samples if s.stalls)
    return math.sqrt(floor**2 + variance * fmean(s.stalls > 0 for s in samples) / 2)


def _more_pairs(seen: _Evidence, limit: float) -> int:
    """If the best estimate is right, and the error falls with the root of the pairs."""
    distance, errors = (-seen.best, 2.6) if seen.best < limit else (seen.best - limit, 1.7)
    needed = seen.pairs * (errors * seen.gain.standard_error / max(distance, 1e-9)) ** 2
    return min(MOST_PAIRS, max(1, math.ceil(needed) - seen.pairs))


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

"""Decides from the launches so far whether the candidate is slower. docs/method.md has the method.

Each launch is one sample (`verdict/samples.py`): the log of its steady speed. `estimate` gives the
distribution of the candidate's gain, and `_decide` holds it against the tolerance: a regression
must be beyond the tolerance and surely below zero, a pass must rule out a slowdown beyond the
tolerance, and anything else asks for another pair.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, median, median_low
from typing import NamedTuple

from gate.core.enums import Verdict
from gate.verdict.samples import Sample, from_steps

ALPHA = 0.005  # "surely" slower or faster: strict, because the question is asked after each pair
ALPHA_WITHOUT_SLOWEST = 0.1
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
    """Judge launches, each given as a sample. The error rates allow for asking after each pair."""
    _check_arguments(baseline, candidate, tolerance, noise)
    evidence = _Evidence(baseline, candidate, noise)
    verdict, reason, more_pairs = _decide(evidence, tolerance)
    low = evidence.low
    if reason == STALLS_UNSURE:
        low -= evidence.suspected_stall_cost
    ratio, low, high = (round(math.exp(gain), 6) for gain in (evidence.best, low, evidence.high))
    sentence = _sentence(ratio, low, high, reason, more_pairs)
    return Comparison(verdict.value, ratio, (low, high), sentence, more_pairs)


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
        """Return the launches that red needs: two slow ones in a row do happen, so often three."""
        return 2 if -self.best > 1.4 * usual_slowness(self.noise, self.floor) else 3

    def surely_slower(self) -> bool:
        # Where it keeps stalling, the count of stalls has already removed the doubt.
        sure = self.high < 0 if self.stalling else self.gain.chance_below(0) > 1 - ALPHA
        return sure and self._chance_slower(self.old, self.new[1:]) > 1 - ALPHA_WITHOUT_SLOWEST

    def surely_faster(self) -> bool:
        sure = len(self.old) > 1 and self.gain.chance_below(0) < ALPHA
        return sure and self._chance_slower(self.old[1:], self.new) < ALPHA_WITHOUT_SLOWEST

    def _chance_slower(self, old: list[float], new: list[float]) -> float:
        return estimate(old, new, self.noise, self.floor).chance_below(0)


def _decide(seen: _Evidence, tolerance: float) -> tuple[Verdict, str, int | None]:
    """Return the verdict, its reason, and the pairs that are still needed."""
    limit, allowed = math.log1p(-tolerance), f"the {100 * tolerance:g}% tolerance"
    missing = seen.launches_for_red() - len(seen.new)
    if seen.best < limit and missing > 0:
        return Verdict.INCONCLUSIVE, "slow launches could explain that", missing
    if seen.best < limit and seen.surely_slower():
        because = " as it keeps stalling" if seen.stalling else ""
        return Verdict.REGRESSION, f"which is beyond {allowed}{because}", None
    if seen.low < limit:
        reason = f"the noise hides whether it is within {allowed}"
        return Verdict.INCONCLUSIVE, reason, _more_pairs(seen, limit)
    if seen.best - seen.suspected_stall_cost < limit:
        return Verdict.INCONCLUSIVE, STALLS_UNSURE, 1
    if seen.noise is None and seen.pairs < 2:
        return Verdict.INCONCLUSIVE, "the noise between launches is not known yet", 1
    if len(seen.old) < 2 and seen.best > max(seen.gain.standard_error, tolerance / 3):
        return Verdict.INCONCLUSIVE, "a slow baseline launch could be hiding a loss", 1
    if seen.best > math.log1p(tolerance) and seen.surely_faster():
        return Verdict.IMPROVED, f"which is a gain beyond {allowed}", None
    return Verdict.PASS, f"which rules out a loss beyond {allowed}", None


def _samples(launches: Iterable[Iterable[float]], side: str) -> list[Sample]:
    samples = []
    for number, seconds in enumerate(launches, 1):
        try:
            samples.append(from_steps(seconds))
        except ValueError as error:
            raise ValueError(f"{side} launch {number}: {error}") from None
    return samples


def _check_arguments(
    baseline: Sequence[Sample], candidate: Sequence[Sample], tolerance: float, noise: float | None
) -> None:
    if not baseline or not candidate:
        raise ValueError(f"the {'candidate' if baseline else 'baseline'} is empty: no launches")
    if not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance is {tolerance}: it must be a fraction, such as 0.03")
    if noise is not None and not 0 <= noise < 1:
        raise ValueError(f"the noise is {noise}: it must be a fraction, such as 0.008, or None")


def _speeds(side: Sequence[Sample], count_stalls: bool) -> list[float]:
    """Return the logs of a side's speeds, the slowest first."""
    return sorted(
        math.log(sample.score) - (sample.stall_cost if count_stalls else 0) for sample in side
    )


def _noise_floor(samples: Sequence[Sample], count_stalls: bool) -> float:
    """Return the noise that the launches' own steps imply, which no stated noise can undercut."""
    floor = max(LEAST_NOISE, median_low(sample.error for sample in samples))
    if not count_stalls:
        return floor
    # A launch's count of stalls varies by its square root.
    variance = median_low(s.stall_cost**2 / s.stalls for s in samples if s.stalls)
    return math.sqrt(floor**2 + variance * fmean(s.stalls > 0 for s in samples) / 2)


def _more_pairs(seen: _Evidence, limit: float) -> int:
    """Estimate the pairs still needed, if the error falls with the root of their number."""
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
    pairs = "1 more pair" if more_pairs == 1 else f"{more_pairs} more pairs"
    return f"{start}, but {reason}; {pairs} should settle it."


# How much faster the candidate is, as a distribution. All values are logs of speeds.
#
# A launch is its side's speed plus normal noise, and now and then it is simply slow. Each choice of
# which launches were slow, and of whether the stated noise holds, gives an ordinary Student
# interval. The estimate is their mixture, weighted by how well each explains the launches.

SLOW_CHANCE = 0.05
SLOW_BY = 0.06  # the usual slow launch; any size is possible
STATED_DOF = 12  # a stated noise weighs as much as this many launches
STATED_WRONG_CHANCE = 0.02
UNKNOWN_NOISE = 0.015
UNKNOWN_DOF = 2


class Component(NamedTuple):
    """One Student distribution of the mixture."""

    weight: float
    centre: float
    scale: float
    dof: int


class Estimate(NamedTuple):
    components: list[Component]

    def chance_below(self, gain: float) -> float:
        return sum(
            w * student_cdf((gain - at) / scale, dof) for w, at, scale, dof in self.components
        )

    def quantile(self, chance: float) -> float:
        """Find a quantile from 5% to 95%, which lies within three scales of some component."""
        low = min(component.centre - 3 * component.scale for component in self.components)
        high = max(component.centre + 3 * component.scale for component in self.components)
        while high - low > 1e-7:
            middle = (low + high) / 2
            low, high = (middle, high) if self.chance_below(middle) < chance else (low, middle)
        return (low + high) / 2

    @property
    def standard_error(self) -> float:
        """That of the likeliest component."""
        return max(self.components).scale


class Prior(NamedTuple):
    """An assumed noise, its chance, and how many launches' weight it has."""

    chance: float
    noise: float
    dof: int


class _Split(NamedTuple):
    """The launches that remain when the slowest are set aside."""

    launches: int
    mean: float
    squares: float
    log_weight: float


def estimate(
    baseline: Sequence[float], candidate: Sequence[float], noise: float | None, floor: float
) -> Estimate:
    """Return the distribution of the gain. `floor` is the noise within the launches themselves."""
    priors = [Prior(1.0, max(UNKNOWN_NOISE, floor), UNKNOWN_DOF)]
    if noise is not None:
        least = max(noise, floor)
        priors = [
            Prior(1 - STATED_WRONG_CHANCE, least, STATED_DOF),
            Prior(STATED_WRONG_CHANCE, max(UNKNOWN_NOISE, 2 * least), UNKNOWN_DOF),
        ]
    slow_by = usual_slowness(noise, floor)
    sides = _splits(baseline, slow_by), _splits(candidate, slow_by)
    components = [_fit_component(*parts) for parts in product(*sides, priors)]
    best = max(components).weight
    likely = [
        g._replace(weight=math.exp(g.weight - best)) for g in components if g.weight > best - 10
    ]
    total = sum(component.weight for component in likely)
    return Estimate([component._replace(weight=component.weight / total) for component in likely])


def usual_slowness(noise: float | None, floor: float) -> float:
    return max(SLOW_BY, 3 * max(noise or 0.0, floor))


def _splits(speeds: Sequence[float], slow_by: float) -> Iterator[_Split]:
    """Yield the side with none, one, ... of its launches taken for slow, the slowest first."""
    ordered = sorted(speeds)
    for slow in range(len(ordered)):
        kept = ordered[slow:]
        mean = fmean(kept)
        gaps = [mean - speed for speed in ordered[:slow]]
        # A log-logistic density: none at zero, most near `slow_by`, and a long tail.
        densities = [2 * gap * slow_by**2 / (slow_by**2 + gap**2) ** 2 for gap in gaps]
        if all(density > 0 for density in densities):
            weight = sum(math.log(d * SLOW_CHANCE / (1 - SLOW_CHANCE)) for d in densities)
            yield _Split(len(kept), mean, sum((speed - mean) ** 2 for speed in kept), weight)


def _fit_component(baseline: _Split, candidate: _Split, prior: Prior) -> Component:
    """Fit the normal model with a conjugate prior. The weight is its log marginal likelihood."""
    dof = prior.dof + baseline.launches + candidate.launches - 2
    prior_squares = prior.dof * prior.noise**2
    squares = prior_squares + baseline.squares + candidate.squares
    weight = (
        math.log(prior.chance / math.sqrt(baseline.launches * candidate.launches))
        + baseline.log_weight
        + candidate.log_weight
        + _log_normaliser(squares, dof)
        - _log_normaliser(prior_squares, prior.dof)
    )
    scale = math.sqrt(squares / dof * (1 / baseline.launches + 1 / candidate.launches))
    return Component(weight, candidate.mean - baseline.mean, scale, dof)


def _log_normaliser(squares: float, dof: int) -> float:
    return math.lgamma(dof / 2) - dof / 2 * math.log(math.pi * squares)


# Whether one side stalls more than the other. Healthy launches stall too, now and then.

LAUNCHES_PER_STALL = 5  # what is taken for healthy before the other side shows its own rate
STALL_ALPHA = 0.01


def keeps_stalling(side: Sequence[Sample], other: Sequence[Sample]) -> bool:
    """Test whether `side` stalls more often. Its worst launch counts as its second worst."""
    counts = sorted(sample.stalls for sample in side)
    if len(counts) < 2:
        return False
    stalls = sum(counts[:-1]) + counts[-2]
    steps = sum(sample.steps for sample in side)
    other_steps = sum(sample.steps for sample in other) + LAUNCHES_PER_STALL * steps / len(side)
    everywhere = stalls + sum(sample.stalls for sample in other)
    return binomial_tail(stalls, everywhere, steps / (steps + other_steps)) < STALL_ALPHA


def suspected_cost(baseline: Sequence[Sample], candidate: Sequence[Sample]) -> float:
    """Return what the candidate's extra stalls would cost if they went on."""
    costs = [sample.stall_cost for sample in candidate]
    # One clean launch of two excuses a single stall, but no more.
    unexcused = len(candidate) == 2 and sum(sample.stalls for sample in candidate) > 1
    cost = fmean(costs) if unexcused else median_low(costs)
    return max(0.0, cost - median(sample.stall_cost for sample in baseline))


# Two distribution functions that the standard library lacks.


def student_cdf(t: float, dof: int) -> float:
    """Return Student's distribution function, by the finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(dof))
    cosine = math.cos(angle)
    odd = dof % 2
    term, series = cosine if odd else 1.0, 0.0
    for k in range(2 + odd, dof + 1, 2):
        series += term
        term *= cosine * cosine * (k - 1) / k
    series *= math.sin(angle)
    return 0.5 + ((angle + series) / math.pi if odd else series / 2)


def binomial_tail(successes: int, trials: int, chance: float) -> float:
    """Return the chance of at least that many successes."""
    return sum(
        math.exp(log_choose(trials, k) + k * math.log(chance) + (trials - k) * math.log1p(-chance))
        for k in range(successes, trials + 1)
    )


def log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

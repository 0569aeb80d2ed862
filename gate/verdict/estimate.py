"""How much faster the candidate is, as a distribution. All values are logs of speeds.

A launch is its side's speed plus normal noise, and now and then it is simply slow. Each guess at
which launches were slow, and at whether the stated noise holds, gives an ordinary Student
interval. The estimate is their mixture, weighted by how well each guess explains the launches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple

from gate.verdict.tails import student_cdf

SLOW_CHANCE = 0.05
SLOW_BY = 0.06  # the usual slow launch; any size is possible
STATED_DOF = 12  # a stated noise weighs as much as this many launches
STATED_WRONG_CHANCE = 0.02
UNKNOWN_NOISE = 0.015
UNKNOWN_DOF = 2


class Guess(NamedTuple):
    weight: float
    centre: float
    scale: float
    dof: int


class Estimate(NamedTuple):
    guesses: list[Guess]

    def chance_below(self, gain: float) -> float:
        return sum(w * student_cdf((gain - at) / scale, dof) for w, at, scale, dof in self.guesses)

    def quantile(self, chance: float) -> float:
        """For chances from 5% to 95%, which lie within three scales of some guess."""
        low = min(guess.centre - 3 * guess.scale for guess in self.guesses)
        high = max(guess.centre + 3 * guess.scale for guess in self.guesses)
        while high - low > 1e-7:
            middle = (low + high) / 2
            low, high = (middle, high) if self.chance_below(middle) < chance else (low, middle)
        return (low + high) / 2

    @property
    def standard_error(self) -> float:
        """Of the likeliest guess."""
        return max(self.guesses).scale


class _Belief(NamedTuple):
    chance: float
    noise: float
    dof: int


class _Side(NamedTuple):
    """The launches that remain when the slowest are set aside."""

    launches: int
    mean: float
    squares: float
    log_weight: float


def estimate(
    baseline: Sequence[float], candidate: Sequence[float], noise: float | None, floor: float
) -> Estimate:
    """`floor` is the noise that the launches show within themselves."""
    beliefs = [_Belief(1.0, max(UNKNOWN_NOISE, floor), UNKNOWN_DOF)]
    if noise is not None:
        least = max(noise, floor)
        beliefs = [
            _Belief(1 - STATED_WRONG_CHANCE, least, STATED_DOF),
            _Belief(STATED_WRONG_CHANCE, max(UNKNOWN_NOISE, 2 * least), UNKNOWN_DOF),
        ]
    slow_by = usual_slowness(noise, floor)
    sides = _sides(baseline, slow_by), _sides(candidate, slow_by)
    guesses = [_guess(*parts) for parts in product(*sides, beliefs)]
    best = max(guesses).weight
    likely = [g._replace(weight=math.exp(g.weight - best)) for g in guesses if g.weight > best - 10]
    total = sum(guess.weight for guess in likely)
    return Estimate([guess._replace(weight=guess.weight / total) for guess in likely])


def usual_slowness(noise: float | None, floor: float) -> float:
    return max(SLOW_BY, 3 * max(noise or 0.0, floor))


def _sides(speeds: Sequence[float], slow_by: float) -> Iterator[_Side]:
    """With none, one, ... of the launches taken for slow, the slowest first."""
    ordered = sorted(speeds)
    for slow in range(len(ordered)):
        kept = ordered[slow:]
        mean = fmean(kept)
        gaps = [mean - speed for speed in ordered[:slow]]
        # A log-logistic density: none at zero, most near `slow_by`, and a long tail.
        densities = [2 * gap * slow_by**2 / (slow_by**2 + gap**2) ** 2 for gap in gaps]
        if all(density > 0 for density in densities):
            weight = sum(math.log(d * SLOW_CHANCE / (1 - SLOW_CHANCE)) for d in densities)
            yield _Side(len(kept), mean, sum((speed - mean) ** 2 for speed in kept), weight)


def _guess(baseline: _Side, candidate: _Side, belief: _Belief) -> Guess:
    """Its weight is a log: the marginal likelihood of the normal model with a conjugate prior."""
    dof = belief.dof + baseline.launches + candidate.launches - 2
    prior_squares = belief.dof * belief.noise**2
    squares = prior_squares + baseline.squares + candidate.squares
    weight = (
        math.log(belief.chance / math.sqrt(baseline.launches * candidate.launches))
        + baseline.log_weight
        + candidate.log_weight
        + _log_normaliser(squares, dof)
        - _log_normaliser(prior_squares, belief.dof)
    )
    scale = math.sqrt(squares / dof * (1 / baseline.launches + 1 / candidate.launches))
    return Guess(weight, candidate.mean - baseline.mean, scale, dof)


def _log_normaliser(squares: float, dof: int) -> float:
    return math.lgamma(dof / 2) - dof / 2 * math.log(math.pi * squares)

"""Estimates the candidate's gain where there is no history to learn from. Values are log speeds.

A launch is its side's speed plus normal noise, and now and then it is simply slow. Each choice of
which launches were slow, and of whether the stated noise holds, gives an ordinary Student
interval. The estimate is their mixture, weighted by how well each explains the launches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import NamedTuple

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
    noise: float


class Estimate(NamedTuple):
    components: list[Component]

    def chance_below(self, gain: float) -> float:
        return sum(
            w * student_cdf((gain - at) / scale, dof) for w, at, scale, dof, _ in self.components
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

    @property
    def noise(self) -> float:
        return max(self.components).noise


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
    return Component(weight, candidate.mean - baseline.mean, scale, dof, math.sqrt(squares / dof))


def _log_normaliser(squares: float, dof: int) -> float:
    return math.lgamma(dof / 2) - dof / 2 * math.log(math.pi * squares)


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

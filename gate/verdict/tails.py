"""Two distribution functions that the standard library lacks."""

from __future__ import annotations

import math


def student_cdf(t: float, dof: int) -> float:
    """By the finite series that holds for whole degrees of freedom."""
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
    """The chance of at least that many successes."""
    return sum(
        math.exp(log_choose(trials, k) + k * math.log(chance) + (trials - k) * math.log1p(-chance))
        for k in range(successes, trials + 1)
    )


def log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

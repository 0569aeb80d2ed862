"""Tests whether one side stalls more than the other. Healthy launches stall too, now and then."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, median, median_low

from gate.verdict.samples import Sample

STALL_ALPHA = 0.01
LAUNCHES_PER_STALL = 5  # what is taken for healthy before the other side shows its own rate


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


def binomial_tail(successes: int, trials: int, chance: float) -> float:
    """Return the chance of at least that many successes."""
    return sum(
        math.exp(log_choose(trials, k) + k * math.log(chance) + (trials - k) * math.log1p(-chance))
        for k in range(successes, trials + 1)
    )


def log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

"""Whether one side stalls more than the other. Healthy launches stall too, now and then."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean, median, median_low

from gate.verdict.samples import Sample
from gate.verdict.tails import binomial_tail

LAUNCHES_PER_STALL = 5  # what is taken for healthy before the other side shows its own rate
DOUBT = 0.01


def keeps_stalling(side: Sequence[Sample], other: Sequence[Sample]) -> bool:
    """Whether `side` surely stalls more often. Its worst launch counts as its second worst."""
    counts = sorted(sample.stalls for sample in side)
    if len(counts) < 2:
        return False
    stalls = sum(counts[:-1]) + counts[-2]
    steps = sum(sample.steps for sample in side)
    other_steps = sum(sample.steps for sample in other) + LAUNCHES_PER_STALL * steps / len(side)
    everywhere = stalls + sum(sample.stalls for sample in other)
    return binomial_tail(stalls, everywhere, steps / (steps + other_steps)) < DOUBT


def suspected_cost(baseline: Sequence[Sample], candidate: Sequence[Sample]) -> float:
    """What the candidate's extra stalls would cost if they went on: most launches must show it."""
    costs = [sample.stall_cost for sample in candidate]
    # One clean launch of two excuses a single stall, but no more.
    unexcused = len(candidate) == 2 and sum(sample.stalls for sample in candidate) > 1
    cost = fmean(costs) if unexcused else median_low(costs)
    return max(0.0, cost - median(sample.stall_cost for sample in baseline))

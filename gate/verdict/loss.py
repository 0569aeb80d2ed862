"""Whether the candidate still computes what the baseline does."""

from __future__ import annotations

import math
from collections.abc import Mapping

# With one seed and one order of data, another order of summing moves an early loss far less.
LOSS_WARNING = 0.02


def loss_gap(
    baseline: Mapping[int, float], candidate: Mapping[int, float]
) -> tuple[int, float] | None:
    """The first step with the largest relative departure, and its size; None if no step is shared.

    A loss that is not finite departs infinitely.
    """
    steps = sorted(baseline.keys() & candidate.keys())
    gaps = ((step, _departure(baseline[step], candidate[step])) for step in steps)
    return max(gaps, key=lambda gap: gap[1], default=None)


def _departure(baseline: float, candidate: float) -> float:
    if not (math.isfinite(baseline) and math.isfinite(candidate)):
        return math.inf
    if baseline == candidate:
        return 0.0
    return abs(candidate - baseline) / abs(baseline or candidate)

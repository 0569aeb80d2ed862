"""Holds the candidate's training loss against the baseline's, at equal steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from gate.core.enums import CauseKind
from gate.core.records import Cause, Launch

DEFAULT_TOLERANCE = 0.25
# With one seed and one order of data, another order of summing moves an early loss far less.
LOSS_WARNING = 0.02
_BEYOND_BASELINE = 3  # times as far as the baseline's launches lie from each other

Curve = Mapping[int, float]  # the loss by step


class LossCheck(NamedTuple):
    warning: str | None = None
    cause: Cause | None = None  # of a regression
    more_pairs: int = 0  # before the candidate may pass


def check_loss(
    baseline: Sequence[Launch], candidate: Sequence[Launch], tolerance: float | None
) -> LossCheck:
    """Warn where the loss departs. Beyond `tolerance` in two launches, it is a regression."""
    old, new = ([_curve(launch) for launch in side] for side in (baseline, candidate))
    if not all(old):
        return LossCheck()
    limit = tolerance or DEFAULT_TOLERANCE
    gaps = [min((_gap(each, curve) for each in old), key=lambda gap: gap[1]) for curve in new]
    step, size = max(gaps, key=lambda gap: gap[1])
    if size <= (tolerance or LOSS_WARNING):
        return LossCheck(_warn_of_missing_loss(old, new) or _warn_of_baseline(old, limit))
    message = f"the candidate's loss leaves the baseline's by {size:.1%} at step {step}"
    if step is None:
        message = "the candidate prints no loss at most of the steps where the baseline does"
    far = [
        at
        for at, (where, gap) in enumerate(gaps)
        if where is None or (gap > limit and _stands_out(new[at], old))
    ]
    if len(far) > 1 and len(old) > 1:
        beyond = "" if step is None else f" beyond the `loss_tolerance` of {100 * limit:g}%"
        message += f",{beyond} in {len(far)} launches"
        return LossCheck(cause=Cause(CauseKind.LOSS_DIVERGED, message))
    if not far:
        return LossCheck(message)
    # It takes two sound launches after the odd one, to put that down to the cluster.
    return LossCheck(message, more_pairs=max(0, 2 - len(old), far[-1] + 3 - len(new)))


def loss_gap(baseline: Curve, candidate: Curve) -> tuple[int, float] | None:
    """Return the step at which the training losses differ most, and by what fraction.

    It is None if no step is shared. A loss that is not finite departs infinitely.
    """
    steps = sorted(baseline.keys() & candidate.keys())
    gaps = ((step, _departure(baseline[step], candidate[step])) for step in steps)
    return max(gaps, key=lambda gap: gap[1], default=None)


def _gap(baseline: Curve, candidate: Curve) -> tuple[int | None, float]:
    """Like `loss_gap`, but infinite at no step where the candidate lacks most of the curve."""
    gap = loss_gap(baseline, candidate)
    lacks_most = 2 * len(baseline.keys() - candidate.keys()) > len(baseline)
    return (None, math.inf) if not gap or lacks_most else gap


def _departure(baseline: float, candidate: float) -> float:
    if not (math.isfinite(baseline) and math.isfinite(candidate)):
        return math.inf
    if baseline == candidate:
        return 0.0
    return abs(candidate - baseline) / abs(baseline or candidate)


def _stands_out(curve: Curve, baseline: Sequence[Curve]) -> bool:
    """Tell whether the curve lies further off than launches with other seeds would."""
    own = min((_distance(*pair) for pair in combinations(baseline, 2)), default=0)
    return min(_distance(each, curve) for each in baseline) > _BEYOND_BASELINE * own


def _distance(one: Curve, other: Curve) -> float:
    return fmean([abs(one[step] - other[step]) for step in one.keys() & other.keys()] or [math.inf])


def _warn_of_missing_loss(baseline: Sequence[Curve], candidate: Sequence[Curve]) -> str | None:
    """Name skipped iterations, or a loss that stops. A line or two may be spliced in any log."""
    usual, fewest = (min(map(len, side)) for side in (baseline, candidate))
    if usual - fewest <= max(2, usual // 20):
        return None
    return f"the candidate prints a loss at only {fewest} steps, and the baseline at {usual}"


def _warn_of_baseline(baseline: Sequence[Curve], limit: float) -> str | None:
    gaps = filter(None, (loss_gap(*pair) for pair in combinations(baseline, 2)))
    step, size = max(gaps, key=lambda gap: gap[1], default=(0, 0))
    message = f"the baseline's own launches differ in their loss by {size:.1%} at step {step}"
    return message if size > limit else None


def _curve(launch: Launch) -> dict[int, float]:
    return {step.step: step.loss for step in launch.steps if step.loss is not None}

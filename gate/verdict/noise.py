"""The noise between launches, learnt from earlier runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from gate.verdict.samples import positive

LEAST_EVIDENCE = 8  # differences between launches; a prior weighs as much
FLOOR = 0.003


def learn_noise(
    groups: Sequence[Sequence[float]],
    prior: float | None = None,
    *,
    ratios: Sequence[float] = (),
) -> float | None:
    """The coefficient of variation between launches, or `prior` while there is too little history.

    A group holds the scores of one build's launches in one attempt. `ratios` holds the first
    pair's ratio of consecutive runs against one baseline, oldest first. Give it for every run:
    those that ended after one pair did so because their launches agreed.
    """
    # Differences between neighbours, so that a real change of build or nodes spoils only one.
    gaps = [gap / math.sqrt(2) for group in groups for gap in _gaps(group, "score")]
    gaps += [gap / 2 for gap in _gaps(ratios, "ratio")]
    if len(gaps) < LEAST_EVIDENCE:
        return prior
    # Slow launches are left out: the verdict allows for them apart from the noise.
    rough = sorted(gaps)[len(gaps) * 2 // 3]  # two thirds of normal values lie within one sigma
    squares = [gap**2 for gap in gaps if gap <= 2.5 * max(rough, FLOOR)]
    if prior is not None:
        squares += [prior**2] * LEAST_EVIDENCE
    # A short history errs on the high side.
    return max(FLOOR, math.sqrt(fmean(squares)) * (1 + 2 / len(squares)))


def _gaps(values: Sequence[float], name: str) -> list[float]:
    numbers = positive(values, name) if len(values) else []
    return [abs(math.log(after / before)) for before, after in zip(numbers, numbers[1:])]

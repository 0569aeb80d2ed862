"""Compares the two sides' peak GPU memory, as their logs give it. Nothing here predicts it."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from gate.core.records import Launch

_GROWTH, _LEAST_GIB = 0.03, 0.25
# PyTorch frees its cache and tries again when an allocation fails, and that costs time.
_NEAR_LIMIT, _GROWTH_NEAR_LIMIT = 0.95, 0.01


def warn_of_memory(baseline: Sequence[Launch], candidate: Sequence[Launch]) -> list[str]:
    """Warn where the candidate's peak has grown, or is near to what the GPU has."""
    if growth := describe_growth(baseline, candidate):
        return [growth]
    share = _share_of_limit(candidate)
    if share >= _NEAR_LIMIT:
        return [f"the candidate's peak memory is {share:.0%} of the GPU's, near the limit"]
    return []


def describe_growth(baseline: Sequence[Launch], candidate: Sequence[Launch]) -> str | None:
    """Say by how much the peak has grown, if it has in every launch and by enough to matter."""
    old, new = ([x.memory for x in side if x.memory] for side in (baseline, candidate))
    if not old or not new or len({each.source for each in (*old, *new)}) > 1:
        return None
    before, after = ([each.peak_gib for each in side] for side in (old, new))
    share, growth = _share_of_limit(candidate), median(after) - median(before)
    least = (_GROWTH_NEAR_LIMIT if share >= _NEAR_LIMIT else _GROWTH) * median(before)
    if min(after) <= max(before) or growth < max(least, _LEAST_GIB):
        return None
    text = f"peak memory grew from {median(before):.1f} to {median(after):.1f} GiB"
    near = ", near the limit" if share >= _NEAR_LIMIT else ""
    return f"{text}, which is {share:.0%} of the GPU's{near}" if share else text


def _share_of_limit(launches: Sequence[Launch]) -> float:
    figures = [launch.memory for launch in launches if launch.memory]
    return max((each.peak_gib / each.limit_gib for each in figures if each.limit_gib), default=0)

"""Judges the small sizes of a collective's sweep together, where none is clear alone.

Their time is all latency: it varies more between launches than a bandwidth does, and a build that
slows one size slows the others. Asked one by one, some size of a healthy sweep would stay open.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean

from gate.core.enums import Side, Verdict
from gate.core.records import VariantResult
from gate.verdict.samples import Sample
from gate.verdict.statistics import judge

SMALL_BELOW = 1  # GB/s
_LEAST_SIZES = 3
_LEEWAY = 3  # in tolerances: the slowdown that a single size must still rule out


def pool_small_messages(
    results: Sequence[VariantResult],
    order: tuple[Side | None, ...],
    noise: float | None,
    same_build: bool = False,
) -> list[VariantResult]:
    """Give each open small size the verdict of their geometric mean, unless it tells otherwise."""
    small = [result for result in results if _is_small(result)]
    if len(small) < _LEAST_SIZES:
        return list(results)
    old = _mean_samples([result.baseline.scores for result in small])
    new = _mean_samples([result.candidate.scores for result in small])
    tolerance = small[0].tolerance or 0
    pooled = judge(old, new, tolerance, noise, order, same_build=same_build)
    summary = f"The {len(small)} sizes under {SMALL_BELOW} GB/s together: {pooled.sentence}"

    def settle(result: VariantResult) -> VariantResult:
        if result not in small or result.verdict != Verdict.INCONCLUSIVE or not result.interval:
            return result
        low, high = result.interval
        if Verdict(pooled.verdict).is_green and low > 1 - _LEEWAY * tolerance:
            verdict = Verdict.PASS if high > 1 - tolerance else None
        elif pooled.verdict == Verdict.REGRESSION:
            verdict = Verdict.REGRESSION if (result.ratio or 1) < 1 - tolerance else None
        else:
            verdict = None
        return (
            replace(result, verdict=verdict, summary=summary, more_pairs=None)
            if verdict
            else result
        )

    return [settle(result) for result in results]


def _is_small(result: VariantResult) -> bool:
    side = result.baseline
    return bool(result.ratio) and side.unit == "GB/s" and max(side.scores) < SMALL_BELOW


def _mean_samples(scores_by_size: Sequence[Sequence[float]]) -> tuple[Sample, ...]:
    means = map(geometric_mean, zip(*scores_by_size))
    return tuple(Sample(mean, mean) for mean in means)

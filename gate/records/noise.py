"""The noise between launches, from earlier runs of the same thing on the same cluster."""

from __future__ import annotations

from itertools import islice

from gate.model.result import Result, VariantResult
from gate.records.home import Home
from gate.records.results import newest_results
from gate.verdict.noise import learn_noise

_RUNS_SEARCHED = 200
_RUNS_USED = 40


def known_noise(
    home: Home, workload: str, fingerprint: str, prior: float | None
) -> dict[str, float]:
    """By variant, for those with history enough."""
    recent = islice(newest_results(home, workload), _RUNS_SEARCHED)
    alike = [r for r in recent if r.fingerprint == fingerprint and not r.bisection][:_RUNS_USED]
    by_variant: dict[str, list[tuple[Result, VariantResult]]] = {}
    for result in reversed(alike):
        for variant in result.variants:
            by_variant.setdefault(variant.name, []).append((result, variant))
    learnt = {name: _learnt(runs, prior) for name, runs in by_variant.items()}
    return {name: noise for name, noise in learnt.items() if noise is not None}


def _learnt(runs: list[tuple[Result, VariantResult]], prior: float | None) -> float | None:
    groups = [side.scores for _, variant in runs for side in (variant.baseline, variant.candidate)]
    # A trial that was really slower or faster says nothing about the noise.
    ratios = [
        variant.candidate.scores[0] / variant.baseline.scores[0]
        for result, variant in runs
        if variant.baseline.scores
        and variant.candidate.scores
        and (result.same_build or result.schedule or variant.verdict == "pass")
    ]
    return learn_noise(groups, prior, ratios=ratios)

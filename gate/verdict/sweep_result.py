"""A sweep's result: each candidate's verdict, the best first, and each variant's ranking."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from gate.core.enums import Verdict
from gate.core.plan import Plan
from gate.core.records import Ranking, Standing, SweptBuild, VariantResult
from gate.core.text import list_some
from gate.verdict.metrics import format_change, plural
from gate.verdict.ranking import rank
from gate.verdict.sweep import find_contenders
from gate.verdict.variants import RunState
from gate.verdict.wording import name_change

_OUTCOMES = {
    Verdict.REGRESSION: "Worse than the baseline",
    Verdict.INCONCLUSIVE: "Not settled",
    Verdict.ERROR: "Not judged",
}


def name_builds(plan: Plan) -> list[str]:
    """Return each build's label. Candidates that would read the same get their number too."""
    labels = [build.label for build in plan.builds]
    return [
        f"{label} ({at})" if at and labels[1:].count(label) > 1 else label
        for at, label in enumerate(labels)
    ]


def order_candidates(state: RunState) -> list[int]:
    """Return the candidates best first: the green ones by their mean gain, and then the others."""

    def badness(build: int) -> tuple[bool, bool, int, float]:
        results = state.results(build)
        gains = [math.log(each.ratio) for each in results if each.ratio and not each.cause]
        is_green = all(each.verdict.is_green for each in results)
        failures = sum(each.cause is not None for each in results)
        return not is_green, not gains, failures, -fmean(gains or [0])

    return sorted(range(1, len(state.plan.builds)), key=badness)


def rank_variants(state: RunState) -> tuple[Ranking, ...]:
    """Return each variant's ranking of the candidates that have a speed in it."""
    names = name_builds(state.plan)
    return tuple(
        Ranking(name, tuple(Standing(names[each.build], tied) for each, tied in rank(found)))
        for recipe in state.plan.recipes
        for name, found in find_contenders(state, recipe).items()
    )


def summarise_sweep(candidates: Sequence[SweptBuild], rankings: Sequence[Ranking]) -> str:
    """Say which candidate is best, which cannot be told from it, and which are not green."""
    sentences = [_describe_best(candidates)]
    tied = [{each.build for each in r.standings if each.tied_with_best} for r in rankings]
    alike = [each.build for each in candidates[1:] if tied and all(each.build in t for t in tied)]
    if alike:
        sentences.append(f"It cannot be told from {list_some(alike)}.")
    for verdict, words in _OUTCOMES.items():
        if names := [each.build for each in candidates if each.verdict == verdict]:
            sentences.append(f"{words}: {list_some(names)}.")
    return " ".join(sentences)


def _describe_best(candidates: Sequence[SweptBuild]) -> str:
    best = candidates[0]
    measured = [variant for variant in best.variants if variant.ratio and not variant.cause]
    if not measured:
        return f"{best.build}: {best.summary}"
    start = f"The best of {plural(len(candidates), 'candidate')} is {best.build}"
    if all(_is_no_gain(variant) for each in candidates for variant in each.variants):
        word = name_change(True, measured[0].candidate.unit)
        return f"No candidate is surely {word} than the baseline. {start}{_changes(measured)}."
    return f"{start}{_changes(measured)}."


def _is_no_gain(variant: VariantResult) -> bool:
    return bool(variant.cause) or min(variant.interval or (0,)) <= 1


def _changes(variants: Sequence[VariantResult]) -> str:
    if len(variants) == 1:
        return f", at {format_change(variants[0])}"
    mean = math.expm1(fmean(math.log(variant.ratio or 1) for variant in variants))
    return f", at {mean:+.1%} over {len(variants)} variants"

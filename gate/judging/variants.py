"""The verdict on each variant of a recipe, from its launches in one attempt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from gate.judging.assessment import has_steps
from gate.judging.blame import blame, counted, flaky
from gate.judging.scoring import each_point, point_sample, point_score, step_sample, step_score
from gate.judging.suites import judge_suite
from gate.judging.wording import sentence
from gate.model.launch import BASELINE, CANDIDATE, Cause, Launch
from gate.model.plan import Recipe, Rules, Variant
from gate.model.result import Score, VariantResult
from gate.verdict.loss import LOSS_WARNING, loss_gap
from gate.verdict.samples import Sample
from gate.verdict.statistics import judge

# Healthy sets of nodes differ by a few percent; this is far below.
SICK_BELOW = 0.9


@dataclass(frozen=True)
class Criteria:
    log_format: str
    rules: Rules
    gpus: int = 1
    today: date = date.min  # for a suite's expectations


def judge_recipe(
    criteria: Criteria, recipe: Recipe, launches: Sequence[Launch]
) -> list[VariantResult]:
    """`inconclusive` where more launches are needed, also where there are none yet."""
    baseline, candidate = counted(launches, BASELINE), counted(launches, CANDIDATE)
    results = [
        _judge_variant(criteria, recipe, variant, baseline, candidate)
        for variant in _scored(criteria, recipe, baseline + candidate)
    ]
    blamed = blame(launches)
    if blamed:
        return [with_cause(result, *blamed) for result in results]
    return [replace(r, warnings=(*flaky(launches), *r.warnings)) for r in results]


def with_cause(result: VariantResult, verdict: str, cause: Cause) -> VariantResult:
    summary = sentence(cause.message)
    return replace(result, verdict=verdict, cause=cause, summary=summary, more_pairs=None)


def is_open(results: Sequence[VariantResult]) -> bool:
    return any(result.verdict == "inconclusive" for result in results)


def pairs(launches: Sequence[Launch]) -> int:
    return min(len(counted(launches, BASELINE)), len(counted(launches, CANDIDATE)))


def _scored(criteria: Criteria, recipe: Recipe, launches: Sequence[Launch]) -> list[Variant]:
    first = recipe.variants[0]
    if first.point or has_steps(criteria.log_format) or not launches:
        return list(recipe.variants)
    return each_point(first, launches[0].points) or [first]


def _judge_variant(
    criteria: Criteria,
    recipe: Recipe,
    variant: Variant,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
) -> VariantResult:
    result = VariantResult(variant.name, "inconclusive", summary="No pair was measured.")
    if criteria.log_format == "junit":
        if not baseline or not candidate:
            return result
        return judge_suite(
            variant.name, baseline, candidate, criteria.rules.expectations, criteria.today
        )
    result = replace(
        result,
        tolerance=variant.tolerance,
        baseline=_score(criteria, recipe, variant, baseline),
        candidate=_score(criteria, recipe, variant, candidate),
    )
    if not baseline or not candidate:
        return result
    noise = criteria.rules.noise.get(variant.name, criteria.rules.default_noise)
    comparison = judge(
        _samples(variant, baseline), _samples(variant, candidate), variant.tolerance, noise
    )
    result = replace(
        result,
        verdict=comparison.verdict,
        ratio=comparison.ratio,
        interval=comparison.interval,
        summary=comparison.sentence,
        more_pairs=comparison.more_pairs,
        warnings=_sick_cluster(variant, result.baseline),
    )
    return _with_loss(result, baseline, candidate, criteria.rules.loss_tolerance)


def _samples(variant: Variant, launches: Sequence[Launch]) -> list[Sample]:
    if variant.point:
        return [point_sample(launch.points, variant.point) for launch in launches]
    return [step_sample(launch.steps) for launch in launches]


def _score(
    criteria: Criteria, recipe: Recipe, variant: Variant, launches: Sequence[Launch]
) -> Score:
    if variant.point:
        return point_score([launch.points for launch in launches], variant.point)
    # MaxText counts a step's work in tokens, Megatron in sequences.
    tokens = 1 if criteria.log_format == "maxtext" else recipe.sequence
    return step_score(
        [launch.steps for launch in launches],
        tokens / criteria.gpus if tokens else None,
        recipe.flops_per_token,
        variant.peak_tflops,
    )


def _sick_cluster(variant: Variant, baseline: Score) -> tuple[str, ...]:
    measured, published = baseline.tokens_per_s_per_gpu, variant.reference
    if not measured or not published or measured >= SICK_BELOW * published:
        return ()
    return (
        f"the baseline's {measured:.1f} tok/s/GPU is {1 - measured / published:.0%} below the "
        f"published reference of {published:g}; a sick cluster hides regressions",
    )


def _with_loss(
    result: VariantResult,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
    tolerance: float | None,
) -> VariantResult:
    gaps = [loss_gap(_losses(old), _losses(new)) for old, new in zip(baseline, candidate)]
    breaches = [gap for gap in gaps if gap and gap[1] > (tolerance or LOSS_WARNING)]
    if not breaches:
        return result
    step, size = breaches[-1]
    message = f"the candidate's loss leaves the baseline's by {size:.1%} at step {step}"
    if tolerance and len(breaches) > 1:
        cause = Cause("loss_diverged", f"{message}, beyond `loss_tolerance` in two pairs")
        return with_cause(result, "regression", cause)
    result = replace(result, warnings=(*result.warnings, message))
    if tolerance and len(gaps) == 1:
        summary = sentence(f"{message}; 1 more pair should settle it")
        return replace(result, verdict="inconclusive", summary=summary, more_pairs=1)
    return result


def _losses(launch: Launch) -> dict[int, float]:
    return {step.step: step.loss for step in launch.steps if step.loss is not None}

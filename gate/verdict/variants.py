"""The verdict on each variant of a recipe, from its launches in one attempt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.plan import Plan, Recipe, Rules, Variant
from gate.core.records import Allocation, Cause, Launch, Score, VariantResult
from gate.core.rundir import RunFolder
from gate.verdict.launch_check import has_steps
from gate.verdict.metrics import (
    each_point,
    point_sample,
    point_score,
    sentence,
    step_sample,
    step_score,
)
from gate.verdict.samples import LOSS_WARNING, Sample, loss_gap
from gate.verdict.statistics import judge
from gate.verdict.suites import judge_suite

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
    baseline, candidate = (
        valid_launches(launches, Side.BASELINE),
        valid_launches(launches, Side.CANDIDATE),
    )
    results = [
        _judge_variant(criteria, recipe, variant, baseline, candidate)
        for variant in _scored(criteria, recipe, baseline + candidate)
    ]
    blamed = blame(launches)
    if blamed:
        return [with_cause(result, *blamed) for result in results]
    return [replace(r, warnings=(*flaky(launches), *r.warnings)) for r in results]


def with_cause(result: VariantResult, verdict: Verdict, cause: Cause) -> VariantResult:
    summary = sentence(cause.message)
    return replace(result, verdict=verdict, cause=cause, summary=summary, more_pairs=None)


def is_open(results: Sequence[VariantResult]) -> bool:
    return any(result.verdict == Verdict.INCONCLUSIVE for result in results)


def count_pairs(launches: Sequence[Launch]) -> int:
    return min(
        len(valid_launches(launches, Side.BASELINE)), len(valid_launches(launches, Side.CANDIDATE))
    )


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
    result = VariantResult(variant.name, Verdict.INCONCLUSIVE, summary="No pair was measured.")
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
        verdict=Verdict(comparison.verdict),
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
        cause = Cause(CauseKind.LOSS_DIVERGED, f"{message}, beyond `loss_tolerance` in two pairs")
        return with_cause(result, Verdict.REGRESSION, cause)
    result = replace(result, warnings=(*result.warnings, message))
    if tolerance and len(gaps) == 1:
        summary = sentence(f"{message}; 1 more pair should settle it")
        return replace(result, verdict=Verdict.INCONCLUSIVE, summary=summary, more_pairs=1)
    return result


def _losses(launch: Launch) -> dict[int, float]:
    return {step.step: step.loss for step in launch.steps if step.loss is not None}


# Who is to blame when launches fail, and which side goes next.

# A launch is recorded as stopped by this until its step runs on every node.
UNSTARTED = Cause(CauseKind.CLUSTER, "Slurm did not start the step")


def valid_launches(launches: Sequence[Launch], side: Side) -> list[Launch]:
    return [launch for launch in launches if launch.side == side and launch.counts]


def next_side(launches: Sequence[Launch]) -> Side:
    """AB, BA, AB and so on.

    The baseline follows every failure, so that two failures of the candidate always have a working
    baseline between them: a fault of the cluster that lasts would have hit that too.
    """
    if not launches or not launches[-1].counts:
        return Side.BASELINE
    lead = len(valid_launches(launches, Side.BASELINE)) - len(
        valid_launches(launches, Side.CANDIDATE)
    )
    if lead:
        return Side.CANDIDATE if lead > 0 else Side.BASELINE
    return launches[-1].side


def _faults(launches: Sequence[Launch], side: Side) -> list[Cause]:
    failures = (launch.failure for launch in launches if launch.side == side)
    return [failure for failure in failures if failure and failure.kind.fault is Fault.BUILD]


def blame(launches: Sequence[Launch]) -> tuple[Verdict, Cause] | None:
    """A verdict and its cause, where the failures so far settle one."""
    for launch in launches:
        if launch.failure and launch.failure.kind == CauseKind.PROOF:
            return Verdict.ERROR, _worded(f"the {launch.side}", launch.failure)
    baseline, candidate = _faults(launches, Side.BASELINE), _faults(launches, Side.CANDIDATE)
    if baseline and candidate:
        return Verdict.ERROR, _worded("both sides fail; the baseline", baseline[-1])
    if baseline and (len(baseline) > 1 or baseline[0].kind == CauseKind.SOCKETS):
        return Verdict.ERROR, _worded("the baseline", baseline[-1])
    if len(candidate) > 1:
        return Verdict.REGRESSION, _worded(
            "the candidate failed twice where the baseline runs; it", candidate[-1]
        )
    return None


def flaky(launches: Sequence[Launch]) -> Iterator[str]:
    for side in (Side.BASELINE, Side.CANDIDATE):
        for fault in _faults(launches, side):
            yield _worded(f"flaky: once, the {side}", fault).message


def _worded(subject: str, cause: Cause) -> Cause:
    where = f" (node {cause.node})" if cause.node else ""
    return replace(cause, message=f"{subject} {cause.message}{where}")


# A run's records so far, and what they say of each candidate.


@dataclass
class RunState:
    plan: Plan
    allocations: list[Allocation]
    launches: list[Launch]

    def launches_of(self, candidate: int, recipe: Recipe) -> list[Launch]:
        """Those of the last attempt that has any, since launches pair only on the same nodes."""
        own = [x for x in self.launches if (x.candidate, x.recipe) == (candidate, recipe.name)]
        return [launch for launch in own if launch.attempt == own[-1].attempt]

    def results_of(self, candidate: int, recipe: Recipe) -> list[VariantResult]:
        plan = self.plan
        today = date.fromtimestamp(plan.created)
        criteria = Criteria(plan.launcher.log_format, plan.rules, plan.gpus, today)
        results = judge_recipe(criteria, recipe, _paired(self.launches_of(candidate, recipe)))
        settled = self._abandoned(candidate) or self._breaks_nodes(candidate)
        if settled and is_open(results):
            return [with_cause(result, *settled) for result in results]
        return results

    def results(self, candidate: int) -> list[VariantResult]:
        return [r for recipe in self.plan.recipes for r in self.results_of(candidate, recipe)]

    def wants_more(self, candidate: int, recipe: Recipe) -> bool:
        capped = count_pairs(self.launches_of(candidate, recipe)) >= self.plan.rules.max_pairs
        return not capped and is_open(self.results_of(candidate, recipe))

    def _abandoned(self, candidate: int) -> tuple[Verdict, Cause] | None:
        causes = (allocation.abandoned.get(str(candidate)) for allocation in self.allocations)
        return next(((Verdict.ERROR, cause) for cause in causes if cause), None)

    def _breaks_nodes(self, candidate: int) -> tuple[Verdict, Cause] | None:
        broken = [a.cause for a in self.allocations if a.cause and self._broke_under(a, candidate)]
        if len(broken) < 2:
            return None
        nodes = ", then ".join(str(cause.node) for cause in broken)
        message = f"in two allocations a node broke after the candidate's launch: {nodes}"
        return Verdict.REGRESSION, Cause(
            CauseKind.NODE_FAILURE, message, broken[-1].node, (broken[-1].message,)
        )

    def _broke_under(self, allocation: Allocation, candidate: int) -> bool:
        if not allocation.cause or allocation.cause.kind != CauseKind.NODE_FAILURE:
            return False
        own = [launch for launch in self.launches if launch.attempt == allocation.attempt]
        if not valid_launches(own, Side.BASELINE) or own[-1].stopped == UNSTARTED:
            return False
        return (own[-1].side, own[-1].candidate) == (Side.CANDIDATE, candidate) and not own[
            -1
        ].counts


def _paired(launches: list[Launch]) -> list[Launch]:
    """Until its baseline has followed, a slow launch may be that of a node about to fail."""
    unpaired = valid_launches(launches, Side.CANDIDATE)[
        len(valid_launches(launches, Side.BASELINE)) :
    ]
    return [launch for launch in launches if launch not in unpaired]


def load_run_state(folder: RunFolder) -> RunState:
    return RunState(folder.plan(), folder.allocations(), folder.launches())

"""From judged launches to each variant's verdict, and to the choice of the next launch.

`verdict/launch_check.py` has already decided whether each launch counts, or has failed. Failures
come first: `blame` says when they settle a verdict. Otherwise the launches that count go to
`verdict/statistics.py`. `inconclusive` means that another pair is needed. Nothing here reads a file
or starts anything, so the loop, the submit host and `gate rescore` all come to the same result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.plan import Plan, Recipe, Rules, Variant
from gate.core.records import Allocation, Cause, Launch, Score, VariantResult
from gate.core.rundir import RunFolder
from gate.verdict.launch_check import has_steps
from gate.verdict.metrics import each_point, point_sample, score_side, sentence, step_sample
from gate.verdict.mishaps import warn_of_mishaps, weigh_mishaps
from gate.verdict.samples import LOSS_WARNING, Sample, loss_gap
from gate.verdict.shortfalls import hold_against_baseline
from gate.verdict.statistics import judge
from gate.verdict.suites import judge_suite
from gate.verdict.units import in_one_unit, warn_of_missing_fields

# A launch is recorded as stopped by this until its job step runs on every node.
UNSTARTED = Cause(CauseKind.CLUSTER, "Slurm did not start the step")
# Of the published figure. Healthy sets of nodes differ by a few percent; this is far below.
_SICK_BELOW = 0.9


@dataclass
class RunState:
    """A run's records so far, and what they say of each candidate (a build's index in the plan)."""

    plan: Plan
    allocations: list[Allocation]  # one for each attempt
    launches: list[Launch]

    def launches_of(self, candidate: int, recipe: Recipe) -> list[Launch]:
        """Return those of the last attempt that has any: launches pair only on the same nodes."""
        own = [x for x in self.launches if (x.candidate, x.recipe) == (candidate, recipe.name)]
        return hold_against_baseline([x for x in own if x.attempt == own[-1].attempt])

    def results_of(self, candidate: int, recipe: Recipe) -> list[VariantResult]:
        """Judge each variant of one recipe from the launches so far."""
        plan = self.plan
        today = date.fromtimestamp(plan.created)
        criteria = Criteria(plan.launcher.log_format, plan.rules, plan.gpus, today)
        results = judge_recipe(
            criteria, recipe, _drop_unpaired(self.launches_of(candidate, recipe))
        )
        settled = self._abandonment(candidate) or self._blame_for_nodes(candidate)
        if settled and _is_open(results):
            return [with_cause(result, *settled) for result in results]
        return results

    def results(self, candidate: int) -> list[VariantResult]:
        return [r for recipe in self.plan.recipes for r in self.results_of(candidate, recipe)]

    def wants_more(self, candidate: int, recipe: Recipe) -> bool:
        """Tell whether a variant is still inconclusive, and the rules allow another pair."""
        capped = count_pairs(self.launches_of(candidate, recipe)) >= self.plan.rules.max_pairs
        return not capped and _is_open(self.results_of(candidate, recipe))

    def _abandonment(self, candidate: int) -> tuple[Verdict, Cause] | None:
        """Return an error if the loop gave this candidate up."""
        causes = (allocation.abandoned.get(str(candidate)) for allocation in self.allocations)
        return next(((Verdict.ERROR, cause) for cause in causes if cause), None)

    def _blame_for_nodes(self, candidate: int) -> tuple[Verdict, Cause] | None:
        """Return a regression if nodes broke under this candidate in two allocations."""
        broken = [a.cause for a in self.allocations if a.cause and self._broke_under(a, candidate)]
        if len(broken) < 2:
            return None
        nodes = ", then ".join(str(cause.node) for cause in broken)
        message = f"in two allocations a node broke after the candidate's launch: {nodes}"
        last = broken[-1]
        return Verdict.REGRESSION, replace(last, message=message, lines=(last.message,))

    def _broke_under(self, allocation: Allocation, candidate: int) -> bool:
        """Tell whether a node failed in this candidate's launch, after the baseline had run."""
        if not allocation.cause or allocation.cause.kind != CauseKind.NODE_FAILURE:
            return False
        own = [launch for launch in self.launches if launch.attempt == allocation.attempt]
        if not valid_launches(own, Side.BASELINE) or own[-1].stopped == UNSTARTED:
            return False
        last = own[-1]
        return (last.side, last.candidate) == (Side.CANDIDATE, candidate) and not last.counts


def load_run_state(folder: RunFolder) -> RunState:
    return RunState(folder.plan(), folder.allocations(), folder.launches())


def valid_launches(launches: Sequence[Launch], side: Side) -> list[Launch]:
    """Return the side's launches that reached their end, with their proofs holding."""
    return [launch for launch in launches if launch.side == side and launch.counts]


def count_pairs(launches: Sequence[Launch]) -> int:
    return min(len(valid_launches(launches, side)) for side in Side)


def next_side(launches: Sequence[Launch]) -> Side:
    """Choose the side to launch next: AB, BA, AB and so on, so that drift hits both alike.

    The baseline follows every failure, so that two failures of the candidate always have a working
    baseline between them: a fault of the cluster that lasts would have hit that too.
    """
    if not launches or not launches[-1].counts:
        return Side.BASELINE
    baseline, candidate = (len(valid_launches(launches, side)) for side in Side)
    if baseline != candidate:
        return Side.CANDIDATE if baseline > candidate else Side.BASELINE
    return launches[-1].side


def blame(launches: Sequence[Launch]) -> tuple[Verdict, Cause] | None:
    """Return a verdict and its cause, where the failures so far settle one.

    A candidate that fails twice where the baseline runs is a regression. A failed proof, or a
    baseline that fails twice or beside the candidate, is an error. One failure settles nothing.
    """
    for launch in launches:
        if launch.failure and launch.failure.kind == CauseKind.PROOF:
            return Verdict.ERROR, _attribute(f"the {launch.side}", launch.failure)
    baseline, candidate = (_build_failures(launches, side) for side in Side)
    if baseline and candidate:
        return Verdict.ERROR, _attribute("both sides fail; the baseline", baseline[-1])
    if baseline and (len(baseline) > 1 or baseline[0].kind == CauseKind.SOCKETS):
        return Verdict.ERROR, _attribute("the baseline", baseline[-1])
    if len(candidate) > 1:
        subject = "the candidate failed twice where the baseline runs; it"
        return Verdict.REGRESSION, _attribute(subject, candidate[-1])
    return None


def _build_failures(launches: Sequence[Launch], side: Side) -> list[Cause]:
    """Return the side's failures that a build can cause, as against the cluster's."""
    failures = (launch.failure for launch in launches if launch.side == side)
    return [failure for failure in failures if failure and failure.kind.fault is Fault.BUILD]


def _warn_of_flakes(launches: Sequence[Launch]) -> Iterator[str]:
    for side in Side:
        for failure in _build_failures(launches, side):
            yield _attribute(f"flaky: once, the {side}", failure).message


def _attribute(subject: str, cause: Cause) -> Cause:
    """Turn a launch's "crashed" into "the baseline crashed (node n2)"."""
    where = f" (node {cause.node})" if cause.node else ""
    return replace(cause, message=f"{subject} {cause.message}{where}")


def _drop_unpaired(launches: list[Launch]) -> list[Launch]:
    """Leave out a candidate's launch until its baseline has followed: a node may be failing."""
    baseline, candidate = (valid_launches(launches, side) for side in Side)
    unpaired = candidate[len(baseline) :]
    return [launch for launch in launches if launch not in unpaired]


@dataclass(frozen=True)
class Criteria:
    """The part of a plan that judging needs. `gate compare` has this much, and no plan."""

    log_format: str
    rules: Rules
    gpus: int = 1
    today: date = date.min  # for a suite's expectations


def judge_recipe(
    criteria: Criteria, recipe: Recipe, launches: Sequence[Launch]
) -> list[VariantResult]:
    """Return the result of each variant that the recipe scores."""
    oddities = (*warn_of_mishaps(launches), *warn_of_missing_fields(launches))
    launches = in_one_unit(launches)
    baseline, candidate = (valid_launches(launches, side) for side in Side)
    results = [
        _judge_variant(criteria, recipe, variant, baseline, candidate)
        for variant in _scored_variants(criteria, recipe, baseline + candidate)
    ]
    if blamed := blame(launches):
        return [with_cause(result, *blamed) for result in results]
    results = [weigh_mishaps(r, baseline, candidate, criteria.rules.failing_pairs) for r in results]
    warnings = (*_warn_of_flakes(launches), *dict.fromkeys(oddities))
    return [replace(r, warnings=(*warnings, *r.warnings)) for r in results]


def with_cause(result: VariantResult, verdict: Verdict, cause: Cause) -> VariantResult:
    """Return the result with a verdict that a cause decides, not the statistics."""
    summary = sentence(cause.message)
    return replace(result, verdict=verdict, cause=cause, summary=summary, more_pairs=None)


def _is_open(results: Sequence[VariantResult]) -> bool:
    return any(result.verdict == Verdict.INCONCLUSIVE for result in results)


def _scored_variants(criteria: Criteria, recipe: Recipe, valid: Sequence[Launch]) -> list[Variant]:
    """Return the recipe's variants or, if it names no point, one for each point of its log."""
    first = recipe.variants[0]
    if first.point or has_steps(criteria.log_format) or not valid:
        return list(recipe.variants)
    return each_point(first, valid[0].points) or [first]


def _judge_variant(
    criteria: Criteria,
    recipe: Recipe,
    variant: Variant,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
) -> VariantResult:
    """Compare the sides' valid launches: their tests, or their speed and then their loss."""
    rules = criteria.rules
    result = VariantResult(variant.name, Verdict.INCONCLUSIVE, summary="No pair was measured.")
    if criteria.log_format == "junit":
        if not baseline or not candidate:
            return result
        return judge_suite(
            variant.name,
            baseline,
            candidate,
            rules.expectations,
            criteria.today,
            rules.failing_pairs,
        )
    result = replace(
        result,
        tolerance=variant.tolerance,
        baseline=score_side(baseline, recipe, variant, criteria.log_format, criteria.gpus),
        candidate=score_side(candidate, recipe, variant, criteria.log_format, criteria.gpus),
    )
    if not baseline or not candidate:
        return result
    noise = rules.noise.get(variant.name, rules.default_noise)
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
        warnings=_warn_of_sick_cluster(variant, result.baseline),
    )
    return _check_loss(result, baseline, candidate, rules.loss_tolerance)


def _samples(variant: Variant, launches: Sequence[Launch]) -> list[Sample]:
    if variant.point:
        return [point_sample(launch.points, variant.point) for launch in launches]
    return [step_sample(launch.steps) for launch in launches]


def _warn_of_sick_cluster(variant: Variant, baseline: Score) -> tuple[str, ...]:
    measured, published = baseline.get("tokens_per_s_per_gpu"), variant.reference
    if not measured or not published or measured >= _SICK_BELOW * published:
        return ()
    return (
        f"the baseline's {measured:.1f} tok/s/GPU is {1 - measured / published:.0%} below the "
        f"published reference of {published:g}; a sick cluster hides regressions",
    )


def _check_loss(
    result: VariantResult,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
    tolerance: float | None,
) -> VariantResult:
    """Warn where the training loss departs; beyond `tolerance` in two pairs it is a regression."""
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

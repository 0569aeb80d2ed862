"""From judged launches to each variant's verdict.

`verdict/launch_check.py` has already decided whether each launch counts, or has failed. Failures
come first: `verdict/blame.py` says when they settle a verdict. Otherwise the launches that count go
to `verdict/statistics.py`. `inconclusive` means that another pair is needed. The verdict depends on
the run's records alone, so the loop, the submit host and `gate rescore` all come to the same one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.plan import Plan, Recipe, Rules, Variant
from gate.core.records import Allocation, Cause, Launch, Score, VariantResult
from gate.core.rundir import RunFolder
from gate.verdict.blame import (
    attribute,
    blame,
    count_pairs,
    met_hardware_fault,
    pairs_owed,
    valid_launches,
    warn_of_flakes,
)
from gate.verdict.launch_check import failed_proof, has_steps
from gate.verdict.loss import check_loss
from gate.verdict.memory import warn_of_memory
from gate.verdict.metrics import each_point, plural, point_sample, score_side, sentence, step_sample
from gate.verdict.mishaps import warn_of_mishaps, weigh_mishaps
from gate.verdict.own_figures import warn_of_unscored
from gate.verdict.samples import Sample
from gate.verdict.shared_baseline import select_launches
from gate.verdict.shortfalls import hold_against_baseline
from gate.verdict.small_messages import pool_small_messages
from gate.verdict.statistics import judge, model_of
from gate.verdict.suites import judge_suite
from gate.verdict.units import in_one_unit, warn_of_missing_fields, warn_of_other_work
from gate.verdict.warnings import needs_warm_launch

# A launch is recorded as stopped by this until its job step runs on every node. Stored runs have
# these very words.
UNSTARTED = Cause(CauseKind.CLUSTER, "Slurm did not start the step")
# Of the published figure. Healthy sets of nodes differ by a few percent; this is far below.
_SICK_BELOW = 0.9
_SAME_BUILD = "both sides are the same build, so the cause is the cluster or the workload itself"


@dataclass
class RunState:
    """A run's records so far, and what they say of each candidate (a build's index in the plan)."""

    plan: Plan
    allocations: list[Allocation]  # one for each attempt
    launches: list[Launch]

    def launches_of(self, candidate: int, recipe: Recipe) -> list[Launch]:
        """Return those of the last attempt that has any: launches pair only on the same nodes."""
        alike = [x for x in self.launches if x.recipe == recipe.name]
        own = [x for x in alike if x.candidate == candidate] or alike
        return self.select([x for x in alike if x.attempt == own[-1].attempt], candidate)

    def select(self, launches: Sequence[Launch], candidate: int) -> list[Launch]:
        """Return those that bear on a candidate, of one recipe's launches in one attempt."""
        if self.plan.sweep:
            return select_launches(launches, candidate)
        return hold_against_baseline([x for x in launches if x.candidate == candidate])

    def results_of(self, candidate: int, recipe: Recipe) -> list[VariantResult]:
        """Judge each variant of one recipe from the launches so far."""
        results = self._measure(candidate, recipe)
        for launch in self.launches_of(candidate, recipe):
            if launch.counts and (missing := failed_proof(launch)):
                cause = attribute(f"the {launch.side}", missing)
                return [_withhold(result, cause) for result in results]
        return results

    def results(self, candidate: int) -> list[VariantResult]:
        return [r for recipe in self.plan.recipes for r in self.results_of(candidate, recipe)]

    def wants_more(self, candidate: int, recipe: Recipe) -> bool:
        """Tell whether a question is still open, and the rules allow another pair."""
        launches = self.launches_of(candidate, recipe)
        # In a sweep, the last launch that the rules allow may still need the baseline after it.
        is_open_ended = self.plan.sweep and launches and launches[-1].side == Side.CANDIDATE
        if count_pairs(launches[:-1] if is_open_ended else launches) >= self.plan.rules.max_pairs:
            return False
        verdicts = [result.verdict for result in self._measure(candidate, recipe)]
        if self._abandonment(candidate) or not all(verdict.is_green for verdict in verdicts):
            return Verdict.INCONCLUSIVE in verdicts
        return not self.plan.bisect and needs_warm_launch(self.plan, launches)

    def is_same_build(self, candidate: int) -> bool:
        """Tell whether the candidate is the baseline itself: an A/A."""
        baseline, other = self.plan.builds[0], self.plan.builds[candidate]
        if baseline.identity == other.identity:
            return True
        # Two names can still mean one image, and a library can be the image's own.
        loaded = [a.loaded for a in self.allocations if str(candidate) in a.loaded]
        alike = bool(loaded) and loaded[-1].get("0") == loaded[-1][str(candidate)]
        return alike and None in (baseline.library, other.library) and baseline.env == other.env

    def _measure(self, candidate: int, recipe: Recipe) -> list[VariantResult]:
        """Return what the launches say, whether or not their proofs were found."""
        plan, launches = self.plan, self.launches_of(candidate, recipe)
        today = date.fromtimestamp(plan.created)
        held_in = (a for a in self.allocations for x in launches[:1] if a.attempt == x.attempt)
        ending = next((allocation.cause for allocation in held_in), None)
        criteria = Criteria(
            plan.launcher.log_format,
            plan.rules,
            plan.gpus,
            today,
            paired=True,
            out_of_time=ending is not None and ending.kind == CauseKind.TIME_LIMIT,
            same_build=self.is_same_build(candidate),
            sharing=len(plan.builds) - 1 if plan.sweep else 0,
        )
        results = judge_recipe(criteria, recipe, launches, self._find_places(launches))
        settled = self._abandonment(candidate)
        if criteria.same_build:
            results = [_blame_the_cluster(result) for result in results]
        else:
            settled = settled or self._blame_for_nodes(candidate)
        return [
            with_cause(r, *settled) if settled and r.verdict == Verdict.INCONCLUSIVE else r
            for r in results
        ]

    def _find_places(self, own: Sequence[Launch]) -> list[int]:
        """Count, for each launch, those of its recipe before it: other candidates' too."""
        where = {(launch.attempt, launch.recipe) for launch in own}
        numbers = [x.number for x in self.launches if (x.attempt, x.recipe) in where]
        return [numbers.index(launch.number) for launch in own]

    def _abandonment(self, candidate: int) -> tuple[Verdict, Cause] | None:
        """Return an error if the loop gave this candidate up."""
        causes = (allocation.abandoned.get(str(candidate)) for allocation in self.allocations)
        return next(((Verdict.ERROR, cause) for cause in causes if cause), None)

    def _blame_for_nodes(self, candidate: int) -> tuple[Verdict, Cause] | None:
        """Return a regression if nodes broke under it in two allocations, and the baseline ran."""
        attempts = [a for a in self.allocations if self._broke_under(a, candidate)]
        launches = [x for x in self.launches if x.attempt in {a.attempt for a in attempts}]
        broken = [allocation.cause for allocation in attempts if allocation.cause]
        if len(broken) < 2 or not valid_launches(launches, Side.BASELINE):
            return None
        nodes = ", then ".join(str(cause.node) for cause in broken)
        message = f"in two allocations a node broke after the candidate's launch: {nodes}"
        last = broken[-1]
        return Verdict.REGRESSION, replace(last, message=message, lines=(last.message,))

    def _broke_under(self, allocation: Allocation, candidate: int) -> bool:
        """Tell whether a node failed in this candidate's launch."""
        if not allocation.cause or allocation.cause.kind != CauseKind.NODE_FAILURE:
            return False
        own = [launch for launch in self.launches if launch.attempt == allocation.attempt]
        if not own or own[-1].stopped == UNSTARTED or met_hardware_fault(own[-1]):
            return False
        last = own[-1]
        return (last.side, last.candidate) == (Side.CANDIDATE, candidate) and not last.counts


def load_run_state(folder: RunFolder) -> RunState:
    return RunState(folder.plan(), folder.allocations(), folder.launches())


def _withhold(result: VariantResult, cause: Cause) -> VariantResult:
    """Turn what was measured into an error, since a proof was not found."""
    if result.verdict == Verdict.ERROR:
        return result
    advice = "the verdict is withheld until the proof is waived and the run rescored"
    return with_cause(result, Verdict.ERROR, replace(cause, message=f"{cause.message}; {advice}"))


def _blame_the_cluster(result: VariantResult) -> VariantResult:
    """Give an A/A that fails or differs a verdict that blames no build."""
    if cause := result.cause:
        if cause.kind.fault not in (Fault.BUILD, Fault.RESULTS):
            return result
        cause = replace(cause, message=f"{cause.message}; {_SAME_BUILD}")
        return with_cause(result, Verdict.ERROR, cause)
    if result.verdict == Verdict.PASS or not (result.ratio or result.tests):
        return result
    if result.verdict == Verdict.INCONCLUSIVE:
        return replace(result, summary=f"{result.summary} {sentence(_SAME_BUILD)}")
    size = f"by {abs(result.ratio - 1):.1%} through noise" if result.ratio else "in their tests"
    summary = sentence(f"the sides differ {size}: {_SAME_BUILD}")
    return replace(result, verdict=Verdict.INCONCLUSIVE, summary=summary, more_pairs=1)


@dataclass(frozen=True)
class Criteria:
    """The part of a plan that judging needs. `gate compare` has this much, and no plan."""

    log_format: str
    rules: Rules
    gpus: int = 1
    today: date = date.min  # for a suite's expectations
    # Leave out a candidate's launch until its baseline has followed: a node may be failing.
    paired: bool = False
    out_of_time: bool = False  # the job's time limit allowed no further launch
    same_build: bool = False
    sharing: int = 0  # in a sweep: the candidates that share the baseline's launches


def judge_recipe(
    criteria: Criteria, recipe: Recipe, launches: Sequence[Launch], places: Sequence[int] = ()
) -> list[VariantResult]:
    """Return the result of each variant that the recipe scores.

    The launches are in the order in which they ran. Where others ran between them on the same
    nodes, `places` says how many came before each.
    """
    checks = (warn_of_mishaps, warn_of_missing_fields, warn_of_other_work, warn_of_unscored)
    oddities = dict.fromkeys(warning for check in checks for warning in check(launches))
    launches = in_one_unit(launches)
    baseline, candidate = (valid_launches(launches, side) for side in Side)
    sides = _Sides(baseline, candidate[: len(baseline)] if criteria.paired else candidate, ())
    scored = set(map(id, (*sides.baseline, *sides.candidate)))
    placed = zip(places or range(len(launches)), launches)
    by_place = {place: launch.side for place, launch in placed if id(launch) in scored}
    sides = sides._replace(order=tuple(map(by_place.get, range(max(by_place, default=-1) + 1))))
    variants = _scored_variants(criteria, recipe, [*sides.baseline, *sides.candidate])
    results = [
        replace(_judge_variant(criteria, recipe, variant, sides, len(variants)), first=sides.first)
        for variant in variants
    ]
    if not recipe.variants[0].point:  # a size that a workload names is judged alone
        noise = criteria.rules.default_noise
        results = pool_small_messages(results, sides.order, noise, criteria.same_build)
    if blamed := blame(launches, criteria.rules, criteria.out_of_time):
        return [with_cause(result, *blamed) for result in results]
    for_red = criteria.rules.failing_pairs
    results = [weigh_mishaps(r, sides.baseline, sides.candidate, for_red) for r in results]
    flakes = tuple(warn_of_flakes(launches))
    if owed := pairs_owed(launches, criteria.rules):
        results = [_ask_for_pairs(result, flakes[-1], owed) for result in results]
    return [replace(r, warnings=(*flakes, *oddities, *r.warnings)) for r in results]


class _Sides(NamedTuple):
    """The launches that are scored."""

    baseline: Sequence[Launch]
    candidate: Sequence[Launch]
    order: tuple[Side | None, ...]  # of all launches, with None for those not scored

    @property
    def first(self) -> Side:
        return next(filter(None, self.order), Side.BASELINE)


def with_cause(result: VariantResult, verdict: Verdict, cause: Cause) -> VariantResult:
    """Return the result with a verdict that a cause decides, not the statistics."""
    summary = sentence(cause.message)
    return replace(result, verdict=verdict, cause=cause, summary=summary, more_pairs=None)


def _ask_for_pairs(result: VariantResult, doubt: str, pairs: int) -> VariantResult:
    """Hold a green verdict back until so many more pairs have run."""
    if not result.verdict.is_green:
        return result
    summary = sentence(f"{doubt}; {plural(pairs, 'more pair')} should settle it")
    return replace(result, verdict=Verdict.INCONCLUSIVE, summary=summary, more_pairs=pairs)


def _scored_variants(criteria: Criteria, recipe: Recipe, valid: Sequence[Launch]) -> list[Variant]:
    """Return the recipe's variants or, if it names no point, one for each point of its log."""
    first = recipe.variants[0]
    if first.point or has_steps(criteria.log_format) or not valid:
        return list(recipe.variants)
    return each_point(first, valid[0].points) or [first]


def _judge_variant(
    criteria: Criteria, recipe: Recipe, variant: Variant, sides: _Sides, questions: int
) -> VariantResult:
    """Compare the sides' valid launches: their tests, or their speed and then their loss."""
    rules, (baseline, candidate, order) = criteria.rules, sides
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
    model = model_of(rules.history.get(variant.name, ()))
    old, new = _samples(variant, baseline), _samples(variant, candidate)
    questions, shared = questions * max(1, criteria.sharing), bool(criteria.sharing)
    words = criteria.same_build, result.candidate.unit
    comparison = judge(old, new, variant.tolerance, noise, order, model, questions, shared, *words)
    result = replace(
        result,
        verdict=Verdict(comparison.verdict),
        ratio=comparison.ratio,
        interval=comparison.interval,
        summary=comparison.sentence,
        more_pairs=comparison.more_pairs,
        warnings=(
            *comparison.discounted,
            *_warn_of_sick_cluster(variant, result.baseline),
            *warn_of_memory(baseline, candidate),
        ),
    )
    loss = check_loss(baseline, candidate, rules.loss_tolerance)
    if loss.cause:
        return with_cause(result, Verdict.REGRESSION, loss.cause)
    if not loss.warning:
        return result
    result = replace(result, warnings=(*result.warnings, loss.warning))
    return _ask_for_pairs(result, loss.warning, loss.more_pairs) if loss.more_pairs else result


def _samples(variant: Variant, launches: Sequence[Launch]) -> tuple[Sample, ...]:
    if variant.point:
        return tuple(point_sample(launch.points, variant.point) for launch in launches)
    return tuple(step_sample(launch.steps) for launch in launches)


def _warn_of_sick_cluster(variant: Variant, baseline: Score) -> tuple[str, ...]:
    measured, published = baseline.get("tokens_per_s_per_gpu"), variant.reference
    if not measured or not published or measured >= _SICK_BELOW * published:
        return ()
    return (
        f"the baseline's {measured:.1f} tok/s/GPU is {1 - measured / published:.0%} below the "
        f"published reference of {published:g}; a sick cluster hides regressions",
    )

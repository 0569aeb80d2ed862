"""Completes a run's result with what its collectors find between the two sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gate.core.enums import Side, Verdict
from gate.core.errors import internal_error
from gate.core.plan import Recipe
from gate.core.records import Launch, Result
from gate.core.rundir import RunFolder
from gate.diagnosis import COLLECTORS
from gate.diagnosis.base import Collector, Evidence, Sides
from gate.diagnosis.ranking import join_recipes, merge_diagnoses
from gate.diagnosis.traced import explain_missing_traces
from gate.verdict.metrics import sentence
from gate.verdict.result import conclude, shown_candidate
from gate.verdict.variants import RunState


def explain_run(folder: RunFolder, state: RunState) -> Result:
    """Return the run's result with its explanation. Every result.json is made here."""
    result, candidate = conclude(state), shown_candidate(state)
    by_recipe, warnings = {}, list(result.warnings)
    for recipe in _worst_first(state, candidate):
        found = []
        for collector in COLLECTORS:
            try:
                found.append(
                    collector.compare(_gather(collector, folder, state, candidate, recipe))
                )
            except Exception as error:  # noqa: BLE001  # odd evidence must not cost the verdict
                warnings.append(f"the evidence `{collector.name}` cannot be compared: {error!r}")
        by_recipe[recipe.name] = merge_diagnoses(found)
    whole = join_recipes(by_recipe, named=len(state.plan.recipes) > 1)
    untraced = () if folder.traced_launches() else explain_missing_traces(state, result.variants)
    sides = {Side.BASELINE: whole.baseline, Side.CANDIDATE: whole.candidate}
    return replace(
        result,
        warnings=tuple(dict.fromkeys(warnings)),
        explanation=whole.explanation,
        diagnosis={str(side): figures for side, figures in sides.items() if figures},
        diagnosis_notes=(*whole.notes, *untraced),
    )


def explain_or_fail(folder: RunFolder, state: RunState) -> Result:
    """Return the run's result or, if working it out raises, an `error` that says so."""
    try:
        return explain_run(folder, state)
    except Exception as error:  # noqa: BLE001  # a run must end; `gate rescore` can try again
        plan, cause = state.plan, internal_error(error).cause
        job_id, nodes = next(((a.job_id, a.nodes) for a in state.allocations[-1:]), (None, ()))
        failed = Result(plan.run, plan.workload, plan.cluster, job_id, nodes, Verdict.ERROR, cause)
        summary = sentence(cause.message)
        return replace(failed, summary=summary, created=plan.created, schedule=plan.schedule)


def _worst_first(state: RunState, candidate: int) -> list[Recipe]:
    """Return the recipes that were launched: the red ones first, and of those the slowest."""

    def rank(recipe: Recipe) -> tuple[bool, bool, float]:
        return min(
            (each.verdict != Verdict.REGRESSION, each.verdict.is_green, each.ratio or 0)
            for each in state.results_of(candidate, recipe)
        )

    launched = [recipe for recipe in state.plan.recipes if state.launches_of(candidate, recipe)]
    return sorted(launched, key=rank) if len(launched) > 1 else launched


def _gather(
    collector: Collector, folder: RunFolder, state: RunState, candidate: int, recipe: Recipe
) -> Sides:
    """Find a collector's evidence of one recipe's launches."""
    measured = state.launches_of(candidate, recipe)
    launches: Sequence[Launch] = measured
    if collector.traced:
        wanted = (candidate, recipe.name)
        launches = [x for x in folder.traced_launches() if (x.candidate, x.recipe) == wanted]
    allocations = {allocation.attempt: allocation for allocation in state.allocations}
    evidence: dict[Side, list[Evidence]] = {side: [] for side in Side}
    for launch in launches:
        if launch.ended is not None and (allocation := allocations.get(launch.attempt)):
            logs = {node: folder.log(launch, node) for node in allocation.nodes}
            found = Evidence(
                folder.evidence_by_node(launch, collector.name),
                {node: log for node, log in logs.items() if log.exists()},
                launch,
                allocation.loaded.get(str(launch.build)),
                folder.launch(launch),
                allocation.nodes,
            )
            evidence[launch.side].append(found)
    return Sides(
        evidence[Side.BASELINE],
        evidence[Side.CANDIDATE],
        state.plan,
        state.is_same_build(candidate),
        [launch for launch in measured if launch.counts],
    )

"""Decides which recipe of a run is traced, and says why a slowdown has no traces."""

from __future__ import annotations

from gate.core.plan import Recipe
from gate.core.records import VariantResult
from gate.verdict.onset import SLOWDOWN, symptom_of
from gate.verdict.variants import RunState


def recipe_to_trace(state: RunState) -> Recipe | None:
    """Return the recipe with the worst new slowdown: a healthy night takes no further launch."""
    plan = state.plan
    if plan.profiling is None or plan.is_search:
        return None
    ratios = [
        (result.ratio, at)
        for at, recipe in enumerate(plan.recipes)
        for result in state.results_of(1, recipe)
        if result.ratio
        and (plan.profiling.always or (_is_slowdown(result) and result.name not in plan.slow_since))
    ]
    return plan.recipes[min(ratios)[1]] if ratios else None


def explain_missing_traces(state: RunState, variants: tuple[VariantResult, ...]) -> tuple[str, ...]:
    """Return a note on a run that has no traced launch, if a reader would expect one."""
    plan = state.plan
    slow = [result.name for result in variants if _is_slowdown(result)]
    if plan.is_search or not (slow or (plan.profiling and plan.profiling.always)):
        return ()
    if plan.profiling is None:
        return ("Nothing was traced: the workload has `explain: false`, or no known profiler.",)
    if recipe_to_trace(state):
        is_coming = any(allocation.tracing for allocation in state.allocations)
        return () if is_coming else ("Nothing was traced: the job had no time left.",)
    if not slow:
        return ("Nothing was traced: no pair was measured.",)
    first = plan.slow_since[slow[0]]
    return (f"Nothing was traced, since the slowdown is not new: see `gate explain {first}`.",)


def _is_slowdown(result: VariantResult) -> bool:
    return symptom_of(result) == SLOWDOWN and result.ratio is not None

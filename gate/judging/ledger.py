"""A run's records so far, and what they say of each candidate."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

from gate.judging.blame import UNSTARTED, counted
from gate.judging.variants import Criteria, is_open, judge_recipe, pairs, with_cause
from gate.model.folder import RunFolder
from gate.model.launch import BASELINE, CANDIDATE, Allocation, Cause, Launch
from gate.model.plan import Plan, Recipe
from gate.model.result import VariantResult


@dataclass
class Ledger:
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
        capped = pairs(self.launches_of(candidate, recipe)) >= self.plan.rules.max_pairs
        return not capped and is_open(self.results_of(candidate, recipe))

    def _abandoned(self, candidate: int) -> tuple[str, Cause] | None:
        causes = (allocation.abandoned.get(str(candidate)) for allocation in self.allocations)
        return next((("error", cause) for cause in causes if cause), None)

    def _breaks_nodes(self, candidate: int) -> tuple[str, Cause] | None:
        broken = [a.cause for a in self.allocations if a.cause and self._broke_under(a, candidate)]
        if len(broken) < 2:
            return None
        nodes = ", then ".join(str(cause.node) for cause in broken)
        message = f"in two allocations a node broke after the candidate's launch: {nodes}"
        return "regression", Cause("node_failure", message, broken[-1].node, (broken[-1].message,))

    def _broke_under(self, allocation: Allocation, candidate: int) -> bool:
        if not allocation.cause or allocation.cause.kind != "node_failure":
            return False
        own = [launch for launch in self.launches if launch.attempt == allocation.attempt]
        if not counted(own, BASELINE) or own[-1].stopped == UNSTARTED:
            return False
        return (own[-1].side, own[-1].candidate) == (CANDIDATE, candidate) and not own[-1].counts


def _paired(launches: list[Launch]) -> list[Launch]:
    """Until its baseline has followed, a slow launch may be that of a node about to fail."""
    unpaired = counted(launches, CANDIDATE)[len(counted(launches, BASELINE)) :]
    return [launch for launch in launches if launch not in unpaired]


def read_ledger(folder: RunFolder) -> Ledger:
    return Ledger(folder.plan(), folder.allocations(), folder.launches())

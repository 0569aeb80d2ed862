"""Which launch comes next, until every variant is settled or the time is up."""

from __future__ import annotations

import time

from gate.allocation.attempt import Attempt
from gate.judging.bisection import recipes_for, search
from gate.judging.blame import blame, counted, next_side
from gate.judging.variants import pairs
from gate.model.errors import GateError
from gate.model.launch import BASELINE, Cause
from gate.model.plan import Recipe


def measure(attempt: Attempt) -> None:
    attempt.preflight()
    attempt.stage(0)
    if not attempt.ledger.plan.bisect:
        _compare(attempt, 1)
        return
    while (build := search(attempt.ledger)[1]) is not None:
        _compare(attempt, build)


def _compare(attempt: Attempt, candidate: int) -> None:
    if not _prepared(attempt, candidate):
        return
    while recipes := _open_recipes(attempt, candidate):
        in_time = [recipe for recipe in recipes if _pair_fits(attempt, recipe)]
        if not in_time:
            raise GateError("time_limit", "the job's time limit leaves no room for another pair")
        # Every variant gets its first pair before any gets a second.
        recipe = min(in_time, key=lambda recipe: pairs(attempt.launches_of(candidate, recipe)))
        _measure_pair(attempt, candidate, recipe)


def _prepared(attempt: Attempt, candidate: int) -> bool:
    try:
        attempt.stage(candidate)
    except GateError as error:
        if error.kind not in ("image", "library"):
            raise
        cause = Cause(error.kind, f"the candidate cannot be prepared: {error}", error.node)
        attempt.abandon(candidate, cause)
        return False
    return True


def _open_recipes(attempt: Attempt, candidate: int) -> list[Recipe]:
    ledger = attempt.ledger
    recipes = recipes_for(ledger, candidate) if ledger.plan.bisect else ledger.plan.recipes
    return [recipe for recipe in recipes if ledger.wants_more(candidate, recipe)]


def _pair_fits(attempt: Attempt, recipe: Recipe) -> bool:
    """By the last launch that counted, since the first one also warmed the caches."""
    alike = [x for x in attempt.launches if x.recipe == recipe.name and x.counts]
    seconds = (alike[-1].ended or 0) - alike[-1].started if alike else recipe.seconds or 0
    return time.time() + 2 * seconds < attempt.nodes.stop_by


def _measure_pair(attempt: Attempt, candidate: int, recipe: Recipe) -> None:
    wanted = pairs(attempt.launches_of(candidate, recipe)) + 1
    while pairs(launches := attempt.launches_of(candidate, recipe)) < wanted:
        blamed = blame(launches)
        if blamed:
            _give_up_if_hopeless(attempt, candidate, recipe, *blamed)
            return
        attempt.launch(recipe, next_side(launches), candidate)


def _give_up_if_hopeless(
    attempt: Attempt, candidate: int, recipe: Recipe, verdict: str, cause: Cause
) -> None:
    launches = attempt.launches_of(candidate, recipe)
    if attempt.ledger.plan.bisect and verdict == "error" and not counted(launches, BASELINE):
        raise GateError(cause.kind, cause.message, cause.node)
    hung = [x for x in launches if x.failure and x.failure.kind == "hang"]
    if sum(not x.steps and not x.points for x in hung) > 1:
        # Each further variant would sit through the same wait twice.
        skipped = Cause("skipped", f"skipped, since {recipe.name} hung twice at start-up")
        attempt.abandon(candidate, skipped)

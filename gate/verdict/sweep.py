"""The order of a sweep's launches: rounds of the open candidates, between the baseline's.

A candidate is open while its verdict needs another launch, or while it may yet come first: see
`verdict/ranking.py`. One that fails is tried as in a run (`verdict/blame.py`), but shares the
baseline's launches that this takes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from gate.core.enums import Side
from gate.core.plan import Recipe
from gate.core.records import Launch
from gate.verdict.blame import awaits_baseline, blame, count_pairs, next_side, valid_launches
from gate.verdict.ranking import Contender, choose_for_playoff, enter
from gate.verdict.shared_baseline import SHARED, last_baselines, select_launches
from gate.verdict.variants import RunState

MOST_IN_A_ROW = 6  # candidates between two launches of the baseline
_USUAL_ROUNDS = 3  # in which most candidates are settled


def choose_next(state: RunState, recipe: Recipe, room: float = math.inf) -> int | None:
    """Return the build to launch next, or None where the recipe is done or the time is up.

    `room` is the number of launches that the job has time for.
    """
    attempt = state.allocations[-1].attempt
    launches = [x for x in state.launches if (x.attempt, x.recipe) == (attempt, recipe.name)]
    baselines = last_baselines(launches)
    if room < (1 if launches else 3) or blame(baselines, state.plan.rules):
        return None
    this_round = list(takewhile(lambda x: x.side == Side.CANDIDATE, reversed(launches)))
    tried = Counter(x.candidate for x in launches if x.side == Side.CANDIDATE)
    wanted = open_candidates(state, recipe)
    if all(build in tried for build in wanted):
        # Launches on other nodes cannot add to those of an earlier attempt.
        wanted |= _playoff(state, recipe) & tried.keys()
    if not (wanted or valid_launches(this_round, Side.CANDIDATE)):
        return None
    if not (baselines and baselines[-1].counts):
        return SHARED
    if this_round and room >= 2 and _goes_again(launches, wanted):
        return this_round[0].candidate
    if not this_round and any(awaits_baseline(select_launches(launches, b)) for b in wanted):
        return SHARED
    launched = {launch.candidate for launch in this_round}
    ready = _admit(wanted, tried, room) - launched
    if ready and room >= 2 and len(launched) < MOST_IN_A_ROW:
        # Every other round runs backwards, so that drift favours nobody.
        return min(ready, key=lambda build: (tried[build], -build if tried[build] % 2 else build))
    return SHARED if this_round else None


def open_candidates(state: RunState, recipe: Recipe) -> set[int]:
    """Return the builds whose verdict needs another launch, and may have one."""
    return {build for build in range(1, len(state.plan.builds)) if state.wants_more(build, recipe)}


def find_contenders(state: RunState, recipe: Recipe) -> dict[str, list[Contender]]:
    """Return, by variant, the candidates that have a speed."""
    found: dict[str, list[Contender]] = {}
    for build in range(1, len(state.plan.builds)):
        valid = valid_launches(state.launches_of(build, recipe), Side.BASELINE)
        baselines = frozenset((launch.attempt, launch.number) for launch in valid)
        for result in state.results_of(build, recipe):
            if contender := enter(build, result, baselines):
                found.setdefault(result.name, []).append(contender)
    return found


def _playoff(state: RunState, recipe: Recipe) -> set[int]:
    """Return the builds that may yet come first in some variant, and may have another launch."""
    tolerances = {variant.name: variant.tolerance for variant in recipe.variants}
    builds: set[int] = set()
    for name, contenders in find_contenders(state, recipe).items():
        builds |= choose_for_playoff(contenders, tolerances.get(name, recipe.variants[0].tolerance))
    most = state.plan.rules.max_pairs
    return {build for build in builds if count_pairs(state.launches_of(build, recipe)) < most}


def _goes_again(launches: Sequence[Launch], wanted: set[int]) -> bool:
    """Tell whether the last launch failed, and its build is to be tried again at once."""
    build = launches[-1].candidate
    seen = select_launches(launches, build)
    failed = any(x.number == launches[-1].number and not x.counts for x in seen)
    return build in wanted and failed and next_side(seen, Side.BASELINE) == Side.CANDIDATE


def _admit(wanted: set[int], tried: Counter[int], room: float) -> set[int]:
    """Return the builds under way, and as many new ones as the job has time to settle.

    What a job leaves open starts over in the next, so a short one must not spread itself thin.
    """
    admitted = wanted & tried.keys()
    for build in sorted(wanted - admitted):
        needed = sum(max(1, _USUAL_ROUNDS - tried[each]) for each in (*admitted, build))
        if admitted and needed + _USUAL_ROUNDS > room:
            break
        admitted.add(build)
    return admitted

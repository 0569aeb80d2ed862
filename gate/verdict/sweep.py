"""The order of a sweep's launches: rounds of the open candidates, between the baseline's.

A candidate is open while its verdict needs another launch, or while it may yet come first: see
`verdict/ranking.py`. One that fails is tried as in a run (`verdict/blame.py`), but shares the
baseline's launches that this takes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gate.core.enums import Side
from gate.core.plan import Recipe
from gate.core.records import Launch
from gate.verdict.blame import awaits_baseline, blame, count_pairs, next_side, valid_launches
from gate.verdict.ranking import Contender, choose_for_playoff, enter
from gate.verdict.shared_baseline import SHARED, select_launches
from gate.verdict.variants import RunState

MOST_IN_A_ROW = 6  # candidates between two launches of the baseline
_USUAL_ROUNDS = 3  # in which most candidates are settled


def order_launches(
    state: RunState, recipe: Recipe, count_room: Callable[[], float] = lambda: math.inf
) -> Iterator[int]:
    """Yield the builds to launch, until the recipe is done, the time is up or the baseline fails.

    The caller adds each launch to `state`. `count_room` says for how many more the job has time.
    """
    while wanted := _find_wanted(state, recipe):
        launches = _launches_here(state, recipe)
        if blame(select_launches(launches, SHARED), state.plan.rules):
            return
        if _needs_baseline(launches, wanted):
            if count_room() < (1 if launches else 3):
                return
            yield SHARED
            continue
        if count_room() < 2:
            return
        for build in _choose_round(wanted, _count_launches(launches), count_room()):
            if count_room() >= 2:  # for the baseline too
                yield build
            while count_room() >= 2 and _goes_again(state, recipe, build):
                yield build


def _launches_here(state: RunState, recipe: Recipe) -> list[Launch]:
    """Return the recipe's launches in the latest attempt."""
    attempt = state.allocations[-1].attempt
    return [x for x in state.launches if (x.attempt, x.recipe) == (attempt, recipe.name)]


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


def _find_wanted(state: RunState, recipe: Recipe) -> set[int]:
    """Return the builds that are to launch again in this attempt."""
    wanted, tried = open_candidates(state, recipe), _count_launches(_launches_here(state, recipe))
    # Those that failed in earlier jobs wait, or one that breaks nodes would cost each job's round.
    attempt = state.allocations[-1].attempt
    failed = {(x.candidate, x.attempt) for x in state.launches if not x.counts}
    troubles = Counter(build for build, number in failed if number < attempt)
    fewest = min((troubles[build] for build in wanted), default=0)
    wanted = {build for build in wanted if troubles[build] == fewest}
    if wanted <= tried.keys():
        # Launches on other nodes cannot add to those of an earlier attempt.
        wanted |= _playoff(state, recipe) & tried.keys()
    return wanted


def _count_launches(launches: Sequence[Launch]) -> Counter[int]:
    return Counter(launch.candidate for launch in launches if launch.side == Side.CANDIDATE)


def _playoff(state: RunState, recipe: Recipe) -> set[int]:
    """Return the builds that may yet come first in some variant, and may have another launch."""
    tolerances = {variant.name: variant.tolerance for variant in recipe.variants}
    builds: set[int] = set()
    for name, contenders in find_contenders(state, recipe).items():
        builds |= choose_for_playoff(contenders, tolerances.get(name, recipe.variants[0].tolerance))
    most = state.plan.rules.max_pairs
    return {build for build in builds if count_pairs(state.launches_of(build, recipe)) < most}


def _needs_baseline(launches: Sequence[Launch], wanted: set[int]) -> bool:
    """Tell whether a round has just ended, the baseline failed, or a candidate's failures ask."""
    if not launches or launches[-1].side == Side.CANDIDATE:
        return True
    if not select_launches(launches, SHARED)[-1].counts:
        return True
    views = (select_launches(launches, build) for build in wanted)
    return any(awaits_baseline(seen) and seen[-1].number == launches[-1].number for seen in views)


def _goes_again(state: RunState, recipe: Recipe, build: int) -> bool:
    """Tell whether the build has just failed, and is to be tried again at once."""
    launches = _launches_here(state, recipe)
    seen = select_launches(launches, build)
    has_failed = any(x.number == launches[-1].number and not x.counts for x in seen)
    if not has_failed or not state.wants_more(build, recipe):
        return False
    return next_side(seen, Side.BASELINE) == Side.CANDIDATE


def _choose_round(wanted: set[int], tried: Counter[int], room: float) -> list[int]:
    """Return the next round's builds: those with the fewest launches, an even share of all.

    What a job leaves open starts over in the next, so it begins no more than it has time to settle.
    """
    admitted = wanted & tried.keys()
    for build in sorted(wanted - admitted):
        needed = sum(max(1, _USUAL_ROUNDS - tried[each]) for each in (*admitted, build))
        if admitted and needed + _USUAL_ROUNDS > room:
            break
        admitted.add(build)
    # Every other round runs backwards, so that drift favours nobody.
    ordered = sorted(admitted, key=lambda each: (tried[each], -each if tried[each] % 2 else each))
    return ordered[: math.ceil(len(ordered) / math.ceil(len(ordered) / MOST_IN_A_ROW))]

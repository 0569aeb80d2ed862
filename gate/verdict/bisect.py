"""A bisect's search for the first bad build. Build 0 is the good one."""

from __future__ import annotations

from gate.core.plan import Recipe
from gate.core.records import Bisection, Probe, VariantResult
from gate.verdict.onset import FAILURE, symptom_of
from gate.verdict.variants import RunState


def recipes_for(state: RunState, build: int) -> list[Recipe]:
    """Return the recipes to run. Once a later build has regressed in one, only that one."""
    plan, seeks_failure = state.plan, _seeks_failure(state)
    for later in range(len(plan.builds) - 1, build - 1, -1):
        for recipe in plan.recipes:
            if any(_is_bad(each, seeks_failure) for each in state.results_of(later, recipe)):
                return [recipe]
    return list(plan.recipes)


def _seeks_failure(state: RunState) -> bool:
    """Tell whether the search is for a crash or a hang: that of a range's bad end."""
    last = len(state.plan.builds) - 1
    return state.plan.last_is_bad and FAILURE in map(symptom_of, state.results(last))


def _is_bad(result: VariantResult, seeks_failure: bool) -> bool:
    """Tell whether the build is bad. One that does not run says nothing about a slowdown."""
    symptom = symptom_of(result)
    return symptom is not None and (symptom == FAILURE) == seeks_failure


def _probe(state: RunState, build: int) -> Probe:
    """Return what is known of one build: good, bad, skipped or untested."""
    label = state.plan.builds[build].label
    recipes = recipes_for(state, build)
    results = [result for recipe in recipes for result in state.results_of(build, recipe)]
    seeks_failure = _seeks_failure(state)
    bad = [result for result in results if _is_bad(result, seeks_failure)]
    # A build that is only slow is free of a failure.
    unclear = [r for r in results if not (r.verdict.is_green or (seeks_failure and symptom_of(r)))]
    if not bad and any(state.wants_more(build, recipe) for recipe in recipes):
        return Probe(label, "untested")
    telling = (bad or unclear or results)[0]
    status = "bad" if bad else "skipped" if unclear else "good"
    return Probe(label, status, telling.ratio, telling.summary)


def search(state: RunState) -> tuple[Bisection, int | None]:
    """Return where the search stands, and the build to try next, if any."""
    builds = state.plan.builds
    probes = [Probe(builds[0].label, "good", summary="The others are held against it.")]
    probes += [_probe(state, build) for build in range(1, len(builds))]
    bad = next((at for at, found in enumerate(probes) if found.status == "bad"), len(probes))
    good = max(at for at, found in enumerate(probes[:bad]) if found.status == "good")
    untested = [at for at in range(good + 1, bad) if probes[at].status == "untested"]
    # Until a build is bad, the last one goes next: if it is good, there is nothing to find.
    target = bad if bad == len(probes) else (good + bad) / 2
    following = min(untested, key=lambda at: abs(at - target), default=None)
    suspects = tuple(found.build for found in probes[good + 1 : bad + 1])
    first_bad = probes[bad].build if bad == good + 1 < len(probes) else None
    return Bisection(tuple(probes), following is None, first_bad, suspects), following

"""The search for the first bad build. Build 0 is the good one that the others are held against."""

from __future__ import annotations

from gate.judging.ledger import Ledger
from gate.model.plan import Recipe
from gate.model.result import Bisection, Probe, VariantResult


def recipes_for(ledger: Ledger, build: int) -> list[Recipe]:
    """Once the last build has shown which variant regressed, the others need only that one."""
    plan = ledger.plan
    for later in range(len(plan.builds) - 1, build - 1, -1):
        for recipe in plan.recipes:
            if any(map(_is_bad, ledger.results_of(later, recipe))):
                return [recipe]
    return list(plan.recipes)


def _is_bad(result: VariantResult) -> bool:
    """A build that does not run says nothing about when the slowdown came in."""
    wrong_answers = ("test_failure", "loss_diverged")
    return result.verdict == "regression" and (
        not result.cause or result.cause.kind in wrong_answers
    )


def probe(ledger: Ledger, build: int) -> Probe:
    label = ledger.plan.builds[build].label
    recipes = recipes_for(ledger, build)
    results = [result for recipe in recipes for result in ledger.results_of(build, recipe)]
    bad = [result for result in results if _is_bad(result)]
    unclear = [result for result in results if result.verdict not in ("pass", "improved")]
    if not bad and any(ledger.wants_more(build, recipe) for recipe in recipes):
        return Probe(label, "untested")
    telling = (bad or unclear or results)[0]
    status = "bad" if bad else "skipped" if unclear else "good"
    return Probe(label, status, telling.ratio, telling.summary)


def search(ledger: Ledger) -> tuple[Bisection, int | None]:
    """Where it stands, and the build to try next."""
    builds = ledger.plan.builds
    probes = [Probe(builds[0].label, "good", summary="The others are held against it.")]
    probes += [probe(ledger, build) for build in range(1, len(builds))]
    bad = next((at for at, found in enumerate(probes) if found.status == "bad"), len(probes))
    good = max(at for at, found in enumerate(probes[:bad]) if found.status == "good")
    untested = [at for at in range(good + 1, bad) if probes[at].status == "untested"]
    # Until a build is bad, the last one goes next: if it is good, there is nothing to find.
    target = bad if bad == len(probes) else (good + bad) / 2
    following = min(untested, key=lambda at: abs(at - target), default=None)
    suspects = tuple(found.build for found in probes[good + 1 : bad + 1])
    first_bad = probes[bad].build if bad == good + 1 < len(probes) else None
    return Bisection(tuple(probes), following is None, first_bad, suspects), following

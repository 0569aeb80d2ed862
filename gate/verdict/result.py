"""A run's result. The loop, the finish step and `gate rescore` all work it out here."""

from __future__ import annotations

from dataclasses import replace

from gate.core.plan import Build, Recipe
from gate.core.records import (
    Allocation,
    Bisection,
    BuildSummary,
    Cause,
    Loaded,
    Probe,
    Result,
    VariantResult,
    overall,
)
from gate.verdict.metrics import sentence
from gate.verdict.variants import Ledger, with_cause

SAME_BUILD = "A/A: both sides have the same library, image and variables."


def conclude(ledger: Ledger) -> Result:
    plan = ledger.plan
    last = _deciding_allocation(ledger)
    candidate = _shown_candidate(ledger)
    variants = [_cut_short(result, last.cause) for result in ledger.results(candidate)]
    verdict = overall(variant.verdict for variant in variants)
    deciding = next(variant for variant in variants if variant.verdict == verdict)
    named = len(variants) > 1 and (deciding.cause is None or deciding.cause != last.cause)
    same_build = not plan.bisect and _same_build(ledger, last)
    result = Result(
        run=plan.run,
        workload=plan.workload,
        cluster=plan.cluster,
        job_id=last.job_id,
        nodes=last.nodes,
        verdict=verdict,
        cause=deciding.cause,
        variants=tuple(variants),
        summary=_summary(variants, deciding, named),
        created=plan.created,
        gpu=plan.gpu,
        fingerprint=plan.fingerprint,
        schedule=plan.schedule,
        scaled_down=plan.scaled_down,
        same_build=same_build,
        baseline=_described(plan.builds[0], _loaded(ledger, 0)),
        candidate=_described(plan.builds[candidate], _loaded(ledger, candidate)),
        attempts=len(ledger.allocations),
        node_hours=round(sum(map(_node_hours, ledger.allocations)), 4),
        notes=(*plan.notes, *[SAME_BUILD] * same_build),
        warnings=_warnings(ledger, last, variants),
        waivers=plan.rules.waivers,
    )
    return _bisected(result, ledger, last.cause) if plan.bisect else result


def _deciding_allocation(ledger: Ledger) -> Allocation:
    """The last, unless Slurm refused it: with a faulty node left out, too few may remain."""
    *earlier, last = ledger.allocations or [Allocation(0)]
    return earlier[-1] if earlier and last.cause and last.cause.kind == "rejected" else last


def _shown_candidate(ledger: Ledger) -> int:
    if not ledger.plan.bisect:
        return 1
    statuses = [probe.status for probe in search(ledger)[0].probes]
    return statuses.index("bad") if "bad" in statuses else len(statuses) - 1


def _cut_short(result: VariantResult, cause: Cause | None) -> VariantResult:
    """What was settled stands. What was measured when time ran out stays inconclusive."""
    if result.verdict != "inconclusive" or cause is None:
        return result
    if cause.kind == "time_limit" and result.more_pairs is not None:
        return result
    return with_cause(result, "error", cause)


def _summary(variants: list[VariantResult], deciding: VariantResult, named: bool) -> str:
    if len(variants) > 1 and deciding.verdict in ("pass", "improved"):
        what = "improved" if deciding.verdict == "improved" else "pass"
        return f"All {len(variants)} variants {what}."
    return f"{deciding.name}: {deciding.summary}" if named else deciding.summary


def _loaded(ledger: Ledger, build: int) -> Loaded:
    prepared = (allocation.loaded.get(str(build)) for allocation in reversed(ledger.allocations))
    return next((loaded for loaded in prepared if loaded), Loaded())


def _same_build(ledger: Ledger, last: Allocation) -> bool:
    baseline, candidate = ledger.plan.builds
    if baseline.identity == candidate.identity:
        return True
    # Two names can still mean one image, and a library can be the image's own.
    old, new = last.loaded.get("0"), last.loaded.get("1")
    one_library = None in (baseline.library, candidate.library)
    return old is not None and old == new and one_library and baseline.env == candidate.env


def _described(build: Build, loaded: Loaded) -> BuildSummary:
    if build.image and not build.image.digest:
        build = replace(build, image=replace(build.image, digest=loaded.digest))
    hashes = [digest for on_node in loaded.hashes.values() for digest in on_node]
    library = build.library or loaded
    return BuildSummary(
        label=build.label,
        identity=build.identity,
        pinned=build.pinned,
        image=build.image.reference if build.image else None,
        digest=build.image.digest if build.image else None,
        library_sha256=build.library.sha256 if build.library else next(iter(hashes), None),
        library_version="-".join(filter(None, (library.version, library.commit))) or None,
        env=build.env,
    )


def _node_hours(allocation: Allocation) -> float:
    if allocation.started is None or allocation.ended is None:
        return 0
    return len(allocation.nodes) * (allocation.ended - allocation.started) / 3600


def _warnings(ledger: Ledger, last: Allocation, variants: list[VariantResult]) -> tuple[str, ...]:
    warnings = list(ledger.plan.warnings)
    for allocation in ledger.allocations:
        warnings += allocation.warnings
        out_of_time = allocation.cause is not None and allocation.cause.kind == "time_limit"
        if allocation.cause and (out_of_time or allocation is not last):
            warnings.append(f"attempt {allocation.attempt}: {allocation.cause.message}")
    for variant in variants:
        prefix = f"{variant.name}: " if len(variants) > 1 else ""
        warnings += [prefix + warning for warning in variant.warnings]
    return tuple(dict.fromkeys(warnings))


def _bisected(result: Result, ledger: Ledger, cause: Cause | None) -> Result:
    bisection, _ = search(ledger)
    statuses = {probe.status for probe in bisection.probes}
    suspects = ", ".join(bisection.suspects)
    if not bisection.complete:
        verdict = "inconclusive" if cause is None or cause.kind == "time_limit" else "error"
        reason = sentence(cause.message) if cause else "The search is not finished."
        summary = f"{reason} Left: {suspects}. Give the same command again to take it up."
    elif bisection.first_bad:
        verdict, summary = "regression", f"The first bad build is {bisection.first_bad}."
    elif "bad" in statuses:
        verdict = "regression"
        summary = f"The first bad build is one of {suspects}; skipped builds hide which."
    elif suspects:
        verdict, summary = "inconclusive", f"No build is bad, but {suspects} could not be judged."
    else:
        verdict, summary = "pass", "The last build is not slower than the first."
    cause = cause if verdict == "error" else None
    return replace(result, verdict=verdict, cause=cause, summary=summary, bisection=bisection)


# The search for the first bad build. Build 0 is the good one that the others are held against.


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

"""From a run's records to its result, and a bisect's search for the first bad build."""

from __future__ import annotations

from dataclasses import replace

from gate.core.enums import CauseKind, Verdict, overall
from gate.core.naming import describe_build, join_version, split_version
from gate.core.plan import Recipe
from gate.core.records import (
    Allocation,
    Bisection,
    BuildSummary,
    Cause,
    PreparedBuild,
    Probe,
    Result,
    VariantResult,
)
from gate.verdict.metrics import sentence
from gate.verdict.onset import FAILURE, find_onsets, symptom_of
from gate.verdict.sides import describe_derived, warn_of_networks
from gate.verdict.variants import RunState, with_cause
from gate.verdict.warnings import warn_of_attempts, warn_of_long_launches

SAME_BUILD = "A/A: both sides have the same library, image and variables."
NO_NEW_BUILD = "There has been no new build since {}."


def conclude(state: RunState) -> Result:
    """Return the run's result as its records stand, so a killed job gives what it had settled."""
    plan = state.plan
    last = _deciding_allocation(state)
    candidate = shown_candidate(state)
    variants = [_apply_ending(result, last.cause) for result in state.results(candidate)]
    verdict = overall(variant.verdict for variant in variants)
    deciding = next(variant for variant in variants if variant.verdict == verdict)
    named = len(variants) > 1 and (deciding.cause is None or deciding.cause != last.cause)
    same_build = not plan.bisect and state.is_same_build(candidate)
    derived = describe_derived(plan, candidate)
    notes = [*plan.notes, *map(sentence, derived)]
    if any(a.started and a.ended and a.ended < a.started for a in state.allocations):
        notes.append("A clock was set back during a job, whose node-hours are not counted.")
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
        baseline=_summarise_build(state, 0),
        candidate=_summarise_build(state, candidate),
        attempts=len(state.allocations),
        node_hours=round(sum(map(_node_hours, state.allocations)), 4),
        notes=(*notes, SAME_BUILD) if same_build else tuple(notes),
        warnings=_warnings(state, last, candidate, variants),
        waivers=plan.rules.waivers,
        derived=tuple(derived),
        owner=plan.owner,
        label=plan.label,
        url=plan.url,
        quick=plan.quick,
        left_out=plan.left_out,
        required_nodes=plan.job.nodes,
        gpus_per_node=plan.launcher.gpus_per_node,
    )
    judged = plan.builds[candidate].with_digest(_prepared_build(state, candidate).digest)
    if plan.schedule and (since := judged.no_new_build_since):
        summary = f"{NO_NEW_BUILD.format(since)} {result.summary}"
        result = replace(result, summary=summary, no_new_build_since=since)
    if plan.bisect:
        return _conclude_bisect(result, state, last.cause)
    return replace(result, onsets=find_onsets(plan, result))


def _deciding_allocation(state: RunState) -> Allocation:
    """Return the last attempt, unless Slurm refused it: too few nodes may remain after a fault."""
    *earlier, last = state.allocations or [Allocation(0)]
    return earlier[-1] if earlier and last.cause and last.cause.kind == CauseKind.REJECTED else last


def shown_candidate(state: RunState) -> int:
    """Return the build that the result describes: in a bisect the first bad one, or the last."""
    if not state.plan.bisect:
        return 1
    statuses = [probe.status for probe in search(state)[0].probes]
    return statuses.index("bad") if "bad" in statuses else len(statuses) - 1


def _apply_ending(result: VariantResult, cause: Cause | None) -> VariantResult:
    """Turn an open variant into an error if the attempt was cut short.

    What was settled stands, and what was measured when time ran out stays inconclusive.
    """
    if result.verdict != Verdict.INCONCLUSIVE or cause is None:
        return result
    if cause.kind == CauseKind.TIME_LIMIT and result.more_pairs is not None:
        return result
    return with_cause(result, Verdict.ERROR, cause)


def _summary(variants: list[VariantResult], deciding: VariantResult, named: bool) -> str:
    if len(variants) > 1 and deciding.verdict.is_green:
        return f"All {len(variants)} variants {deciding.verdict}."
    return f"{deciding.name}: {deciding.summary}" if named else deciding.summary


def _prepared_build(state: RunState, build: int) -> PreparedBuild:
    prepared = (allocation.loaded.get(str(build)) for allocation in reversed(state.allocations))
    return next((loaded for loaded in prepared if loaded), PreparedBuild())


def _summarise_build(state: RunState, index: int) -> BuildSummary:
    loaded = _prepared_build(state, index)
    build = state.plan.builds[index].with_digest(loaded.digest)
    recipes = [recipe.for_build(index) for recipe in state.plan.recipes]
    hashes = [digest for on_node in loaded.hashes.values() for digest in on_node]
    version, given = _library_version(state, index), " ".join(build.specs)
    return BuildSummary(
        label=build.label,
        identity=build.identity,
        pinned=build.pinned,
        image=build.image.reference if build.image else None,
        digest=build.image.digest if build.image else None,
        library_sha256=build.library.sha256 if build.library else next(iter(hashes), None),
        library_version=version,
        env=build.env,
        layouts={v.name: r.layout for r in recipes for v in r.variants if r.layout},
        commit=split_version(version)[1],
        given=given if given != build.label else None,
        **(vars(build.origin) if build.origin else {}),
    )


def _library_version(state: RunState, build: int) -> str | None:
    library = state.plan.builds[build].library or _prepared_build(state, build)
    return join_version(library.version, library.commit)


def _node_hours(allocation: Allocation) -> float:
    if allocation.started is None or allocation.ended is None:
        return 0
    return len(allocation.nodes) * max(allocation.ended - allocation.started, 0) / 3600


def _warnings(
    state: RunState, last: Allocation, candidate: int, variants: list[VariantResult]
) -> tuple[str, ...]:
    plan = state.plan
    warnings = [*plan.warnings, *warn_of_attempts(state.allocations, last, state.launches)]
    for recipe in plan.recipes:
        launches = state.launches_of(candidate, recipe)
        warnings += warn_of_networks(launches)
        long = warn_of_long_launches(plan, launches)
        warnings += [f"{recipe.name}: {each}" if len(plan.recipes) > 1 else each for each in long]
    for variant in variants:
        prefix = f"{variant.name}: " if len(variants) > 1 else ""
        warnings += [prefix + warning for warning in variant.warnings]
    return tuple(dict.fromkeys(warnings))


def _conclude_bisect(result: Result, state: RunState, cause: Cause | None) -> Result:
    bisection, _ = search(state)
    statuses = {probe.status for probe in bisection.probes}
    suspects = ", ".join(bisection.suspects)
    if not bisection.complete:
        verdict = (
            Verdict.INCONCLUSIVE
            if cause is None or cause.kind == CauseKind.TIME_LIMIT
            else Verdict.ERROR
        )
        reason = sentence(cause.message) if cause else "The search is not finished."
        summary = f"{reason} Left: {suspects}. Give the same command again to take it up."
    elif bisection.first_bad:
        first_bad = describe_build(_summarise_build(state, shown_candidate(state)))
        verdict, summary = Verdict.REGRESSION, f"The first bad build is {first_bad}."
    elif "bad" in statuses:
        verdict = Verdict.REGRESSION
        summary = f"The first bad build is one of {suspects}; skipped builds hide which."
    elif suspects:
        verdict, summary = (
            Verdict.INCONCLUSIVE,
            f"No build is bad, but {suspects} could not be judged.",
        )
    else:
        verdict, summary = Verdict.PASS, "The last build is not slower than the first."
    cause = cause if verdict == Verdict.ERROR else None
    return replace(result, verdict=verdict, cause=cause, summary=summary, bisection=bisection)


# A bisect: the search for the first bad build. Build 0 is the good one.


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
    probes = [replace(p, library_version=_library_version(state, n)) for n, p in enumerate(probes)]
    bad = next((at for at, found in enumerate(probes) if found.status == "bad"), len(probes))
    good = max(at for at, found in enumerate(probes[:bad]) if found.status == "good")
    untested = [at for at in range(good + 1, bad) if probes[at].status == "untested"]
    # Until a build is bad, the last one goes next: if it is good, there is nothing to find.
    target = bad if bad == len(probes) else (good + bad) / 2
    following = min(untested, key=lambda at: abs(at - target), default=None)
    suspects = tuple(found.build for found in probes[good + 1 : bad + 1])
    first_bad = probes[bad].build if bad == good + 1 < len(probes) else None
    return Bisection(tuple(probes), following is None, first_bad, suspects), following

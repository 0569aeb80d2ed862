"""From a run's records to its result."""

from __future__ import annotations

from dataclasses import replace

from gate.core.enums import CauseKind, Side, Verdict
from gate.core.naming import describe_build, join_version, split_version
from gate.core.records import (
    Allocation,
    BuildSummary,
    Cause,
    PreparedBuild,
    Result,
    SweptBuild,
    VariantResult,
)
from gate.core.text import list_some
from gate.verdict.bisect import search
from gate.verdict.blame import warn_of_flakes
from gate.verdict.metrics import sentence
from gate.verdict.onset import find_onsets
from gate.verdict.sides import describe_derived, warn_of_networks
from gate.verdict.sweep_result import name_builds, order_candidates, rank_variants, summarise_sweep
from gate.verdict.variants import RunState, with_cause
from gate.verdict.warnings import warn_of_attempts, warn_of_long_launches
from gate.verdict.wording import deciding_variant, name_change, summarise_variants

SAME_BUILD = "A/A: both sides have the same library, image and variables."
NO_NEW_BUILD = "There has been no new build since {}."


def conclude(state: RunState) -> Result:
    """Return the run's result as its records stand, so a killed job gives what it had settled."""
    plan = state.plan
    last = _deciding_allocation(state)
    candidate = shown_candidate(state)
    variants = [_apply_ending(result, last.cause) for result in state.results(candidate)]
    deciding = deciding_variant(variants)
    same_build = not plan.is_search and state.is_same_build(candidate)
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
        verdict=deciding.verdict,
        cause=deciding.cause,
        variants=tuple(variants),
        summary=summarise_variants(variants, last.cause, state.is_same_build(candidate)),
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
    if plan.sweep:
        return _conclude_sweep(result, state, last)
    return replace(result, onsets=find_onsets(plan, result))


def _deciding_allocation(state: RunState) -> Allocation:
    """Return the last attempt, unless Slurm refused it: too few nodes may remain after a fault."""
    *earlier, last = state.allocations or [Allocation(0)]
    return earlier[-1] if earlier and last.cause and last.cause.kind == CauseKind.REJECTED else last


def shown_candidate(state: RunState) -> int:
    """Return the build that the result describes: a sweep's best, a bisect's first bad or last."""
    if state.plan.sweep:
        return order_candidates(state)[0]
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
    warnings = [*state.plan.warnings, *warn_of_attempts(state.allocations, last, state.launches)]
    if not state.plan.sweep:
        return tuple(dict.fromkeys(warnings + _warn_of_candidate(state, candidate, variants)))
    warnings += warn_of_flakes([x for x in state.launches if x.side == Side.BASELINE])
    builds_by_warning: dict[str, list[str]] = {}
    for index, name in enumerate(name_builds(state.plan)[1:], 1):
        for warning in dict.fromkeys(_warn_of_candidate(state, index, state.results(index))):
            builds_by_warning.setdefault(warning, []).append(name)
    warnings += [f"{list_some(builds)}: {each}" for each, builds in builds_by_warning.items()]
    return tuple(dict.fromkeys(warnings))


def _warn_of_candidate(state: RunState, candidate: int, variants: list[VariantResult]) -> list[str]:
    plan = state.plan
    warnings: list[str] = []
    for recipe in plan.recipes:
        launches = state.launches_of(candidate, recipe)
        warnings += warn_of_networks(launches)
        long = warn_of_long_launches(plan, launches)
        warnings += [f"{recipe.name}: {each}" if len(plan.recipes) > 1 else each for each in long]
    for variant in variants:
        prefix = f"{variant.name}: " if len(variants) > 1 else ""
        warnings += [prefix + warning for warning in variant.warnings]
    return warnings


def _conclude_sweep(result: Result, state: RunState, last: Allocation) -> Result:
    """Complete the best candidate's result. A sweep that has some left to judge is not green."""
    candidates = tuple(_swept_build(state, build, last) for build in order_candidates(state))
    rankings = rank_variants(state)
    result = replace(result, candidates=candidates, rankings=rankings)
    if left := [each.build for each in candidates if not each.finished]:
        return _leave_unfinished(result, last.cause, list_some(left))
    return replace(result, summary=summarise_sweep(candidates, rankings))


def _swept_build(state: RunState, build: int, last: Allocation) -> SweptBuild:
    left = [recipe for recipe in state.plan.recipes if state.wants_more(build, recipe)]
    variants = [
        _apply_ending(result, last.cause if recipe in left else None)
        for recipe in state.plan.recipes
        for result in state.results_of(build, recipe)
    ]
    details, verdict = _summarise_build(state, build), deciding_variant(variants).verdict
    summary = summarise_variants(variants, last.cause, state.is_same_build(build))
    name = name_builds(state.plan)[build]
    return SweptBuild(name, verdict, tuple(variants), summary, not left, details)


def _leave_unfinished(result: Result, cause: Cause | None, left: str) -> Result:
    """Return the result of a bisect or a sweep that was cut short."""
    reason = sentence(cause.message) if cause else "The search is not finished."
    summary = f"{reason} Left: {left}. Give the same command again to take it up."
    if cause is None or cause.kind == CauseKind.TIME_LIMIT:
        return replace(result, verdict=Verdict.INCONCLUSIVE, cause=None, summary=summary)
    return replace(result, verdict=Verdict.ERROR, cause=cause, summary=summary)


def _conclude_bisect(result: Result, state: RunState, cause: Cause | None) -> Result:
    bisection, _ = search(state)
    probes = enumerate(bisection.probes)
    named = tuple(replace(p, library_version=_library_version(state, n)) for n, p in probes)
    bisection = replace(bisection, probes=named)
    statuses = {probe.status for probe in bisection.probes}
    suspects = ", ".join(bisection.suspects)
    if not bisection.complete:
        return _leave_unfinished(replace(result, bisection=bisection), cause, suspects)
    if bisection.first_bad:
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
        word = name_change(False, next((each.candidate.unit for each in result.variants), None))
        verdict, summary = Verdict.PASS, f"The last build is not {word} than the first."
    return replace(result, verdict=verdict, cause=None, summary=summary, bisection=bisection)

"""Says whether a red scheduled run is new or since when, and between which builds it began.

Each variant and each symptom has its own streak. A night that could not tell (it was inconclusive,
an error, or crashed before a slowdown could show) neither ends a streak nor starts one.
"""

from __future__ import annotations

import shlex
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from gate.core.enums import CauseKind, Fault, Verdict
from gate.core.naming import names_between, split_version
from gate.core.onset import JudgedBuild, Lookback, Night, Onset
from gate.core.plan import Plan
from gate.core.records import BuildSummary, Result, VariantResult

SLOWDOWN, FAILURE, WRONG_RESULTS = "slowdown", "failure", "wrong_results"
GOOD = "good"
RAN = "ran"  # soundly, but against another baseline, so its speed says nothing of this one
# For each symptom, the outcomes that show a build to be free of it.
_CLEARED_BY = {
    FAILURE: {GOOD, RAN, SLOWDOWN, WRONG_RESULTS},
    WRONG_RESULTS: {GOOD, RAN, SLOWDOWN},
    SLOWDOWN: {GOOD},
}


def symptom_of(variant: VariantResult) -> str | None:
    """Return how a variant is red, or None if it is not."""
    if variant.verdict != Verdict.REGRESSION:
        return None
    if variant.cause is None:
        return SLOWDOWN
    return WRONG_RESULTS if CauseKind(variant.cause.kind).fault is Fault.RESULTS else FAILURE


def red_variants(result: Result) -> list[VariantResult]:
    """Return the variants that are red: first those that fail, and then the slowest."""
    red = [(list(_CLEARED_BY).index(s), v) for v in result.variants if (s := symptom_of(v))]
    return [v for _, v in sorted(red, key=lambda pair: (pair[0], pair[1].ratio or 0))]


def failing_tests(variants: Sequence[VariantResult]) -> tuple[str, ...]:
    return tuple(t.name for v in variants for t in v.tests if t.change in ("newly_failing", "gone"))


def record_night(result: Result, candidate: BuildSummary, same_baseline: bool = True) -> Night:
    """Reduce a scheduled run's result to what later runs need of it."""
    outcomes = {}
    for variant in result.variants:
        if outcome := GOOD if variant.verdict.is_green else symptom_of(variant):
            is_of_speed = outcome in (GOOD, SLOWDOWN)
            outcomes[variant.name] = RAN if is_of_speed and not same_baseline else outcome
    day = time.strftime("%Y-%m-%d", time.gmtime(result.created))
    setting = {
        "workload": result.fingerprint,
        "baseline": result.baseline and result.baseline.identity,
    }
    if candidate.pattern:  # the series is the build, and the rest should stand still
        setting["variables"] = str(sorted(candidate.env.items()))
        setting["image"] = None if candidate.pattern.startswith("image:") else candidate.digest
    return Night(
        replace(_judged(candidate), run=result.run, date=day),
        outcomes,
        {v.name: v.ratio for v in result.variants if v.ratio and v.verdict.is_green},
        failing_tests(result.variants),
        {what: value for what, value in setting.items() if value},
    )


def _judged(build: BuildSummary) -> JudgedBuild:
    _, commit = split_version(build.library_version)
    return JudgedBuild(build.label, build.identity, build.name, commit)


def find_streak(
    nights: Sequence[Night], variant: str, symptom: str, tests: Collection[str] = ()
) -> tuple[int | None, int | None]:
    """Return the places of the night that first had a symptom, and of the last one free of it.

    `nights` are newest first. A suite that lacked one of the failing `tests` was free of it.
    """
    first_bad = None
    for at, night in enumerate(nights):
        outcome = night.outcomes.get(variant)
        if outcome == symptom and set(tests) <= set(night.failing_tests):
            first_bad = at
        elif outcome == symptom or outcome in _CLEARED_BY[symptom]:
            return first_bad, at
    return first_bad, None


def find_onsets(plan: Plan, result: Result) -> tuple[Onset, ...]:
    """Return when each red variant went red, the new ones first. Those alike share an entry."""
    if not (plan.schedule and plan.lookback and result.baseline and result.candidate):
        return ()
    nights = (record_night(result, result.candidate), *plan.lookback.nights)
    groups: dict[tuple[str, int, int | None], list[VariantResult]] = {}
    for variant in red_variants(result):
        symptom = nights[0].outcomes[variant.name]
        tests = failing_tests([variant]) if symptom == WRONG_RESULTS else ()
        bad, good = find_streak(nights, variant.name, symptom, tests)
        groups.setdefault((symptom, bad or 0, good), []).append(variant)
    accepted = plan.lookback.baseline_run
    # Stock's name is its image's date, which is no place in the candidate's series.
    name = result.baseline.name if accepted else None
    baseline = Night(replace(_judged(result.baseline), name=name, run=accepted))
    onsets = []
    for (symptom, bad, good), variants in groups.items():
        last_good = baseline if good is None else nights[good]
        unsettled = () if good is None else nights[bad + 1 : good]
        onset = _bound(plan.lookback, last_good, unsettled, nights[bad])
        onset = replace(onset, variants=tuple(v.name for v in variants), symptom=symptom)
        options = _bisect_options(plan, result.baseline, variants[0], last_good)
        onsets.append(replace(onset, new=not bad, bisect=_bisect(plan.lookback, onset, options)))
    return tuple(sorted(onsets, key=lambda onset: not onset.new))


def _bound(lookback: Lookback, good: Night, unsettled: Sequence[Night], bad: Night) -> Onset:
    """Describe what lies between the last good night and the first bad one."""
    old, new = good.build, bad.build
    between: list[str] = []
    if old.identity != new.identity:
        others = [
            n.build for n in unsettled if n.build.identity not in (old.identity, new.identity)
        ]
        distinct = {b.identity: b.name or b.commit or b.label for b in reversed(others)}
        between = names_between(lookback.delivered, old.name or "", new.name or "")
        between = between or list(distinct.values())
    changed = [what for what, was in good.setting.items() if bad.setting.get(what, was) != was]
    if bad.setting.get("baseline") == old.identity:  # the good build has been accepted
        changed = [what for what in changed if what != "baseline"]
    url = _link_commits(lookback.commits_url, old.commit, new.commit)
    return Onset((), "", False, new.date or "", new, old, tuple(between), tuple(changed), url)


def _link_commits(url: str | None, good: str | None, bad: str | None) -> str | None:
    good, bad = ((commit or "").rstrip("+") for commit in (good, bad))
    if not (url and good and bad) or good == bad:
        return None
    return url.replace("{good}", good).replace("{bad}", bad)


def _bisect(lookback: Lookback, onset: Onset, options: Sequence[str]) -> str | None:
    """Return the command that searches the builds in between, if there are any."""
    good, bad = onset.last_good, onset.first_bad
    by_name = good.name and bad.name and good.name != bad.name
    ends = (good.name, bad.name) if by_name else (good.run, bad.run)
    if lookback.has_rivals:
        ends = (good.run or good.name, bad.run)
    if not (onset.between and all(ends)):
        return None
    workload, *place = lookback.selection
    return shlex.join(("gate", "bisect", workload, f"{ends[0]}..{ends[1]}", *place, *options))


def _bisect_options(
    plan: Plan, baseline: BuildSummary, worst: VariantResult, good: Night
) -> list[str]:
    """Narrow a search to the worst variant, and keep the baseline where that matters."""
    names = [variant.name for recipe in plan.recipes for variant in recipe.variants]
    own = [name for name in names if f"{worst.name}/".startswith(f"{name}/")]
    options = ["--variant", own[0]] if own and len(names) > 1 else []
    # Against a good build that had used up much of the tolerance, the bad one would pass.
    was_slower = good.ratios.get(worst.name, 1) < 1 - (worst.tolerance or 0) / 3
    if was_slower and symptom_of(worst) == SLOWDOWN:
        options += [word for spec in baseline.pinned for word in ("--baseline", spec)]
    return options

"""Gives a scheduled run's plan the nights before it, so that its result can say what is new."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from gate.builds.series import list_series
from gate.builds.spec import STOCK
from gate.config.site import Site
from gate.core.errors import GateError, InputError
from gate.core.naming import find_day
from gate.core.onset import Lookback, Night
from gate.core.plan import Build, Plan
from gate.core.records import BuildSummary, Result
from gate.plan.request import workload_reference
from gate.plan.scenario import Scenario
from gate.store.home import Accepted, Home, newest_results
from gate.verdict.onset import GOOD, SLOWDOWN, find_streak, record_night

_RUNS_SEARCHED = _BUILDS_LISTED = 500


def look_back(
    plan: Plan, site: Site, home: Home, scenario: Scenario, accepted: Accepted | None
) -> Plan:
    """Return a scheduled plan with its earlier nights, and the slowdowns that those reported."""
    if not plan.schedule:
        return plan
    nights = _earlier_nights(plan, home)
    slow_since = {}
    for variant in dict.fromkeys(name for night in nights for name in night.outcomes):
        first, _ = find_streak(nights, variant, SLOWDOWN)
        if first is not None and (run := nights[first].build.run):
            slow_since[variant] = run
    selection = [workload_reference(site, scenario.workload), "--cluster", plan.cluster]
    if scenario.nodes != scenario.workload.required_nodes:
        selection += ["--nodes", str(scenario.nodes)]
    lookback = Lookback(
        tuple(nights),
        _list_delivered(plan, site) if nights or accepted else (),
        accepted.run if accepted else None,
        site.builds.commits_url,
        tuple(selection),
        len({each.candidate or site.builds.candidate for each in site.schedules.values()}) > 1,
    )
    return replace(plan, lookback=lookback, slow_since=slow_since)


def _earlier_nights(plan: Plan, home: Home) -> list[Night]:
    """List the nights, newest first, back to the last one that was wholly good."""
    nights: list[Night] = []
    settled: set[str] = set()
    for night, is_last in _read_nights(plan, home):
        # One variant may stay open for years, and must not bring all the others' nights along.
        outcomes = {name: was for name, was in night.outcomes.items() if name not in settled}
        ratios = {name: ratio for name, ratio in night.ratios.items() if name in outcomes}
        nights.append(replace(night, outcomes=outcomes, ratios=ratios))
        settled.update(name for name, was in outcomes.items() if was == GOOD)
        if is_last:
            break
    while nights and not nights[-1].outcomes:
        nights.pop()
    return nights


def _read_nights(plan: Plan, home: Home) -> Iterator[tuple[Night, bool]]:
    """Yield this leg's earlier runs, each with whether it was good in every variant."""
    baseline = plan.builds[0]
    accepted_day = find_day(baseline.origin.name) if baseline.origin and baseline.library else None
    for result in _runs_of_leg(plan, home):
        assert result.baseline
        assert result.candidate
        day = find_day(result.candidate.name or "")
        if day and accepted_day and day < accepted_day and not _is_build(baseline, result.baseline):
            return  # a later build has been accepted since, and is the last good one
        # Stock is one baseline, although its image's tag may move.
        same = (
            _is_build(baseline, result.baseline) or baseline.label == result.baseline.label == STOCK
        )
        night = record_night(result, result.candidate, same)
        if _is_build(baseline, result.candidate) and not result.same_build:
            # It has been accepted since, with whatever it cost.
            yield replace(night, outcomes={v.name: GOOD for v in result.variants}, ratios={}), True
        else:
            yield night, same and result.verdict.is_green


def _runs_of_leg(plan: Plan, home: Home) -> Iterator[Result]:
    """Yield this leg's runs, newest first, less the trials of other builds amid its series."""
    origin = plan.builds[1].origin
    others: list[Result] = []
    for result in islice(newest_results(home, plan.workload), _RUNS_SEARCHED):
        same_scale = result.fingerprint == plan.fingerprint or len(result.nodes) == plan.job.nodes
        same_leg = (result.schedule, result.cluster) == (plan.schedule, plan.cluster) and same_scale
        if not (same_leg and result.baseline and result.candidate):
            continue
        in_series = not (origin and origin.pattern) or result.candidate.pattern == origin.pattern
        if in_series:
            others.clear()
        elif not _is_build(plan.builds[0], result.candidate):
            others.append(result)
            continue
        yield from (*others, result)
        others.clear()
    yield from others  # from before the schedule had this pattern


def _is_build(build: Build, earlier: BuildSummary) -> bool:
    return build.with_digest(earlier.digest).identity == earlier.identity


def _list_delivered(plan: Plan, site: Site) -> tuple[str, ...]:
    """Name the builds of the candidate's series, which include those that no night has run."""
    origin = plan.builds[1].origin
    if origin and origin.pattern:
        with suppress(GateError, InputError, OSError):  # the nights' own builds will do
            return tuple(list_series(origin.pattern, plan.site, site.root))[-_BUILDS_LISTED:]
    return ()

"""A week in brief: the scheduled workloads, incidents, alerts, baseline changes and node-hours."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from gate.config.site import Site
from gate.core.enums import Verdict
from gate.core.naming import describe, describe_build
from gate.report.links import night
from gate.report.triage import state_symptom
from gate.store.baseline_log import ACCEPT, read_changes
from gate.store.home import Home, acceptance_times, load_all_accepted
from gate.store.past_runs import PastRun
from gate.trends.alerts import Alert, collect_alerts, group_by, iso_time
from gate.trends.history import load_runs
from gate.trends.scheduled import Incident, TrackState, find_states

_DAY = 86400


@dataclass(frozen=True)
class _Leg:
    workload: str
    cluster: str
    nodes: int | None
    schedule: str
    planned: bool  # gate.yaml has this leg


@dataclass(frozen=True)
class WorkloadState(_Leg):
    state: str  # a verdict, or "not run"
    # Of the last run that counts, however old it is.
    run: str | None
    date: str | None
    verdict: str | None
    summary: str
    verdicts: dict[str, int]  # how many runs of the period had each
    missed: list[str]  # the days on which it was due and did not run


@dataclass(frozen=True)
class IncidentReport(_Leg):
    verdict: str  # regression if any of its runs was, or else error
    since: str
    until: str  # the day of its last bad run
    runs: list[str]
    summary: str
    first_bad: str | None  # errors blame no build
    ended: str | None  # None while it lasts
    ended_by: str | None  # a run
    new_baseline: bool  # the run that ended it had another baseline


@dataclass(frozen=True)
class BaselineMove:
    date: str
    action: str  # accept or undo
    workload: str
    cluster: str
    build: str  # the baseline from then on
    by: str
    reason: str
    run: str


@dataclass(frozen=True)
class NodeHours:
    """Each split is in falling order."""

    total: float
    runs: int
    by_workload: dict[str, float]
    by_kind: dict[str, float]
    by_owner: dict[str, float]


@dataclass(frozen=True)
class Digest:
    """What `gate report --digest --json` gives. Days are in UTC."""

    start: str
    end: str
    workloads: list[WorkloadState]  # the worst first
    incidents: list[IncidentReport]  # those that last first, then the red, then the newest
    alerts: list[Alert]  # the newest first
    baseline_changes: list[BaselineMove]  # the newest first
    node_hours: NodeHours
    warnings: list[str]  # what could not be read


def make_digest(site: Site, home: Home, days: int, now: float) -> Digest:
    """Gather what happened in the `days` before `now`."""
    start = now - days * _DAY
    warnings: list[str] = []
    runs = load_runs(home, None, None, warnings)
    states = find_states(site, runs, start, now)
    incidents = [
        _report_incident(state, incident)
        for state in states
        for incident in state.incidents
        if incident.ended_by is None or incident.ended_by.created >= start
    ]
    incidents.sort(key=lambda each: each.since, reverse=True)
    incidents.sort(key=lambda each: (bool(each.ended), each.verdict != Verdict.REGRESSION))
    return Digest(
        start=iso_time(start),
        end=iso_time(now),
        workloads=[_report_state(state, start) for state in states],
        incidents=incidents,
        alerts=_find_live_alerts(home, runs, states, start),
        baseline_changes=_find_baseline_moves(site, home, start, warnings),
        node_hours=_add_node_hours([r for r in runs if r.created >= start and not r.imported]),
        warnings=warnings,
    )


def _find_live_alerts(
    home: Home, runs: list[PastRun], states: list[TrackState], start: float
) -> list[Alert]:
    """Return the current alerts, less those of series that are neither scheduled nor still run."""
    live = [run for run in runs if run.created >= start and run.counts]
    live += [run for state in states for run in state.runs]
    series = {(run.workload, run.cluster, run.fingerprint) for run in live}
    alerts, _ = collect_alerts(runs, acceptance_times(home))
    return [a for a in reversed(alerts) if (a.workload, a.cluster, a.fingerprint) in series]


def _report_state(state: TrackState, start: float) -> WorkloadState:
    last = state.runs[-1] if state.runs else None
    return WorkloadState(
        *state.track,
        planned=state.planned,
        state=state.state,
        run=last.run if last else None,
        date=night(last.created) if last else None,
        verdict=last.verdict if last else None,
        summary=last.summary if last else "",
        verdicts=dict(Counter(str(run.verdict) for run in state.runs if run.created >= start)),
        missed=list(dict.fromkeys(map(night, state.missed))),
    )


def _report_incident(state: TrackState, incident: Incident) -> IncidentReport:
    leading, end = incident.leading, incident.ended_by
    symptom = state_symptom(leading)
    blamed = leading.candidate if incident.verdict == Verdict.REGRESSION else None
    runs = (*incident.runs, *filter(None, [end]))
    baselines = [run.baseline_identity for run in runs if run.baseline]
    return IncidentReport(
        *state.track,
        planned=state.planned,
        verdict=incident.verdict,
        since=night(incident.runs[0].created),
        until=night(incident.runs[-1].created),
        runs=[run.run for run in incident.runs],
        summary=symptom.removeprefix(f"{leading.workload} ") if symptom else leading.summary,
        first_bad=describe_build(blamed) if blamed else None,
        ended=night(end.created) if end else None,
        ended_by=end.run if end else None,
        new_baseline=bool(end) and any(old != new for old, new in pairwise(baselines[-2:])),
    )


def _find_baseline_moves(
    site: Site, home: Home, start: float, warnings: list[str]
) -> list[BaselineMove]:
    """List the logged changes, and those that only a baseline's file shows, the newest first."""
    logged = read_changes(home, warnings)
    moves = [
        BaselineMove(night(c.time), c.action, c.workload, c.cluster, c.after, c.by, c.reason, c.run)
        for c in logged
        if c.time >= start
    ]
    known = {change.run for change in logged if change.action == ACCEPT}
    for a in load_all_accepted(site.root):
        if a.run not in known and a.accepted >= night(start):
            build = describe(a.label, a.name, a.library_version)
            move = BaselineMove(
                a.accepted, ACCEPT, a.workload, a.cluster, build, a.by, a.reason, a.run
            )
            moves.insert(0, move)
    return sorted(moves, key=lambda move: move.date)[::-1]


def _add_node_hours(runs: list[PastRun]) -> NodeHours:
    def split(key: Callable[[PastRun], str]) -> dict[str, float]:
        groups = group_by(runs, key).items()
        sums = {name: round(sum(run.node_hours for run in own), 4) for name, own in groups}
        return dict(sorted(sums.items(), key=lambda pair: -pair[1]))

    return NodeHours(
        total=round(sum(run.node_hours for run in runs), 4),
        runs=len(runs),
        by_workload=split(lambda run: run.workload),
        by_kind=split(_name_kind),
        by_owner=split(lambda run: run.owner or "unknown"),
    )


def _name_kind(run: PastRun) -> str:
    if run.is_search:
        return "sweeps" if run.candidates else "bisects"
    return "scheduled" if run.schedule else "by hand"

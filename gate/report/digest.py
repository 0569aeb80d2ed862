"""A week in brief: the scheduled workloads, incidents, alerts, baseline changes and node-hours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gate.config.site import Site
from gate.core.enums import Verdict
from gate.core.naming import describe
from gate.core.plan import UNNAMED
from gate.report.links import night
from gate.report.triage import state_symptom
from gate.store.baseline_log import ACCEPT, read_changes
from gate.store.home import Home, load_all_accepted
from gate.store.past_runs import PastRun
from gate.trends.alerts import Alert, group_by, iso_time
from gate.trends.history import load_present
from gate.trends.state import Incident, TrackState
from gate.trends.state_records import IncidentRecord, StateRecord, record_incident, record_state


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
    workloads: list[StateRecord]  # the worst first
    incidents: list[IncidentRecord]  # those that last first, then the red, then the newest
    alerts: list[Alert]  # the newest first
    baseline_changes: list[BaselineMove]  # the newest first
    node_hours: NodeHours
    warnings: list[str]  # what could not be read


def make_digest(site: Site, home: Home, days: int, now: float) -> Digest:
    """Gather what happened in the `days` before `now`."""
    present = load_present(home, site=site, days=days, now=now)
    start, warnings = present.start, present.warnings
    states = [state for state in present.states if _is_news(state, start)]
    incidents = [
        _report_incident(state, incident)
        for state in states
        for incident in state.incidents
        if (incident.ended_by.created >= start if incident.ended_by else not state.retired)
    ]
    incidents.sort(key=lambda each: each.since, reverse=True)
    incidents.sort(key=lambda each: (bool(each.ended), each.verdict != Verdict.REGRESSION))
    alerts = [alert for state in states for alert in state.alerts]
    paid = [run for run in present.runs if run.created >= start and not run.imported]
    return Digest(
        start=iso_time(start),
        end=iso_time(now),
        workloads=[record_state(state, start) for state in states],
        incidents=incidents,
        alerts=sorted(alerts, key=lambda alert: alert.since, reverse=True),
        baseline_changes=_find_baseline_moves(site, home, start, warnings),
        node_hours=_add_node_hours(paid),
        warnings=warnings,
    )


def _is_news(state: TrackState, start: float) -> bool:
    """Tell whether a track needs attention, is still expected to run, or ran in the period."""
    has_run = any(run.created >= start for run in state.runs[-1:])
    return has_run or state.needs_attention or (state.is_regular and not state.retired)


def _report_incident(state: TrackState, incident: Incident) -> IncidentRecord:
    """Record an incident, with its symptom in few words."""
    record, symptom = record_incident(state, incident), state_symptom(incident.onset)
    rest = symptom.removeprefix(f"{record.workload} ") if symptom else record.summary
    is_unnamed = symptom and all(each.name == UNNAMED for each in incident.onset.variants)
    brief = f"it {rest}" if is_unnamed else rest
    return replace(record, summary=brief)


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

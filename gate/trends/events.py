"""Incidents and alerts as one list, in which each piece of trouble stands once."""

from typing import NamedTuple

from gate.store.past_runs import PastRun
from gate.trends.alerts import Alert, group_by
from gate.trends.history import Present
from gate.trends.scheduled import Track
from gate.trends.state import BAD, Incident, TrackState


class Event(NamedTuple):
    """An incident or an alert, as a line in a list."""

    label: str
    summary: str
    track: Track
    first: PastRun
    runs: frozenset[str]
    ended: float | None  # when its last run started; None while it lasts

    @property
    def is_alert(self) -> bool:
        return self.label not in BAD


def list_events(present: Present) -> list[Event]:
    """List incidents and alerts, the newest first. An alert on a red streak is that incident."""
    events = []
    alerts = group_by(present.alerts + present.past_alerts, lambda alert: alert.run)
    for state in present.states:
        incidents = [_incident_event(state, incident) for incident in state.incidents]
        events += incidents
        for at, run in enumerate(state.runs):
            for alert in alerts.get(run.run, ()):
                event = _alert_event(state, alert, state.runs[at:])
                if not any(_is_told_by(event, incident) for incident in incidents):
                    events.append(event)
    return sorted(events, key=lambda event: -event.first.created)


def _is_told_by(alert: Event, incident: Event) -> bool:
    is_alike = bool(alert.ended) == bool(incident.ended) and incident.label == "regression"
    return is_alike and 2 * len(alert.runs & incident.runs) > len(alert.runs)


def _incident_event(state: TrackState, incident: Incident) -> Event:
    is_over = incident.ended_by or state.retired
    dates = incident.describe_dates(state.retired)
    if state.retired and not incident.ended_by:
        dates += ", and no longer runs"
    summary = f"{state.track.name} {'was' if is_over else 'has been'} {incident.word} {dates}."
    summary += f" The first: {incident.leading.headline}" if incident.leading.headline else ""
    ended = incident.runs[-1].created if is_over else None
    runs = frozenset(run.run for run in incident.runs)
    return Event(incident.verdict, summary, state.track, incident.leading, runs, ended)


def _alert_event(state: TrackState, alert: Alert, since: list[PastRun]) -> Event:
    end = next((at for at, run in enumerate(since, 1) if run.run == alert.last_run), len(since))
    ended = since[end - 1].created if alert.until else None
    label = "gain" if alert.change > 0 else "shift" if alert.kind == "step" else "drift"
    runs = frozenset(run.run for run in since[:end])
    return Event(label, alert.summary, state.track, since[0], runs, ended)

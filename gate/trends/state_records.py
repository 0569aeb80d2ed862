"""States and incidents as plain records, for JSON."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from gate.core.enums import Verdict
from gate.core.naming import describe_build
from gate.trends.alerts import iso_day
from gate.trends.state import Incident, TrackState


@dataclass(frozen=True)
class TrackRecord:
    workload: str
    cluster: str
    nodes: int | None
    schedule: str  # empty for runs with no schedule
    imported: bool
    cron_job: str  # the builds of a second job with no schedule, or else empty
    planned: bool  # gate.yaml has this leg


@dataclass(frozen=True)
class StateRecord(TrackRecord):
    state: str  # a verdict, "drift", "not run", "in flight" or "retired"
    summary: str
    since: str | None  # the first day of its open incident
    # Of the last run that counts, however old it is.
    run: str | None
    date: str | None
    verdict: str | None
    verdicts: dict[str, int]  # how many runs of the period had each
    missed: list[str]  # the days on which it was due and did not run


@dataclass(frozen=True)
class IncidentRecord(TrackRecord):
    verdict: str  # regression if any of its runs was, or else error
    since: str
    until: str  # the day of its last bad run
    runs: list[str]
    errors: int  # how many runs of a red streak were errors
    summary: str
    first_bad: str | None  # errors blame no build
    ended: str | None  # None while it lasts
    ended_by: str | None  # a run
    new_baseline: bool  # the run that ended it had another baseline


def record_state(state: TrackState, start: float) -> StateRecord:
    last, incident = next(reversed(state.runs), None), state.open_incident
    return StateRecord(
        *state.track,
        planned=state.planned,
        state=state.state,
        summary=" ".join(state.sentences),
        since=iso_day(incident.runs[0].created) if incident else None,
        run=last.run if last else None,
        date=iso_day(last.created) if last else None,
        verdict=last.verdict if last else None,
        verdicts=dict(Counter(str(run.verdict) for run in state.runs if run.created >= start)),
        missed=list(dict.fromkeys(map(iso_day, state.missed))),
    )


def record_incident(state: TrackState, incident: Incident) -> IncidentRecord:
    onset, end = incident.onset, incident.ended_by
    blamed = onset.candidate if incident.verdict == Verdict.REGRESSION else None
    runs = (*incident.runs, *filter(None, [end]))
    baselines = [
        run.baseline_identity for run in runs if run.baseline and run.verdict != Verdict.ERROR
    ]
    return IncidentRecord(
        *state.track,
        planned=state.planned,
        verdict=incident.verdict,
        since=iso_day(incident.runs[0].created),
        until=iso_day(incident.runs[-1].created),
        runs=[run.run for run in incident.runs],
        errors=len(incident.errors),
        summary=onset.headline,
        first_bad=describe_build(blamed) if blamed else None,
        ended=iso_day(end.created) if end else None,
        ended_by=end.run if end else None,
        new_baseline=bool(end) and any(old != new for old, new in pairwise(baselines[-2:])),
    )

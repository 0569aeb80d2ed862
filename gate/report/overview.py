"""What the overview shows: the grid of days, and which runs get pages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from gate.core.enums import overall
from gate.report.links import night
from gate.store.past_runs import PastRun, PendingRun
from gate.trends.alerts import DAY, group_by
from gate.trends.events import Event
from gate.trends.history import Present
from gate.trends.scheduled import Track
from gate.trends.state import BAD, TrackState


class Calendar(NamedTuple):
    days: list[str]  # every day in a row, oldest first
    silent_days: int  # from the last of them until today: too many to get a column each


@dataclass(frozen=True)
class Row:
    """One track, with the trials beside it. A workload that has only trials has no state."""

    track: Track
    state: TrackState | None
    runs: list[PastRun]  # oldest first
    by_day: dict[str, list[PastRun]]
    pending: dict[str, PendingRun]  # by day
    missed: set[str]

    @property
    def latest(self) -> PastRun | None:
        """The run that decides its state, or else its newest."""
        return (self.state and self.state.deciding) or next(reversed(self.runs), None)

    def lead(self, day: str) -> PastRun:
        """Return a day's worst regular run, or else its newest. A trial hides no other run."""
        runs = self.by_day[day]
        kept = [r for r in runs if r.counts] or [r for r in runs if not r.set_aside] or runs
        regular = {run.verdict: run for run in kept if run.schedule or run.from_cron}
        return regular[overall(regular)] if regular else kept[-1]


def lay_out_days(present: Present, most: int) -> Calendar:
    """Choose the days up to today. After a long silence, they end with the last run instead."""
    times = [run.created for run in present.runs if run.created]
    times += [run.created for run in present.in_flight]
    if not times:
        return Calendar([], 0)
    first, last, today = (int(time // DAY) for time in (min(times), max(times), present.now))
    silent = today - last if today - last > most // 2 else 0
    end = last if silent else max(last, today)
    days = range(max(first, end - most + 1), end + 1)
    return Calendar([night(day * DAY + 1) for day in days], silent)


def lay_out_rows(present: Present) -> list[Row]:
    """Give each track a row, the worst first. A trial joins the row of its scale."""
    states: dict[Track, TrackState | None] = {state.track: state for state in present.states}
    by_workload = group_by(states, lambda track: track[:2])
    track_of = {run.run: state.track for state in present.states for run in state.runs}

    def place(run: PastRun | PendingRun) -> Track:
        nodes = run.scale if isinstance(run, PastRun) else run.nodes
        own = Track(run.workload, run.cluster, nodes, run.schedule or "")
        alike = [t for t in by_workload.get(own[:2], ()) if nodes in (None, t.nodes)]
        return track_of.get(run.run) or (own if own in alike or not alike else alike[0])

    runs, pending = group_by(present.runs, place), group_by(present.in_flight, place)
    rows = []
    for track in {**states, **runs, **pending}:
        state, own = states.get(track), runs.get(track, [])
        by_day = group_by(own, lambda run: night(run.created))
        awaited = {night(run.created): run for run in pending.get(track, ())}
        missed = set(map(night, state.missed if state else ()))
        rows.append(Row(track, state, own, dict(by_day), awaited, missed))
    return rows


def list_other_alerts(states: list[TrackState], events: list[Event]) -> list[Event]:
    """List the current alerts that no state tells of: gains, and slowdowns beside an incident."""
    told = {line for state in states for line in state.sentences}
    return [each for each in events if each.is_alert and not (each.ended or each.summary in told)]


# Runs' pages


def rank_runs(
    present: Present, rows: list[Row], events: list[Event], days: Sequence[str]
) -> list[PastRun]:
    """Order the runs by how much each needs a page: what is wrong now, then what was, then all."""
    first_day = days[0] if days else ""
    troubled = (state.deciding for state in present.states if state.needs_attention)
    bad = [run for run in reversed(present.runs) if run.counts and run.verdict in BAD]
    notable = [*(event.first for event in events), *bad]
    ranked = chain(
        (run for run in troubled if run),
        (state.runs[-1] for state in present.states if state.open_incident),
        (event.first for event in events if not event.ended),
        (run for run in notable if night(run.created) >= first_day),
        (row.latest for row in rows if row.latest),
        notable,
        (row.lead(day) for day in reversed(days) for row in rows if day in row.by_day),
        reversed(present.runs),
    )
    return list({run.run: run for run in ranked}.values())


def find_neighbours(states: list[TrackState]) -> Iterator[tuple[str, list[PastRun | None]]]:
    """Yield each run that counts, with the one before it and the one after it in its track."""
    for state in states:
        padded = [None, *state.runs, None]
        for at, run in enumerate(state.runs):
            yield run.run, [padded[at], padded[at + 2]]

"""The present state of each scheduled workload, and its incidents."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from cronsim import CronSim

from gate.config.schedule import cron_line, is_shipped, plan_legs
from gate.config.site import Cluster, Site
from gate.core.enums import Verdict, overall
from gate.core.errors import InputError
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by

NOT_RUN = "not run"
_WORST_FIRST = (Verdict.REGRESSION, Verdict.ERROR, NOT_RUN, Verdict.INCONCLUSIVE)
_BAD = (Verdict.REGRESSION, Verdict.ERROR)
_DAY = 86400
_IN_USE = 30 * _DAY  # after so long, a run no longer shows that its schedule is in use there
_EARLY = _DAY / 2  # the scheduler's time zone may be another than this machine's


class Track(NamedTuple):
    """One leg of a schedule on a cluster. Its runs follow one line of builds."""

    workload: str
    cluster: str
    nodes: int | None
    schedule: str


@dataclass(frozen=True)
class Incident:
    """A streak of red runs and errors."""

    runs: list[PastRun]  # oldest first
    ended_by: PastRun | None

    @property
    def verdict(self) -> Verdict:
        return overall(run.verdict for run in self.runs)

    @property
    def leading(self) -> PastRun:
        """The first red run, or else the first error."""
        return next(run for run in self.runs if run.verdict == self.verdict)


@dataclass(frozen=True)
class TrackState:
    track: Track
    planned: bool  # gate.yaml has this leg, so that its times are known
    runs: list[PastRun]  # those that count, oldest first
    incidents: list[Incident]  # oldest first
    missed: list[float]  # the times in the period at which it was due, and did not run
    overdue: bool  # it did not run when it was last due

    @property
    def state(self) -> str:
        """The last run's verdict. A missed run hides a green one, and never a red one."""
        if self.runs and (self.runs[-1].verdict in _BAD or not self.overdue):
            return self.runs[-1].verdict
        return NOT_RUN


class _Duty(NamedTuple):
    """When a leg should have run."""

    starts: list[float]  # oldest first
    budget: float  # it has ended so long after a start: its own and that of the legs before it


def find_states(site: Site, runs: Sequence[PastRun], start: float, now: float) -> list[TrackState]:
    """Judge each leg that gate.yaml schedules or that ran in the period, the worst first."""
    scheduled = [run for run in runs if run.schedule and not run.is_trial]
    duties = dict(_find_duties(site, scheduled, start, now))
    by_track = _split_tracks(scheduled, list(duties))
    states = []
    for track in {**duties, **by_track}:
        own = by_track.get(track, [])
        last = own[-1].created if own else 0
        # Where gate.yaml does not know the schedule, only the period before shows what to expect.
        is_expected = track.schedule not in site.schedules and last >= start - (now - start)
        if track in duties or last >= start or is_expected:
            states.append(_judge_track(track, own, duties.get(track), start, now))
    return sorted(states, key=_rank)


def _rank(state: TrackState) -> tuple[int, float, str, str, int]:
    """Order by state, and then by how recent the last trouble was."""
    urgency = _WORST_FIRST.index(state.state) if state.state in _WORST_FIRST else len(_WORST_FIRST)
    trouble = state.incidents[-1].runs[-1].created // _DAY if state.incidents else 0
    return urgency, -trouble, state.track.workload, state.track.cluster, state.track.nodes or 0


def _judge_track(
    track: Track, runs: list[PastRun], duty: _Duty | None, start: float, now: float
) -> TrackState:
    counted, times = [run for run in runs if not run.set_aside], [run.created for run in runs]
    missed, overdue = [], not times or times[-1] < start
    if duty and (due := [time for time in duty.starts if time + duty.budget <= now]):
        missed = [time for time in _find_missed(duty.starts, times) if time <= due[-1]]
        overdue = not times or due[-1] in missed
        missed = [time for time in missed if time >= start or time == due[-1]]
    return TrackState(track, duty is not None, counted, find_incidents(counted), missed, overdue)


def _find_missed(starts: list[float], times: list[float]) -> Iterator[float]:
    """Yield each start that no run followed, other than those before the very first run."""
    early = min([_EARLY, *((b - a) / 2 for a, b in pairwise(starts))])
    for due, following in pairwise([*starts, float("inf")]):
        earlier = bisect_left(times, due - early)
        if earlier == bisect_left(times, following - early) and (earlier or not times):
            yield due


def find_incidents(runs: Sequence[PastRun]) -> list[Incident]:
    """Join each streak into one incident. A run that could not tell ends errors, but no red."""
    incidents = []
    streak: list[PastRun] = []
    for run in runs:
        if run.verdict in _BAD:
            streak.append(run)
        elif streak and (run.verdict.is_green or all(r.verdict == Verdict.ERROR for r in streak)):
            incidents.append(Incident(streak, run))
            streak = []
    return [*incidents, Incident(streak, None)] if streak else incidents


# What gate.yaml schedules


def _find_duties(
    site: Site, runs: list[PastRun], start: float, now: float
) -> Iterator[tuple[Track, _Duty]]:
    by_schedule = group_by(runs, lambda run: run.schedule)
    for name, schedule in site.schedules.items():
        for cluster in _find_clusters(site, name, by_schedule.get(name, []), now):
            starts, budget = _list_starts(schedule.cron, start, now), 0.0
            for leg in plan_legs(site, name, cluster):
                budget += leg.budget
                nodes = leg.nodes or (leg.workload.required_nodes if leg.workload else None)
                yield Track(leg.name, cluster.name, nodes, name), _Duty(starts, budget)


def _find_clusters(site: Site, name: str, runs: list[PastRun], now: float) -> list[Cluster]:
    """Return where a schedule is in use. One that came with the gate is, once it has run."""
    schedule = site.schedules[name]
    is_recent = bool(runs) and runs[-1].created > now - _IN_USE
    if (is_shipped(site, name) and not runs) or not (schedule.cron or is_recent):
        return []
    # With no `cluster`, the scheduler's own command may name one.
    used = sorted({run.cluster for run in runs if run.created > runs[-1].created - _IN_USE})
    names: Sequence[str | None] = used if used and not schedule.cluster else [schedule.cluster]
    clusters = []
    for each in names:
        with suppress(InputError):  # its runs are still listed
            clusters.append(site.cluster(each))
    # Trying a shipped schedule on the CPU once is no promise to run it every night.
    return [each for each in clusters if is_recent or not (each.on_cpu and is_shipped(site, name))]


def _list_starts(cron: str | None, start: float, now: float) -> list[float]:
    """List when a cron line was due in the period, and twice before it."""
    starts: list[float] = []
    with suppress(ValueError):  # it has no line, or one that `gate validate` refuses
        for due in CronSim(cron_line(cron or ""), datetime.fromtimestamp(now), reverse=True):
            starts.append(due.timestamp())
            if len(starts) > 1 and starts[-2] < start:
                break
    return starts[::-1]


# The runs of each leg


def _split_tracks(runs: list[PastRun], planned: list[Track]) -> dict[Track, list[PastRun]]:
    """Group runs by leg. One that failed before its scale was known takes a scale its day lacks."""
    tracks: dict[Track, list[PastRun]] = {}
    legs = group_by(runs, lambda run: Track(run.workload, run.cluster, None, run.schedule or ""))
    for leg, own in legs.items():
        intended = [track.nodes for track in planned if track._replace(nodes=None) == leg]
        usual = intended or [next((run.scale for run in own if run.scale), None)]
        for day in group_by(own, lambda run: run.created // _DAY).values():
            known = sorted({run.scale for run in day if run.scale})
            lacking = iter([scale for scale in usual if scale not in known])
            scales = [run.scale or next(lacking, usual[0]) for run in day]
            for run, scale in zip(day, scales, strict=True):
                tracks.setdefault(leg._replace(nodes=scale), []).append(run)
            usual = intended or list(dict.fromkeys(scales))
    return tracks

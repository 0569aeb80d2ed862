"""The tracks that a workload's runs fall into, and when gate.yaml wants each to run."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from cronsim import CronSim

from gate.config.schedule import PlannedLeg, cron_line, is_shipped, plan_legs
from gate.config.site import Cluster, Site
from gate.core.errors import InputError
from gate.store.past_runs import PastRun
from gate.trends.alerts import DAY, group_by
from gate.verdict.metrics import plural

_IN_USE = 30 * DAY  # after so long, a run no longer shows that its schedule is in use there
_EARLY = DAY / 2  # the scheduler's time zone may be another than this machine's


class Track(NamedTuple):
    """A workload on a cluster, at one scale and in one schedule. Each has a state of its own."""

    workload: str
    cluster: str
    nodes: int | None
    schedule: str  # empty for runs with no schedule
    imported: bool = False
    cron_job: str = ""  # of a second job with no schedule

    @property
    def detail(self) -> str:
        """What tells it from its workload's other tracks, as in `2 nodes, nightly`."""
        nodes = plural(self.nodes, "node") if self.nodes else ""
        return ", ".join(filter(None, (nodes, self.source)))

    @property
    def source(self) -> str:
        return "imported" if self.imported else self.schedule or self.cron_job

    @property
    def name(self) -> str:
        return f"{self.workload} on {self.cluster}" + (f" ({self.detail})" if self.detail else "")


class Duty(NamedTuple):
    """When a leg should have run."""

    starts: list[float]  # oldest first
    budget: float  # it has ended so long after a start: its own and that of the legs before it


def find_missed(starts: list[float], times: list[float]) -> Iterator[float]:
    """Yield each start that no run followed, other than those before the very first run."""
    early = min([_EARLY, *((b - a) / 2 for a, b in pairwise(starts))])
    for due, following in pairwise([*starts, float("inf")]):
        earlier = bisect_left(times, due - early)
        if earlier == bisect_left(times, following - early) and (earlier or not times):
            yield due


# What gate.yaml schedules


def find_duties(
    site: Site, runs: list[PastRun], start: float, now: float
) -> Iterator[tuple[Track, Duty]]:
    """Yield each leg of the schedules that are in use, with its starts since `start`."""
    by_schedule = group_by(runs, lambda run: run.schedule)
    for name, schedule in site.schedules.items():
        own = by_schedule.get(name, [])
        for cluster in _find_clusters(site, name, own, now):
            legs = plan_legs(site, name, cluster)
            # In a shared home, another gate.yaml may have a schedule of a shipped one's name.
            if is_shipped(site, name) and {x.name for x in legs}.isdisjoint(
                r.workload for r in own
            ):
                continue
            starts, budget = _list_starts(schedule.cron, start, now), 0.0
            for leg in legs:
                budget += leg.budget
                workload, nodes = _name_leg(leg)
                yield Track(workload, cluster.name, nodes, name), Duty(starts, budget)


def is_listed(site: Site, track: Track) -> bool:
    """Tell whether a schedule of the site's own has this leg, however long ago it last ran."""
    schedule = site.schedules.get(track.schedule)
    if not schedule or is_shipped(site, track.schedule):
        return False
    with suppress(InputError):  # its cluster is gone
        legs = plan_legs(site, track.schedule, site.cluster(track.cluster))
        is_here = schedule.cluster in (None, track.cluster)
        return is_here and (track.workload, track.nodes) in map(_name_leg, legs)
    return False


def _name_leg(leg: PlannedLeg) -> tuple[str, int | None]:
    return leg.name, leg.nodes or (leg.workload.required_nodes if leg.workload else None)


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


# The runs of each track


def split_tracks(runs: list[PastRun], planned: list[Track]) -> dict[Track, list[PastRun]]:
    """Group runs by track. One that failed before it had a scale takes one that its day lacks."""
    tracks: dict[Track, list[PastRun]] = {}
    legs = group_by(
        runs, lambda r: Track(r.workload, r.cluster, None, r.schedule or "", r.imported, r.cron_job)
    )
    for leg, own in legs.items():
        intended = [track.nodes for track in planned if track._replace(nodes=None) == leg]
        usual = intended or [next((run.scale for run in own if run.scale), None)]
        for day in group_by(own, lambda run: run.created // DAY).values():
            known = sorted({run.scale for run in day if run.scale})
            lacking = iter([scale for scale in usual if scale not in known])
            scales = [run.scale or next(lacking, usual[0]) for run in day]
            for run, scale in zip(day, scales, strict=True):
                tracks.setdefault(leg._replace(nodes=scale), []).append(run)
            usual = intended or list(dict.fromkeys(scales))
    return tracks

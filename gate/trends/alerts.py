"""The steps and drift in each series of nights, and whether they still stand."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from gate.core.enums import Verdict
from gate.store.past_runs import PastRun
from gate.trends.drift import Change, find_alerts


@dataclass(frozen=True)
class Alert:
    kind: str  # "step" or "drift"
    variant: str
    since: str  # an ISO date and time
    change: float  # -0.025 is 2.5% slower
    workload: str
    cluster: str
    fingerprint: str
    baseline: str  # its identity
    run: str  # the first that has it
    summary: str


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def alerts_in(runs: list[PastRun], accepted: dict[str, float]) -> tuple[list[Alert], list[Alert]]:
    """Those that stand, and those of series that ended. `accepted` holds times by run."""
    standing: list[Alert] = []
    past: list[Alert] = []
    for group in group_by(runs, lambda run: (run.workload, run.cluster)).values():
        everything = nightly_series(group)
        moves = [accepted[run.run] for run in group if run.run in accepted]
        for series in everything:
            if alerts := list(_alerts(series)):
                last = series[-1]
                ended = last.created < max(moves, default=0) or _succeeded(last, everything)
                (past if ended else standing).extend(alerts)
    return sorted(standing, key=_order), sorted(past, key=_order)


def _order(alert: Alert) -> tuple[str, ...]:
    return alert.since, alert.workload, alert.cluster, alert.variant


def _succeeded(last: PastRun, everything: list[list[PastRun]]) -> bool:
    """Whether the nights went on in another series. Another scale runs beside it, not after it."""
    return any(
        first.created > last.created
        and first.node_count == last.node_count
        and (track(first) == track(last) or (first.schedule and not last.schedule))
        for first in (series[0] for series in everything)
    )


def _alerts(series: list[PastRun]) -> Iterator[Alert]:
    measured = (
        (variant.name, variant.ratio, run)
        for run in series
        for variant in run.variants
        if variant.ratio and variant.ratio > 0 and variant.verdict != Verdict.ERROR
    )
    for name, nights in group_by(measured, lambda night: night[0]).items():
        for change in find_alerts([ratio for _, ratio, _ in nights]):
            yield _alert(change, name, nights[change.index][2])


def _alert(change: Change, variant: str, run: PastRun) -> Alert:
    since = iso_time(run.created)
    size = f"{abs(change.change):.1%} {'slower' if change.change < 0 else 'faster'}"
    what = f"has been {size}" if change.kind == "step" else f"has drifted {size}"
    build = f", from {run.candidate.label} on" if run.candidate else ""
    return Alert(
        kind=change.kind,
        variant=variant,
        since=since,
        change=round(change.change, 5),
        workload=run.workload,
        cluster=run.cluster,
        fingerprint=run.fingerprint,
        baseline=run.baseline.identity if run.baseline else "",
        run=run.run,
        summary=f"{variant} of {run.workload} on {run.cluster} {what} since {since[:10]}{build}.",
    )


# Which runs follow one line of builds from night to night, and so may raise an alert.

_HOUR, _DAY = 3600, 86400
# What changes in a build's name each night: a date, a number, a commit, the day of the week.
_CHANGING = re.compile(r"[^\W_]*\d[^\W_]*|(?:mon|tues|wednes|thurs|fri|satur|sun)day", re.I)

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def comparable(run: PastRun) -> tuple[str, ...]:
    """Equal for runs whose figures may be held against each other."""
    return run.workload, run.cluster, run.fingerprint, run.baseline.identity if run.baseline else ""


def has_known_baseline(run: PastRun) -> bool:
    return bool(run.baseline and run.baseline.identity)


def track(run: PastRun) -> str:
    """Where a run's candidates come from."""
    if run.imported:
        return "imported"
    if run.schedule:
        return f"schedule {run.schedule}"
    return "builds " + _CHANGING.sub("#", run.candidate.label if run.candidate else "")


def nightly_series(runs: Iterable[PastRun]) -> list[list[PastRun]]:
    """Each has one workload, cluster, fingerprint, baseline and track, and is oldest first."""
    usable = (run for run in runs if _has_a_ratio(run) and not (run.bisect or run.set_aside))
    alike = group_by(usable, lambda run: (run.workload, run.cluster, run.fingerprint))
    return [
        series
        for group in alike.values()
        for nights in _tracks(group)
        for series in group_by(nights, comparable).values()
    ]


def _has_a_ratio(run: PastRun) -> bool:
    return has_known_baseline(run) and any(variant.ratio for variant in run.variants)


def _tracks(runs: list[PastRun]) -> list[list[PastRun]]:
    """Without a schedule, a day belongs to the longest track that ran on it; the rest is trials."""
    tracks = group_by(runs, track).values()
    known = [nights for nights in tracks if nights[0].schedule or nights[0].imported]
    others = [_one_a_day(t) for t in tracks if not (t[0].schedule or t[0].imported)]
    taken = {run.created // _DAY for nights in known for run in nights}
    for nights in sorted(others, key=len, reverse=True):
        known.append([run for run in nights if run.created // _DAY not in taken])
        taken.update(run.created // _DAY for run in nights)
    return known


def _one_a_day(runs: list[PastRun]) -> list[PastRun]:
    """The one nearest the usual hour: an afternoon of repeats is one piece of evidence."""
    hours = Counter(hour % 24 for hour in sorted({run.created // _HOUR for run in runs}))
    usual = (hours.most_common(1)[0][0] + 0.5) * _HOUR
    days = group_by(runs, lambda run: round((run.created - usual) / _DAY))
    return [
        min(same_day, key=lambda run: abs(run.created - usual - day * _DAY))
        for day, same_day in days.items()
    ]


# Nodes on which the very same baseline is slow again and again.

SLOW = 0.98  # of the usual speed
LEAST_SLOW_RUNS = 3
NEWEST_OF_A_BUILD = 100
NEWEST_OF_A_NODE = 10  # so that a repaired node leaves the list
NEWEST_OF_A_CLUSTER = 1000


@dataclass(frozen=True)
class SlowNode:
    node: str
    cluster: str
    slow_runs: int
    runs: int  # its newest that can be compared
    change: float  # the median of its slow runs: -0.05 is 5% below the usual speed
    last_run: str
    summary: str


class _Reading(NamedTuple):
    run: PastRun
    speed: float  # as a share of the usual


def slow_nodes(runs: list[PastRun]) -> list[SlowNode]:
    usable = (run for run in runs if run.nodes and has_known_baseline(run) and not run.set_aside)
    groups = group_by(usable, comparable).values()
    readings = [reading for group in groups for reading in _readings(group[-NEWEST_OF_A_BUILD:])]
    readings.sort(key=lambda reading: reading.run.created)
    clusters = group_by(readings, lambda reading: reading.run.cluster).values()
    return [node for cluster in clusters for node in _blamed(cluster[-NEWEST_OF_A_CLUSTER:])]


def _readings(runs: list[PastRun]) -> Iterator[_Reading]:
    """The usual speed is the upper quartile, which holds even if most runs had the slow node."""
    speeds = [
        {v.name: speed for v in run.variants if (speed := v.baseline.speed) and speed > 0}
        for run in runs
    ]
    variants = group_by((pair for own in speeds for pair in own.items()), lambda pair: pair[0])
    usual = {
        name: sorted(pairs)[len(pairs) * 3 // 4][1]
        for name, pairs in variants.items()
        if len(pairs) > LEAST_SLOW_RUNS
    }
    for run, own in zip(runs, speeds, strict=True):
        if shares := [speed / usual[name] for name, speed in own.items() if name in usual]:
            yield _Reading(run, fmean(shares))


def _blamed(readings: list[_Reading]) -> Iterator[SlowNode]:
    """A slow node slows its partners, so the runs that it explains are not held against them."""
    while suspects := list(_suspects(readings)):
        most = max(map(_evidence, suspects))
        worst = {suspect.node: suspect for suspect in suspects if _evidence(suspect) == most}
        yield from worst.values()
        readings = [reading for reading in readings if worst.keys().isdisjoint(reading.run.nodes)]


def _evidence(suspect: SlowNode) -> tuple[float, int]:
    return suspect.slow_runs**2 / suspect.runs, suspect.slow_runs


def _suspects(readings: list[_Reading]) -> Iterator[SlowNode]:
    places = ((node, index) for index, each in enumerate(readings) for node in each.run.nodes)
    for node, own in sorted(group_by(places, lambda place: place[0]).items()):
        newest = [index for _, index in own[-NEWEST_OF_A_NODE:]]
        slow = [index for index in newest if readings[index].speed < SLOW]
        if len(slow) < max(LEAST_SLOW_RUNS, 0.7 * len(newest)):
            continue
        speed = median(readings[index].speed for index in slow)
        # Where the other nodes have been as slow since, it is the cluster that changed.
        others = [each.speed for each in readings[slow[0] :] if node not in each.run.nodes]
        if others and speed < SLOW * median(others):
            yield _slow_node(node, len(slow), len(newest), speed, readings[slow[-1]].run)


def _slow_node(node: str, slow: int, runs: int, speed: float, last: PastRun) -> SlowNode:
    summary = (
        f"With {node} on {last.cluster}, the baseline was slow in {slow} of the last {runs} runs, "
        f"by {1 - speed:.1%}."
    )
    return SlowNode(node, last.cluster, slow, runs, round(speed - 1, 4), last.run, summary)

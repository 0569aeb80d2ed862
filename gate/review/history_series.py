"""Which runs follow one line of builds from night to night, and so may raise an alert."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from gate.records.history_runs import PastRun

_HOUR, _DAY = 3600, 86400
# What changes in a build's name each night: a date, a number, a commit, the day of the week.
_CHANGING = re.compile(r"[^\W_]*\d[^\W_]*|(?:mon|tues|wednes|thurs|fri|satur|sun)day", re.I)

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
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
    alike = grouped(usable, lambda run: (run.workload, run.cluster, run.fingerprint))
    return [
        series
        for group in alike.values()
        for nights in _tracks(group)
        for series in grouped(nights, comparable).values()
    ]


def _has_a_ratio(run: PastRun) -> bool:
    return has_known_baseline(run) and any(variant.ratio for variant in run.variants)


def _tracks(runs: list[PastRun]) -> list[list[PastRun]]:
    """Without a schedule, a day belongs to the longest track that ran on it; the rest is trials."""
    tracks = grouped(runs, track).values()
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
    days = grouped(runs, lambda run: round((run.created - usual) / _DAY))
    return [
        min(same_day, key=lambda run: abs(run.created - usual - day * _DAY))
        for day, same_day in days.items()
    ]

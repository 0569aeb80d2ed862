"""Alerts: the shifts and drift in each series of nights, and whether they are still current."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import TypeVar

from gate.core.enums import Verdict
from gate.core.naming import describe_build
from gate.store.past_runs import PastRun
from gate.trends.drift import Change, find_alerts

_HOUR, _DAY = 3600, 86400
# What changes in a build's name each night: a date, a number, a commit, the day of the week.
_CHANGING = re.compile(r"[^\W_]*\d[^\W_]*|(?:mon|tues|wednes|thurs|fri|satur|sun)day", re.I)

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Alert:
    """A lasting change in one variant's ratios."""

    kind: str  # "step" (a shift) or "drift"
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


def collect_alerts(
    runs: list[PastRun], accepted: dict[str, float]
) -> tuple[list[Alert], list[Alert]]:
    """Return the current alerts, and those of ended series. `accepted` holds times by run."""
    current: list[Alert] = []
    past: list[Alert] = []
    for group in group_by(runs, lambda run: (run.workload, run.cluster)).values():
        all_series = _nightly_series(group)
        moves = [accepted[run.run] for run in group if run.run in accepted]
        for series in all_series:
            if alerts := list(_alerts(series)):
                last = series[-1]
                ended = last.created < max(moves, default=0) or _has_successor(last, all_series)
                (past if ended else current).extend(alerts)
    order = attrgetter("since", "workload", "cluster", "variant")
    return sorted(current, key=order), sorted(past, key=order)


def _has_successor(last: PastRun, all_series: list[list[PastRun]]) -> bool:
    """Return whether the nights went on in another series. Another scale is no successor."""
    return any(
        first.created > last.created
        and first.node_count == last.node_count
        and (_track(first) == _track(last) or (first.schedule and not last.schedule))
        for first in (series[0] for series in all_series)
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
    build = f", from {describe_build(run.candidate)} on" if run.candidate else ""
    return Alert(
        kind=change.kind,
        variant=variant,
        since=since,
        change=round(change.change, 5),
        workload=run.workload,
        cluster=run.cluster,
        fingerprint=run.fingerprint,
        baseline=run.baseline_identity,
        run=run.run,
        summary=f"{variant} of {run.workload} on {run.cluster} {what} since {since[:10]}{build}.",
    )


# Series: the runs that follow one line of builds from night to night


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items by a key, keeping their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def comparison_key(run: PastRun) -> tuple[str, ...]:
    """Return a key that is equal for runs whose figures may be compared."""
    return run.workload, run.cluster, run.fingerprint, run.baseline_identity


def _track(run: PastRun) -> str:
    """Name where a run's candidates come from."""
    if run.imported:
        return "imported"
    if run.schedule:
        return f"schedule {run.schedule}"
    typed = (run.candidate.given or run.candidate.label) if run.candidate else ""
    return "builds " + _CHANGING.sub("#", typed)


def _nightly_series(runs: Iterable[PastRun]) -> list[list[PastRun]]:
    """Split a workload's runs on a cluster into series of one fingerprint, baseline and track."""
    measured = (run for run in runs if any(variant.ratio for variant in run.variants))
    usable = (r for r in measured if r.baseline_identity and r.counts)
    return [
        series
        for group in group_by(usable, lambda run: run.fingerprint).values()
        for nights in _tracks(group)
        for series in group_by(nights, comparison_key).values()
    ]


def _tracks(runs: list[PastRun]) -> list[list[PastRun]]:
    """Group runs by track. An unscheduled day goes to its longest track; the rest are trials."""
    tracks = group_by(runs, _track).values()
    known = [nights for nights in tracks if nights[0].schedule or nights[0].imported]
    others = [_one_a_day(t) for t in tracks if not (t[0].schedule or t[0].imported)]
    taken = {run.created // _DAY for nights in known for run in nights}
    for nights in sorted(others, key=len, reverse=True):
        known.append([run for run in nights if run.created // _DAY not in taken])
        taken.update(run.created // _DAY for run in nights)
    return known


def _one_a_day(runs: list[PastRun]) -> list[PastRun]:
    """Keep each day's run nearest the usual hour: repeats are one piece of evidence."""
    hours = Counter(hour % 24 for hour in sorted({run.created // _HOUR for run in runs}))
    usual = (hours.most_common(1)[0][0] + 0.5) * _HOUR
    days = group_by(runs, lambda run: round((run.created - usual) / _DAY))
    return [
        min(same_day, key=lambda run: abs(run.created - usual - day * _DAY))
        for day, same_day in days.items()
    ]

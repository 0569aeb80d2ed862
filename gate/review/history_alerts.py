"""The steps and drift in each series of nights, and whether they still stand."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from gate.records.history_runs import PastRun
from gate.review.drift import Change, find_alerts
from gate.review.history_series import grouped, nightly_series, track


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
    for group in grouped(runs, lambda run: (run.workload, run.cluster)).values():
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
        if variant.ratio and variant.ratio > 0 and variant.verdict != "error"
    )
    for name, nights in grouped(measured, lambda night: night[0]).items():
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

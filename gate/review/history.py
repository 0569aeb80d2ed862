"""Past runs, and what they show together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from gate.records.history_marks import acceptance_times
from gate.records.history_runs import PastRun, past_runs
from gate.records.home import Home
from gate.records.imported_runs import imported_runs
from gate.review.history_alerts import Alert, alerts_in, iso_time
from gate.review.history_series import grouped
from gate.review.slow_nodes import SlowNode, slow_nodes


@dataclass(frozen=True)
class FingerprintChange:
    workload: str
    cluster: str
    run: str  # the first with the new fingerprint
    since: str
    before: str
    after: str
    summary: str


@dataclass(frozen=True)
class History:
    runs: list[PastRun]  # oldest first
    alerts: list[Alert]  # those that stand
    past_alerts: list[Alert]  # against a baseline or a fingerprint that was since replaced
    fingerprint_changes: list[FingerprintChange]
    slow_nodes: list[SlowNode]
    warnings: list[str]  # what could not be read


def load_runs(
    home: Home, workload: str | None, cluster: str | None, warnings: list[str]
) -> list[PastRun]:
    """Oldest first. What cannot be read is named in `warnings`."""
    runs = imported_runs(home, workload, warnings) + past_runs(home, workload, warnings)
    return sorted((run for run in runs if cluster in (None, run.cluster)), key=lambda r: r.created)


def load_history(home: Home, workload: str | None = None, cluster: str | None = None) -> History:
    warnings: list[str] = []
    runs = load_runs(home, workload, cluster, warnings)
    alerts, past_alerts = alerts_in(runs, acceptance_times(home))
    changes = sorted(_fingerprint_changes(runs), key=lambda change: change.since)
    return History(runs, alerts, past_alerts, changes, slow_nodes(runs), warnings)


def _fingerprint_changes(runs: list[PastRun]) -> Iterator[FingerprintChange]:
    """Only a fingerprint's first run is news: two scales may take turns for years."""
    known = (run for run in runs if run.fingerprint)
    for group in grouped(known, lambda run: (run.workload, run.cluster)).values():
        seen = {group[0].fingerprint}
        for before, run in pairwise(group):
            if run.fingerprint not in seen:
                seen.add(run.fingerprint)
                yield _change(before.fingerprint, run)


def _change(before: str, run: PastRun) -> FingerprintChange:
    since, after = iso_time(run.created), run.fingerprint
    summary = (
        f"The fingerprint of {run.workload} on {run.cluster} changed on {since[:10]} "
        f"from {before} to {after}; figures are not compared across it."
    )
    return FingerprintChange(run.workload, run.cluster, run.run, since, before, after, summary)

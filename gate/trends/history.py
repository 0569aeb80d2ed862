"""Past runs, and what they show together."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from gate.config.loader import suggest
from gate.config.site import Site
from gate.config.workload import find_workload, load_workload, workload_files
from gate.core.errors import InputError, input_error
from gate.store.home import Home, acceptance_times, workload_of
from gate.store.imported import load_imported_runs, load_measurements
from gate.store.past_runs import PastRun, PendingRun, load_past_runs, load_pending_runs
from gate.trends.alerts import DAY, Alert, collect_alerts
from gate.trends.fingerprints import FingerprintChange, Setups, find_changes
from gate.trends.scaling import Scaling, measure_scaling
from gate.trends.slow_nodes import SlowNode, find_slow_nodes
from gate.trends.state import TrackState, find_states
from gate.trends.trials import mark_pending_trials, mark_trials


@dataclass(frozen=True)
class Present:
    """The runs, and how each workload stands by them."""

    runs: list[PastRun]  # oldest first
    alerts: list[Alert]  # the current ones
    past_alerts: list[Alert]  # the ratios came back, or the baseline or fingerprint was replaced
    warnings: list[str]  # what could not be read
    states: list[TrackState]  # the worst first
    in_flight: list[PendingRun]
    # The period in which missed runs are listed.
    start: float
    now: float


@dataclass(frozen=True)
class History(Present):
    """All that past runs show together, as `gate history` gives it."""

    fingerprint_changes: list[FingerprintChange]
    slow_nodes: list[SlowNode]
    scaling: list[Scaling]


def load_runs(
    home: Home, workload: str | None, cluster: str | None, warnings: list[str]
) -> list[PastRun]:
    """Read the recorded and imported runs, oldest first. Name the unreadable in `warnings`."""
    runs = load_imported_runs(home, workload, warnings) + load_past_runs(home, workload, warnings)
    chosen = (run for run in runs if cluster in (None, run.cluster))
    return mark_trials(sorted(chosen, key=lambda run: run.created))


def load_present(
    home: Home,
    workload: str | None = None,
    cluster: str | None = None,
    site: Site | None = None,
    days: int = 30,
    now: float | None = None,
) -> Present:
    """Read the runs, and find their alerts and each workload's state."""
    warnings: list[str] = []
    now = now or time.time()
    runs, accepted = load_runs(home, workload, cluster, warnings), acceptance_times(home)
    runs = [replace(run, accepted=True) if run.run in accepted else run for run in runs]
    pending = load_pending_runs(home, workload, {run.run for run in runs}, now)
    start = max(now - days * DAY, 0)
    pending = [run for run in pending if cluster in (None, run.cluster)]
    pending = [run for run in pending if run.created >= start or not run.is_lost]
    alerts, past_alerts = collect_alerts(runs, accepted)
    # With no gate.yaml, the shipped schedules need not be the ones that made these runs.
    site = site if site and site.file and not site.document.findings else None
    states = [
        state
        for state in find_states(site, runs, pending, alerts, start, now)
        if workload in (None, state.track.workload) and cluster in (None, state.track.cluster)
    ]
    if retired := {run.run for s in states if s.retired and s.alerts for run in s.runs}:
        alerts, past_alerts = collect_alerts(runs, accepted, retired)
        states = [replace(state, alerts=[]) if state.retired else state for state in states]
    pending = mark_pending_trials(pending, states)
    return Present(runs, alerts, past_alerts, warnings, states, pending, start, now)


def load_history(
    home: Home,
    workload: str | None = None,
    cluster: str | None = None,
    site: Site | None = None,
    days: int = 30,
) -> History:
    """Load the present, and find the changes of fingerprint, the slow nodes and the scaling."""
    present = load_present(home, workload, cluster, site, days)
    runs = present.runs
    setups = Setups(home, runs)
    return History(
        **vars(present),
        fingerprint_changes=find_changes(runs, setups),
        slow_nodes=find_slow_nodes(runs),
        scaling=measure_scaling(runs, setups),
    )


# The names that a user types


def resolve_workload(site: Site, home: Home, reference: str) -> str:
    """Resolve a name or a file's path. A workload that has runs needs no file."""
    known = set(map(workload_of, home.run_ids()))
    if reference not in known:
        known |= {line.workload for line in load_measurements(home, []).values()}
    if reference in known:
        return reference
    try:
        file = find_workload(reference, site.root)
    except InputError:
        fix = suggest(reference, {*known, *workload_files(site.root)})
        raise input_error("workload", f"no workload is called `{reference}`", fix) from None
    return load_workload(file, site.root, trust_shipped=True).name


def check_cluster(site: Site, name: str | None, others: Collection[str]) -> None:
    """Raise InputError if a named cluster is neither the site's nor among `others`."""
    known = {*site.clusters, *others}
    if name is not None and name not in known:
        raise input_error("cluster", f"no cluster is called `{name}`", suggest(name, known))

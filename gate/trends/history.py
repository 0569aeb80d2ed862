"""Past runs, and what they show together."""

from collections.abc import Collection
from dataclasses import dataclass

from gate.config.loader import suggest
from gate.config.site import Site
from gate.config.workload import find_workload, load_workload, workload_files
from gate.core.errors import InputError, input_error
from gate.store.home import Home, acceptance_times, workload_of
from gate.store.imported import load_imported_runs, load_measurements
from gate.store.past_runs import PastRun, load_past_runs
from gate.trends.alerts import Alert, collect_alerts
from gate.trends.fingerprints import FingerprintChange, Setups, find_changes
from gate.trends.scaling import Scaling, measure_scaling
from gate.trends.slow_nodes import SlowNode, find_slow_nodes


@dataclass(frozen=True)
class History:
    """Past runs and what they show together, as `gate history --json` gives them."""

    runs: list[PastRun]  # oldest first
    alerts: list[Alert]  # the current ones
    past_alerts: list[Alert]  # against a baseline or a fingerprint that was since replaced
    fingerprint_changes: list[FingerprintChange]
    slow_nodes: list[SlowNode]
    warnings: list[str]  # what could not be read
    scaling: list[Scaling]


def load_runs(
    home: Home, workload: str | None, cluster: str | None, warnings: list[str]
) -> list[PastRun]:
    """Read the recorded and imported runs, oldest first. Name the unreadable in `warnings`."""
    runs = load_imported_runs(home, workload, warnings) + load_past_runs(home, workload, warnings)
    return sorted((run for run in runs if cluster in (None, run.cluster)), key=lambda r: r.created)


def load_history(home: Home, workload: str | None = None, cluster: str | None = None) -> History:
    """Read the runs, and find their alerts, changes of fingerprint, slow nodes and scaling."""
    warnings: list[str] = []
    runs = load_runs(home, workload, cluster, warnings)
    alerts, past_alerts = collect_alerts(runs, acceptance_times(home))
    setups = Setups(home, runs)
    changes, scaling = find_changes(runs, setups), measure_scaling(runs, setups)
    return History(runs, alerts, past_alerts, changes, find_slow_nodes(runs), warnings, scaling)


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

"""From the names that a user types to the workloads and runs of the history."""

from __future__ import annotations

from collections.abc import Collection

from gate.config.catalog import find_workload, load_workload, workload_files
from gate.config.schema import nearest
from gate.config.site import Site
from gate.model.errors import InputError, refusal
from gate.records import results
from gate.records.home import Home, workload_of
from gate.records.imported import marks_folder, stored_measurements
from gate.records.imported_runs import imported_runs


def workload_name(site: Site, home: Home, reference: str) -> str:
    """From a name or a file's path. A workload that has runs needs no file."""
    known = set(map(workload_of, home.run_ids()))
    if reference not in known:
        known |= {line.workload for line in stored_measurements(home, []).values()}
    if reference in known:
        return reference
    try:
        file = find_workload(reference, site.root)
    except InputError:
        fix = nearest(reference, {*known, *workload_files(site.root)})
        raise refusal("workload", f"no workload is called `{reference}`", fix) from None
    return load_workload(file, site.root, trust_shipped=True).name


def check_cluster(site: Site, name: str | None, others: Collection[str]) -> None:
    known = {*site.clusters, *others}
    if name is not None and name not in known:
        raise refusal("cluster", f"no cluster is called `{name}`", nearest(name, known))


def set_aside(home: Home, reference: str, reason: str | None) -> str:
    """None takes it back. Returns the run's id."""
    if reason is not None and not reason.strip():
        raise refusal("option", "setting a run aside needs a reason", 'add --reason "..."')
    if reference.startswith("imported-"):
        found = [run.run for run in imported_runs(home, None, []) if reference in run.run]
        if len(found) != 1:
            cause = f"{len(found)} imported runs match `{reference}`"
            raise refusal("run", cause, "`gate history` lists them")
        folder = marks_folder(home, found[0])
        folder.path.mkdir(parents=True, exist_ok=True)
    else:
        folder = home.find(reference)
    results.set_aside(folder, reason and reason.strip())
    return folder.path.name

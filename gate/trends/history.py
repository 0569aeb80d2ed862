"""Past runs, and what they show together."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import TextIO

from gate.config.loader import suggest
from gate.config.site import Site
from gate.config.workload import find_workload, load_workload, workload_files
from gate.core.enums import Side
from gate.core.errors import InputError, input_error
from gate.store.home import Home, acceptance_times, mark_set_aside, workload_of
from gate.store.past_runs import (
    Figures,
    PastBuild,
    PastRun,
    PastVariant,
    load_imported_runs,
    load_measurements,
    load_past_runs,
    marks_folder,
)
from gate.trends.alerts import Alert, SlowNode, alerts_in, group_by, iso_time, slow_nodes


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
    runs = load_imported_runs(home, workload, warnings) + load_past_runs(home, workload, warnings)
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
    for group in group_by(known, lambda run: (run.workload, run.cluster)).values():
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


# From the names that a user types to the workloads and runs of the history.


def workload_name(site: Site, home: Home, reference: str) -> str:
    """From a name or a file's path. A workload that has runs needs no file."""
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
    known = {*site.clusters, *others}
    if name is not None and name not in known:
        raise input_error("cluster", f"no cluster is called `{name}`", suggest(name, known))


def set_aside(home: Home, reference: str, reason: str | None) -> str:
    """None takes it back. Returns the run's id."""
    if reason is not None and not reason.strip():
        raise input_error("option", "setting a run aside needs a reason", 'add --reason "..."')
    if reference.startswith("imported-"):
        found = [run.run for run in load_imported_runs(home, None, []) if reference in run.run]
        if len(found) != 1:
            cause = f"{len(found)} imported runs match `{reference}`"
            raise input_error("run", cause, "`gate history` lists them")
        folder = marks_folder(home, found[0])
        folder.path.mkdir(parents=True, exist_ok=True)
    else:
        folder = home.find(reference)
    mark_set_aside(folder, reason and reason.strip())
    return folder.path.name


# The history as a table, with one row for each run and variant.

_TEXT, _NUMBER = "string", "float64"
_BUILD = dict.fromkeys(("label", "identity", "image", "digest"), _TEXT)
_FIGURES = {
    **dict.fromkeys(("tokens_per_s_per_gpu", "tflops_per_gpu", "step_seconds", "value"), _NUMBER),
    "unit": _TEXT,
    "launches": "int64",
}
_SIDE = _BUILD | _FIGURES
COLUMNS = {  # with their types in pandas
    **dict.fromkeys(("run", "workload", "cluster"), _TEXT),
    "created": "datetime64[ns, UTC]",
    **dict.fromkeys(("run_verdict", "variant", "verdict"), _TEXT),
    **dict.fromkeys(("ratio", "ratio_low", "ratio_high", "tolerance"), _NUMBER),
    **{
        f"{side}_{name}": kind
        for side in (Side.BASELINE, Side.CANDIDATE)
        for name, kind in _SIDE.items()
    },
    **dict.fromkeys(("fingerprint", "schedule", "nodes"), _TEXT),
    "node_hours": _NUMBER,
    **dict.fromkeys(("cause", "summary", "set_aside"), _TEXT),
    **dict.fromkeys(("imported", "scaled_down", "bisect"), "bool"),
}
_FORMULA_STARTS = ("=", "+", "-", "@")
_BUILD_CELLS, _FIGURE_CELLS = attrgetter(*_BUILD), attrgetter(*_FIGURES)


def table_rows(runs: Iterable[PastRun]) -> Iterator[tuple[object, ...]]:
    """In the order of `COLUMNS`. A run that scored no variant still has a row."""
    for run in runs:
        head = run.run, run.workload, run.cluster, iso_time(run.created), run.verdict
        place = run.fingerprint, run.schedule, ",".join(run.nodes) or None, run.node_hours
        notes = run.cause, run.summary, run.set_aside, run.imported, run.scaled_down, run.bisect
        for each in run.variants or [PastVariant("", run.verdict)]:
            judged = each.verdict, each.ratio, *(each.interval or (None, None)), each.tolerance
            sides = _side(run.baseline, each.baseline) + _side(run.candidate, each.candidate)
            yield *head, each.name or None, *judged, *sides, *place, *notes


def _side(build: PastBuild | None, figures: Figures) -> tuple[object, ...]:
    return *(_BUILD_CELLS(build) if build else [None] * len(_BUILD)), *_FIGURE_CELLS(figures)


def write_csv(runs: Iterable[PastRun], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    writer.writerows(map(_harmless, row) for row in table_rows(runs))


def _harmless(cell: object) -> object:
    """A spreadsheet would run such a text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell

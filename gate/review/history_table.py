"""The history as a table, with one row for each run and variant."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import TextIO

from gate.model.launch import BASELINE, CANDIDATE
from gate.records.history_runs import Figures, PastBuild, PastRun, PastVariant
from gate.review.history_alerts import iso_time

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
    **{f"{side}_{name}": kind for side in (BASELINE, CANDIDATE) for name, kind in _SIDE.items()},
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

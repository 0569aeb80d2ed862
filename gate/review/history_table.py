"""The history as a table, with one row for each run and variant."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from gate.model.launch import BASELINE, CANDIDATE
from gate.records.history_runs import PastBuild, PastRun, PastVariant
from gate.review.history_alerts import iso_time

_TEXT, _NUMBER = "string", "float64"
_SIDE = {
    **dict.fromkeys(("label", "identity", "image", "digest"), _TEXT),
    **dict.fromkeys(("tokens_per_s_per_gpu", "tflops_per_gpu", "step_seconds", "value"), _NUMBER),
    "unit": _TEXT,
    "launches": "int64",
}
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
_NO_BUILD = dict.fromkeys(vars(PastBuild("", "")))


def table_rows(runs: Iterable[PastRun]) -> Iterator[list[Any]]:
    """A run that scored no variant still has a row."""
    for run in runs:
        shared = vars(run) | {
            "created": iso_time(run.created),
            "run_verdict": run.verdict,
            "nodes": ",".join(run.nodes) or None,
        }
        for variant in run.variants or [PastVariant("", run.verdict)]:
            cells = shared | _variant_cells(run, variant)
            yield [cells[name] for name in COLUMNS]


def _variant_cells(run: PastRun, variant: PastVariant) -> dict[str, Any]:
    low, high = variant.interval or (None, None)
    cells = vars(variant) | {"variant": variant.name or None, "ratio_low": low, "ratio_high": high}
    for side in (BASELINE, CANDIDATE):
        build = getattr(run, side)
        facts = (vars(build) if build else _NO_BUILD) | vars(getattr(variant, side))
        cells |= {f"{side}_{name}": value for name, value in facts.items()}
    return cells


def write_csv(runs: Iterable[PastRun], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    writer.writerows(map(_harmless, row) for row in table_rows(runs))


def _harmless(cell: object) -> object:
    """A spreadsheet would run such a text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell

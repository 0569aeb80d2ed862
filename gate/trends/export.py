"""The history for programs: as JSON, and as a table with one row for each run and variant."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, TextIO

from gate.core.enums import Side, Verdict
from gate.core.naming import split_version
from gate.core.records import RELEASED_FIGURES, BuildSummary, Score, VariantResult
from gate.core.rundir import FORMAT
from gate.core.text import printable
from gate.store.past_runs import PastRun
from gate.trends.alerts import iso_time
from gate.trends.history import History
from gate.trends.state_records import record_incident, record_state
from gate.verdict.metrics import METRICS

_TEXT, _NUMBER = "string", "float64"
_DIRECTION = "higher_is_better"
_BUILD_KEYS = ("label", "identity", "image", "digest")
_RELEASED_KEYS = {*RELEASED_FIGURES, "unit", "launches"}
_NAME_KEYS = ("name", "version", "commit")
_LAST_COLUMNS = {
    **dict.fromkeys(("fingerprint", "schedule", "nodes"), _TEXT),
    "node_hours": _NUMBER,
    **dict.fromkeys(("cause", "summary", "set_aside"), _TEXT),
    **dict.fromkeys(("imported", "scaled_down", "bisect"), "bool"),
}
_NEWEST_COLUMNS = {
    "node_count": "int64",
    **dict.fromkeys(("required_nodes", "gpus_per_node"), "Int64"),
    **dict.fromkeys(("owner", "label", "url", "quick", "left_out"), _TEXT),
    **dict.fromkeys(("sweep", "trial"), "bool"),
}
_HISTORY_KEYS = (
    *("alerts", "past_alerts", "fingerprint_changes", "slow_nodes", "warnings"),
    *("scaling", "in_flight"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def history_json(history: History) -> str:
    """Return what `gate history --json` prints. Indenting it would take most of the time."""
    runs = [
        _run_keys(run) | {"variants": [*map(_variant_keys, run.variants)]}
        for run in map(_without_losers, history.runs)
    ]
    incidents = [record_incident(s, each) for s in history.states for each in s.incidents]
    document = {
        "format": FORMAT,
        "runs": runs,
        **{key: getattr(history, key) for key in _HISTORY_KEYS},
        "states": [record_state(state, history.start) for state in history.states],
        "incidents": sorted(incidents, key=lambda incident: incident.since),
    }
    return json.dumps(document, default=vars, check_circular=False)


def _without_losers(run: PastRun) -> PastRun:
    """Call a sweep's regressions unjudged: scripts count regressions, and a loser is none."""

    def soften(verdict: Verdict) -> Verdict:
        return Verdict.UNJUDGED if verdict == Verdict.REGRESSION else verdict

    if not run.candidates:
        return run
    variants = tuple(replace(each, verdict=soften(each.verdict)) for each in run.variants)
    return replace(run, verdict=soften(run.verdict), variants=variants)


def _run_keys(run: PastRun) -> dict[str, Any]:
    return {
        "run": run.run,
        "workload": run.workload,
        "cluster": run.cluster,
        "created": float(run.created),
        "verdict": str(run.verdict),
        "summary": run.summary,
        "cause": str(run.cause.kind) if run.cause else None,
        "fingerprint": run.fingerprint,
        "schedule": run.schedule,
        "nodes": run.nodes,
        "node_count": run.node_count,
        "node_hours": run.node_hours or 0,
        "baseline": run.baseline and _build_keys(run.baseline) | _name_keys(run.baseline),
        "candidate": run.candidate and _build_keys(run.candidate) | _name_keys(run.candidate),
        "set_aside": run.set_aside,
        "imported": run.imported,
        "scaled_down": run.scaled_down,
        "bisect": run.bisection is not None,
        "required_nodes": run.scale,
        "gpus_per_node": run.gpus_per_node,
        "owner": run.owner,
        "label": run.label,
        "url": run.url,
        "quick": run.quick,
        "left_out": run.left_out,
        "sweep": bool(run.candidates),
        "trial": run.is_trial,
    }


def _variant_keys(variant: VariantResult) -> dict[str, Any]:
    return {
        "name": variant.name,
        "verdict": variant.verdict,
        "ratio": variant.ratio,
        "interval": variant.interval,
        "tolerance": variant.tolerance,
        "baseline": _score_keys(variant.baseline),
        "candidate": _score_keys(variant.candidate),
    }


def _build_keys(build: BuildSummary | None) -> dict[str, Any]:
    return {key: getattr(build, key, None) for key in _BUILD_KEYS}


def _name_keys(build: BuildSummary | None) -> dict[str, Any]:
    values = (build.name, *split_version(build.library_version)) if build else (None,) * 3
    return dict(zip(_NAME_KEYS, values, strict=True))


def _score_keys(score: Score) -> dict[str, Any]:
    figures = {metric.key: score.get(metric.key) for metric in METRICS if metric.in_history}
    others = {"unit": score.unit, "launches": score.launches, _DIRECTION: score.higher_is_better}
    return figures | others


def _split_scores(score: Score) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the first release's keys, and those added since: a column never changes its place."""
    keys = _score_keys(score)
    added = {key: keys.pop(key) for key in list(keys) if key not in _RELEASED_KEYS}
    return keys, added


def table_columns() -> dict[str, str]:
    """Return the table's columns in their order, with their types in pandas."""
    released, added = _split_scores(Score())
    side_columns = dict.fromkeys(_BUILD_KEYS, _TEXT) | dict.fromkeys(released, _NUMBER)
    side_columns |= {"unit": _TEXT, "launches": "int64"}
    added_columns = dict.fromkeys(added, _NUMBER) | {_DIRECTION: "bool"}
    return {
        **dict.fromkeys(("run", "workload", "cluster"), _TEXT),
        "created": "datetime64[ns, UTC]",
        **dict.fromkeys(("run_verdict", "variant", "verdict"), _TEXT),
        **dict.fromkeys(("ratio", "ratio_low", "ratio_high", "tolerance"), _NUMBER),
        **{f"{side}_{name}": kind for side in Side for name, kind in side_columns.items()},
        **_LAST_COLUMNS,
        **{f"{side}_{name}": _TEXT for side in Side for name in _NAME_KEYS},
        **{f"{side}_{name}": kind for name, kind in added_columns.items() for side in Side},
        **_NEWEST_COLUMNS,
    }


def table_rows(runs: Iterable[PastRun]) -> Iterator[list[object]]:
    """Yield each row, in the order of the columns. A run that scored no variant still has one."""
    for run in map(_without_losers, runs):
        head = run.run, run.workload, run.cluster, iso_time(run.created), str(run.verdict)
        keys = _run_keys(run) | {"nodes": ",".join(run.nodes) or None}
        keys |= {"quick": " ".join(run.quick) or None, "left_out": ",".join(run.left_out) or None}
        newest = [keys[column] for column in _NEWEST_COLUMNS]
        tail = [keys[column] for column in _LAST_COLUMNS]
        tail += [*_name_keys(run.baseline).values(), *_name_keys(run.candidate).values()]
        old_build, new_build = _build_keys(run.baseline), _build_keys(run.candidate)
        for each in run.variants or [VariantResult("", run.verdict)]:
            judged = str(each.verdict), each.ratio, *(each.interval or (None, None)), each.tolerance
            (old, old_added), (new, new_added) = map(_split_scores, (each.baseline, each.candidate))
            sides = *old_build.values(), *old.values(), *new_build.values(), *new.values()
            added = (side[key] for key in old_added for side in (old_added, new_added))
            yield [*head, each.name or None, *judged, *sides, *tail, *added, *newest]


def write_csv(runs: Iterable[PastRun], file: TextIO) -> None:
    """Write the table as CSV that is safe to open in a spreadsheet, or to print."""
    table = io.StringIO(newline="")
    writer = csv.writer(table)
    writer.writerow(table_columns())
    for row in table_rows(runs):
        writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in row])
    file.write(table.getvalue())


@cache  # most cells recur
def _as_text(cell: str) -> str:
    """Make a cell one line that is no formula."""
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

"""Import madengine's results: add what is new in a file to the history."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gate.core.enums import Side
from gate.core.errors import Finding, InputError, input_error
from gate.core.plan import UNNAMED
from gate.logs.sweep_points import Settings, name_points, read_settings
from gate.logs.tables import Problems, Row, parse_json
from gate.slurm.types import expand_hostlist
from gate.store.home import Home
from gate.store.imported import Measurement, key_of, load_measurements, store_measurements
from gate.trends.alerts import group_by
from gate.trends.rows import parse_time, read_rows

UNKNOWN_CLUSTER = "unknown"
# No column records the layout, so a 70B run counts as FSDP2 unless its name says otherwise.
_WORKLOADS = {
    r"megatron.*llama-3\.1-70b.*pp4": "llama-3.1-70b-pp4-training",
    r"megatron.*llama-3\.1-70b|^llama-3\.1-70b$": "llama-3.1-70b-training",
    r"megatron.*gpt-oss-120b|^gpt-oss-120b$": "gpt-oss-120b-training",
    r"maxtext.*llama-?3\.1[-_]405b": "llama-3.1-405b-maxtext",
    r"sglang.disagg.*deepseek-r1": "deepseek-r1-sglang-disagg",
}
_POINT = re.compile(r"isl\d+_osl\d+_con\d+")
_MEAN = "_avg"  # the row without it holds the last iteration alone
_TOKENS = ("tok_per_s_per_gpu", "tokens_per_second_per_gpu", "tokens_per_sec_per_gpu")
_TFLOPS = ("tflops_per_gpu",)
_SERVING = "output_token_throughput_tok_s"
_LONGEST_RUN = 12 * 3600
_LONGEST_MODEL = 1000  # characters
_FAILED = ("FAILURE", "FAILED")
_SKIPPED = ("SKIPPED", "SKIP")


@dataclass(frozen=True)
class Choices:
    """What the options of `gate import` override."""

    workload: str | None = None
    cluster: str | None = None
    created: float | None = None  # of rows with no time; by default the file's


@dataclass(frozen=True)
class Imported:
    """What importing one file did."""

    file: str
    runs: int  # that are new, or gained a line
    added: int  # measurements
    known: int
    workloads: list[str]
    clusters: list[str]
    stored: str | None  # remove this file to undo the import
    findings: list[Finding]  # the lines that were left out


def import_files(home: Home, files: Sequence[Path], choices: Choices) -> list[Imported]:
    """Import each file. All are read before any is stored, so a wrong one changes nothing."""
    read = [(file, *_read_measurements(file, choices)) for file in files]
    known = set(load_measurements(home, []))
    outcomes = []
    for file, lines, findings in read:
        new = [line for line in lines if line.key not in known]
        known.update(line.key for line in new)
        outcome = Imported(
            file=str(file),
            runs=len({line.run for line in new}),
            added=len(new),
            known=len(lines) - len(new),
            workloads=sorted({line.workload for line in new}),
            clusters=sorted({line.cluster for line in new}),
            stored=str(store_measurements(home, new)) if new else None,
            findings=findings,
        )
        outcomes.append(outcome)
    return outcomes


def _read_measurements(file: Path, choices: Choices) -> tuple[list[Measurement], list[Finding]]:
    problems: Problems = []
    rows = read_rows(file, problems)
    created = choices.created or file.stat().st_mtime
    history, metrics = [], []
    skips: Problems = []
    for row in rows:
        try:
            if row.text("status").upper() in _SKIPPED:
                name = row.text("model") or row.text("workload") or "its model"
                skips.append((row.line, f"{name} was skipped, so nothing was measured"))
            elif row.cells.keys() & {"model", "performance"} and "workload" not in row.cells:
                metrics.append(_parse_perf_row(row, created))
            else:
                history.append(_parse_history_line(row))
        except ValueError as error:
            problems.append((row.line, str(error)))
    lines = _join_history_lines(history) + _join_perf_rows(metrics)
    is_usable = bool(lines) or not problems
    severity = "warning" if is_usable else "error"
    findings = [
        Finding("import", f"line {line} is left out: {cause}", "", str(file), line, severity)
        for line, cause in sorted(problems + skips)
    ]
    if not is_usable:
        raise InputError(*findings)
    _apply_names(file, lines, choices)
    return lines, findings


def _apply_names(file: Path, lines: list[Measurement], choices: Choices) -> None:
    """Set each line's workload and cluster. Old lines name no cluster, and take the file's."""
    workloads = sorted({line.workload for line in lines})
    if choices.workload and len(workloads) > 1:
        cause = f"--workload gives one name, and {file} holds {', '.join(workloads)}"
        raise input_error("import", cause, "leave --workload out, or split the file")
    clusters = {line.cluster for line in lines} - {""}
    usual = choices.cluster or (min(clusters) if len(clusters) == 1 else UNKNOWN_CLUSTER)
    for line in lines:
        line.workload = choices.workload or line.workload
        line.cluster = line.cluster if line.cluster and len(clusters) > 1 else usual


def _workload_name(model: str) -> str:
    known = (name for pattern, name in _WORKLOADS.items() if re.search(pattern, model, re.I))
    return next(known, model)


def _variant_name(precision: str, model: str = "") -> str:
    if point := _POINT.search(f"{precision} {model}"):
        return point[0]
    is_precision = re.fullmatch(r"[a-z]{2,4}\d+", precision)
    return (precision.upper() if is_precision else precision) or UNNAMED


# perf.csv and perf_entry_super.json: a row for each metric, with no time or id


class _PerfRow(NamedTuple):
    metric: str
    line: (
        Measurement  # runs that look alike still share its `run`, and a sweep's points its variant
    )
    settings: Settings


def _parse_perf_row(row: Row, created: float) -> _PerfRow:
    model, value = row.require("model"), row.number("performance")
    if len(model) > _LONGEST_MODEL:
        raise ValueError(f"`model` is longer than the limit of {_LONGEST_MODEL:,} characters")
    status = row.text("status").upper()
    if status not in ("", "SUCCESS", *_FAILED):
        raise ValueError(f"`status` is {row.text('status')!r}, not SUCCESS, FAILURE or SKIPPED")
    failed, nested = status in _FAILED or not value, _nested_row(row)
    precision = nested.text("precision") or row.text("precision") or row.text("training_precision")
    has_outcome = value is not None or status
    if "performance" not in row.cells or not has_outcome:
        raise ValueError("`performance` is missing")
    metric = (row.require("metric") if value else row.text("metric")).lower()
    workload, variant = _workload_name(model), _variant_name(precision, model)
    kind, nodes = metric.removesuffix(_MEAN), int(row.number("nnodes") or 0)
    gpus = nodes * int(row.number("gpus_per_node") or 0) or int(row.number("n_gpus") or 0)
    if value and kind not in (*_TOKENS, *_TFLOPS, _SERVING):
        variant = kind if variant == UNNAMED else f"{variant}/{kind}"
    image = row.text("docker_image")
    origin = row.text("machine_name"), row.identifier("build_number"), row.text("docker_sha")
    run = key_of(workload, nodes, gpus, image, *origin, row.round_text("test_duration", "s"))
    measurement = Measurement(
        key=key_of(run, model, variant, metric, row.round_text("performance")),
        run=run,
        workload=workload,
        cluster="",
        created=created,
        variant=variant,
        side=Side.CANDIDATE,
        failed=failed,
        node_count=nodes,
        gpus=gpus,
        image=image,
    )
    if kind in _TOKENS:
        measurement.tokens_per_s_per_gpu = value
    elif kind in _TFLOPS:
        measurement.tflops_per_gpu = value
    elif value:
        measurement.value = value
        measurement.unit = "tok/s" if kind == _SERVING else row.text("unit") or metric
    return _PerfRow(metric, measurement, read_settings(nested, row))


def _nested_row(row: Row) -> Row:
    """Return the model's own columns, which perf_entry_super.json keeps under `multi_results`."""
    extra = row.cells.get("multi_results")
    if isinstance(extra, str) and row.text("multi_results"):
        extra = parse_json(extra)
    return Row.of(row.line, extra if isinstance(extra, dict) else {})


def _part_sweeps(rows: list[_PerfRow]) -> None:
    """Give each point of a sweep a variant of its own. Keys stay, so earlier imports are known."""
    unnamed = [row for row in rows if not _POINT.search(row.line.variant)]
    for own in group_by(unnamed, lambda row: row.line.workload).values():
        places = [key_of(row.metric, row.line.run, row.line.variant) for row in own]
        points = name_points([row.settings for row in own], places)
        for row, point in zip(own, points, strict=True):
            if point:
                variant = row.line.variant
                row.line.variant = point if variant == UNNAMED else f"{point}/{variant}"


def _join_perf_rows(rows: list[_PerfRow]) -> list[Measurement]:
    """Assign rows to runs: where they look alike, a metric's second row is the second run's."""
    _part_sweeps(rows)
    metrics = [(row.metric, row.line) for row in rows]
    present = {(name, line.run, line.variant) for name, line in metrics}
    seen: Counter[object] = Counter()
    firsts: dict[object, str] = {}
    lines = []
    for name, line in metrics:
        if (name + _MEAN, line.run, line.variant) in present:
            continue
        place = name, line.run, line.variant
        seen.update((place, line.key))
        line.key = key_of(line.key, seen[line.key])
        line.run = firsts.setdefault((line.run, seen[place]), line.key)
        lines.append(line)
    return lines


# madengine_results.jsonl: a line for each side and precision


def _parse_history_line(row: Row) -> Measurement:
    """Parse a line. Runs with one id share its `run` until `_join_history_lines` parts them."""
    created, workload = parse_time(row.require("timestamp")), row.require("workload")
    side, status = row.text("phase").lower() or Side.CANDIDATE, row.require("status").lower()
    if side not in (Side.BASELINE, Side.CANDIDATE):
        raise ValueError(f"`phase` is {side!r}, not baseline or candidate")
    if status not in ("pass", "fail"):
        raise ValueError(f"`status` is {status!r}, not pass, fail or skipped")
    scale = re.fullmatch(r"(\d+)N(?:/(\d+)GPU)?", row.require("scale"), re.I)
    if not scale:
        raise ValueError(f"`scale` is {row.text('scale')!r}, not like 2N/16GPU")
    variant, tokens = _variant_name(row.text("precision")), row.number("tokens_per_sec_per_gpu")
    run = key_of(row.identifier("run_id"), workload, scale[0].upper())
    return Measurement(
        key=key_of(run, variant, side, created // 60, row.round_text("metric_value")),
        run=run,
        workload=workload,
        cluster=row.text("cluster"),
        created=created,
        variant=variant,
        side=side,
        failed=status == "fail",
        node_count=int(scale[1]),
        gpus=int(scale[2] or 0),
        nodes=expand_hostlist(row.text("nodelist")),
        tokens_per_s_per_gpu=tokens,
        tflops_per_gpu=row.number("tflops_per_gpu"),
        value=None if tokens else row.number("metric_value"),
        verdict=row.text("verdict").lower(),
        ratio=row.number("ratio") or row.number("ratio_avg"),
        # `commit` is the candidate's, on the baseline's line too.
        label=row.text("rccl_version") or (row.text("commit") if side == Side.CANDIDATE else ""),
        md5=row.text("rccl_md5").lower(),
        image=row.text("image"),
        baseline_label=row.text("baseline_rccl_version"),
        baseline_md5=row.text("baseline_rccl_md5").lower(),
        base_image=row.text("base_image"),
    )


def _join_history_lines(lines: list[Measurement]) -> list[Measurement]:
    """Assign lines to runs: a re-run in CI keeps its id, and each run by hand is `local`."""
    unique = sorted({line.key: line for line in lines}.values(), key=lambda line: line.created)
    for same_id in group_by(unique, lambda line: line.run).values():
        first, seen = same_id[0], set[tuple[str, str]]()
        for line in same_id:
            if (line.variant, line.side) in seen or line.created - first.created > _LONGEST_RUN:
                first, seen = line, set()
            seen.add((line.variant, line.side))
            line.run = first.key
    return unique

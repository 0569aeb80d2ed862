"""The rows of `perf.csv` and `perf_entry_super.json`: one for each metric, with no time or id."""

from __future__ import annotations

import json
from collections import Counter
from typing import NamedTuple

from gate.model.launch import CANDIDATE
from gate.model.plan import UNNAMED
from gate.records.imported import Measurement, key_of
from gate.review.importing.cells import Row
from gate.review.importing.names import variant_name, workload_of_model

_MEAN = "_avg"  # the row without it holds the last iteration alone
_TOKENS = ("tok_per_s_per_gpu", "tokens_per_second_per_gpu", "tokens_per_sec_per_gpu")
_TFLOPS = ("tflops_per_gpu",)
_SERVING = "output_token_throughput_tok_s"


class Metric(NamedTuple):
    name: str
    measurement: Measurement


def perf_row(row: Row, created: float) -> Metric:
    """Its `run` is shared by runs that look alike, until `join_runs` tells them apart."""
    model, value = row.required("model"), row.number("performance")
    failed = row.text("status").upper() not in ("", "SUCCESS") or not value
    if "performance" not in row.cells or not (value is not None or row.text("status")):
        row.required("performance")
    metric = (row.required("metric") if value else row.text("metric")).lower()
    workload, variant = workload_of_model(model), variant_name(_precision(row), model)
    kind, nodes = metric.removesuffix(_MEAN), int(row.number("nnodes") or 0)
    gpus = nodes * int(row.number("gpus_per_node") or 0) or int(row.number("n_gpus") or 0)
    if value and kind not in (*_TOKENS, *_TFLOPS, _SERVING):
        variant = kind if variant == UNNAMED else f"{variant}/{kind}"
    image = row.text("docker_image")
    origin = row.text("machine_name"), row.identifier("build_number"), row.text("docker_sha")
    run = key_of(workload, nodes, gpus, image, *origin, row.rounded("test_duration", "s"))
    measurement = Measurement(
        key=key_of(run, model, variant, metric, row.rounded("performance")),
        run=run,
        workload=workload,
        cluster="",
        created=created,
        variant=variant,
        side=CANDIDATE,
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
    return Metric(metric, measurement)


def _precision(row: Row) -> str:
    extra = row.cells.get("multi_results")
    if isinstance(extra, str) and row.text("multi_results"):
        extra = json.loads(extra)
    inner = Row.of(row.line, extra if isinstance(extra, dict) else {})
    return inner.text("precision") or row.text("precision") or row.text("training_precision")


def join_runs(metrics: list[Metric]) -> list[Measurement]:
    """Among rows that look alike, a metric's second row belongs to the second run."""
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

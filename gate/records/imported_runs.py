"""Imported measurements, put together as runs."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import replace

from gate.model.errors import GateError
from gate.model.folder import file_name
from gate.model.launch import BASELINE, CANDIDATE
from gate.model.result import EXIT_CODES, overall
from gate.records.history_runs import Figures, PastBuild, PastRun, PastVariant
from gate.records.home import Home
from gate.records.imported import Measurement, marks_folder, stored_measurements
from gate.records.results import set_aside_reason

UNJUDGED = "unjudged"
_TOLERANCE, _SERVING_TOLERANCE = 0.03, 0.05  # the old gate's, for lines that give no verdict


def imported_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    groups = defaultdict(list)
    for line in stored_measurements(home, warnings).values():
        if workload in (None, line.workload):
            groups[line.run].append(line)
    runs = {run.run: run for run in map(_run, groups.values())}
    for name in runs.keys() & {folder.name for folder in marks_folder(home, "").path.glob("*")}:
        try:
            runs[name] = replace(runs[name], set_aside=set_aside_reason(marks_folder(home, name)))
        except GateError as error:
            warnings.append(f"{runs.pop(name).run} is left out: {error}")
    return list(runs.values())


def _run(lines: list[Measurement]) -> PastRun:
    first = next((line for line in lines if line.key == line.run), lines[0])
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(first.created))
    names = dict.fromkeys(line.variant for line in lines)
    variants = [_variant([line for line in lines if line.variant == name]) for name in names]
    judged = [variant.verdict for variant in variants if variant.verdict != UNJUDGED]
    ratios = ", ".join(f"{v.name} {v.ratio - 1:+.1%}" for v in variants if v.ratio)
    return PastRun(
        run=f"imported-{stamp}-{file_name(first.workload)}-{first.run[:6]}",
        workload=first.workload,
        cluster=first.cluster,
        created=first.created,
        verdict=overall(judged) if judged else UNJUDGED,
        summary=f"Imported: {ratios}." if ratios else "Imported, with no ratio.",
        fingerprint=f"imported-{first.node_count}n-{first.gpus}gpu",
        nodes=tuple(first.nodes),
        node_count=first.node_count,
        baseline=_baseline(lines),
        candidate=_candidate(lines),
        variants=tuple(variants),
        imported=True,
    )


def _baseline(lines: list[Measurement]) -> PastBuild | None:
    own = next((line for line in lines if line.side == BASELINE), None)
    told = next((line for line in lines if line.baseline_md5), None)
    if told:
        return _build(told.baseline_label, told.baseline_md5, told.base_image)
    return _build(own.label, own.md5, own.base_image) if own else None


def _candidate(lines: list[Measurement]) -> PastBuild | None:
    own = next((line for line in lines if line.side == CANDIDATE), None)
    return _build(own.label, own.md5, own.image) if own else None


def _build(label: str, md5: str, image: str) -> PastBuild:
    identity = f"image:{image} md5:{md5}" if image else f"md5:{md5}"
    return PastBuild(label or md5[:12] or image or "unknown", md5 and identity, image or None)


def _variant(lines: list[Measurement]) -> PastVariant:
    baseline = _figures([line for line in lines if line.side == BASELINE])
    candidate = _figures([line for line in lines if line.side == CANDIDATE])
    ratio = next((line.ratio for line in lines if line.ratio), None)
    if ratio is None and baseline.speed and candidate.speed:
        ratio = candidate.speed / baseline.speed
    verdict = _verdict(lines, ratio)
    return PastVariant(lines[0].variant, verdict, ratio, None, None, baseline, candidate)


def _figures(lines: list[Measurement]) -> Figures:
    tokens = tflops = value = unit = None
    for line in lines:
        tokens, tflops = tokens or line.tokens_per_s_per_gpu, tflops or line.tflops_per_gpu
        value, unit = value or line.value, unit or line.unit
    return Figures(tokens, tflops, None, value, unit, 1 if tokens or tflops or value else 0)


def _verdict(lines: list[Measurement], ratio: float | None) -> str:
    for line in lines:
        if line.side == CANDIDATE and line.verdict in EXIT_CODES:
            return line.verdict
    if any(line.failed for line in lines):
        return "error"
    if ratio is None:
        return UNJUDGED
    tolerance = _SERVING_TOLERANCE if "sglang" in lines[0].workload else _TOLERANCE
    return "regression" if ratio < 1 - tolerance else "pass"

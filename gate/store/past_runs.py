"""Light records of past runs. For thousands, `decode` and frozen dataclasses are too slow."""

from __future__ import annotations

import hashlib
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gate.core.enums import EXIT_CODES, CauseKind, Side, Verdict, overall
from gate.core.errors import GateError
from gate.core.files import write_bytes
from gate.core.rundir import FORMAT, RunFolder, file_name
from gate.store.home import SET_ASIDE_FILE, Home, set_aside_reason

_LAST_SECOND = 253402300800  # of the year 9999, beyond which no date can be printed


@dataclass
class Figures:
    tokens_per_s_per_gpu: float | None = None
    tflops_per_gpu: float | None = None
    step_seconds: float | None = None
    value: float | None = None
    unit: str | None = None
    launches: int = 0

    @property
    def speed(self) -> float | None:
        """Higher is better."""
        per_second = self.step_seconds and 1 / self.step_seconds
        return self.tokens_per_s_per_gpu or self.value or per_second or self.tflops_per_gpu


@dataclass
class PastVariant:
    name: str
    verdict: str
    ratio: float | None = None
    interval: tuple[float, ...] | None = None
    tolerance: float | None = None
    baseline: Figures = field(default_factory=Figures)
    candidate: Figures = field(default_factory=Figures)


@dataclass
class PastBuild:
    label: str
    identity: str  # empty where an imported line has no hash
    image: str | None = None
    digest: str | None = None


@dataclass
class PastRun:
    run: str
    workload: str
    cluster: str
    created: float  # epoch seconds
    verdict: str  # an imported run that nothing judged is `unjudged`
    summary: str = ""
    cause: str | None = None  # its kind
    fingerprint: str = ""
    schedule: str | None = None
    nodes: tuple[str, ...] = ()
    node_count: int = 0
    node_hours: float = 0
    baseline: PastBuild | None = None
    candidate: PastBuild | None = None
    variants: tuple[PastVariant, ...] = ()
    set_aside: str | None = None  # the reason
    imported: bool = False
    scaled_down: bool = False
    bisect: bool = False


def load_past_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    """The runs that have ended. One that cannot be read is named in `warnings`."""
    runs, root = [], str(home.runs)
    for run in home.run_ids(workload):
        path = f"{root}/{run}/result.json"
        try:
            # Making a Path for each run would take as long as reading it.
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                data = json.loads(file.read().decode())
            aside = os.access(f"{root}/{run}/{SET_ASIDE_FILE}", os.F_OK)
            runs.append(_run(run, data, set_aside_reason(home.folder(run)) if aside else None))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, GateError) as error:
            warnings.append(f"{run} is left out: {error}")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            warnings.append(f"{run} is left out: {path} is damaged: {error}")
    return runs


def _run(run: str, data: dict[str, Any], set_aside: str | None) -> PastRun:
    if data["format"] > FORMAT:
        raise GateError(CauseKind.STORAGE, f"it has format {data['format']}: upgrade the gate")
    created, nodes = float(data.get("created", 0)), tuple(map(str, data["nodes"]))
    if not 0 <= created < _LAST_SECOND:
        raise ValueError(f"{created} is not a time")
    cause, schedule = data.get("cause"), data.get("schedule")
    return PastRun(
        run=run,
        workload=str(data["workload"]),
        cluster=str(data["cluster"]),
        created=created,
        verdict=str(data["verdict"]),
        summary=str(data.get("summary", "")),
        cause=str(cause["kind"]) if cause else None,
        fingerprint=str(data.get("fingerprint", "")),
        schedule=str(schedule) if schedule else None,
        nodes=nodes,
        node_count=len(nodes),
        node_hours=_number(data.get("node_hours")) or 0,
        baseline=_build(data.get("baseline")),
        candidate=_build(data.get("candidate")),
        variants=tuple(map(_variant, data.get("variants", ()))),
        set_aside=set_aside,
        scaled_down=bool(data.get("scaled_down")),
        bisect=bool(data.get("bisection")),
    )


def _build(data: dict[str, Any] | None) -> PastBuild | None:
    if not data:
        return None
    label, identity = str(data["label"]), str(data["identity"])
    return PastBuild(label, identity, data.get("image"), data.get("digest"))


def _variant(data: dict[str, Any]) -> PastVariant:
    low, high = map(_number, data.get("interval") or (None, None))
    return PastVariant(
        str(data["name"]),
        str(data["verdict"]),
        _number(data.get("ratio")),
        None if low is None or high is None else (low, high),
        _number(data.get("tolerance")),
        _figures(data.get("baseline", {})),
        _figures(data.get("candidate", {})),
    )


def _figures(data: dict[str, Any]) -> Figures:
    return Figures(
        _number(data.get("tokens_per_s_per_gpu")),
        _number(data.get("tflops_per_gpu")),
        _number(data.get("step_seconds")),
        _number(data.get("value")),
        data.get("unit"),
        int(data.get("launches", 0)),
    )


def _number(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


# Imported measurements. Each import adds one file, and what two files share counts once.


@dataclass
class Measurement:
    """What one line of another tool's file says of one side of one variant."""

    key: str  # equal whenever the same line is read again
    run: str  # the key of its run's first line
    workload: str
    cluster: str
    created: float
    variant: str
    side: str
    failed: bool
    node_count: int = 0
    gpus: int = 0
    nodes: Sequence[str] = ()
    tokens_per_s_per_gpu: float | None = None
    tflops_per_gpu: float | None = None
    value: float | None = None
    unit: str | None = None
    verdict: str = ""
    ratio: float | None = None
    label: str = ""
    md5: str = ""
    image: str = ""
    baseline_label: str = ""
    baseline_md5: str = ""
    base_image: str = ""


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def imports_folder(home: Home) -> Path:
    return home.path / "imported"


def marks_folder(home: Home, run: str) -> RunFolder:
    """An imported run has a folder only to be set aside."""
    return RunFolder(imports_folder(home) / "runs" / run)


def store_measurements(home: Home, measurements: Sequence[Measurement]) -> Path:
    file = imports_folder(home) / f"{key_of(*(each.key for each in measurements))}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    content = {"format": FORMAT, "measurements": measurements}
    write_bytes(file, json.dumps(content, default=vars).encode() + b"\n")
    return file


def load_measurements(home: Home, warnings: list[str]) -> dict[str, Measurement]:
    """By key. A file that cannot be read is named in `warnings`."""
    found: dict[str, Measurement] = {}
    for file in sorted(imports_folder(home).glob("*.json")):
        try:
            data = json.loads(file.read_bytes())
            if data["format"] > FORMAT:
                warnings.append(f"{file} has format {data['format']}: upgrade the gate")
            else:
                found.update({row["key"]: Measurement(**row) for row in data["measurements"]})
        except (OSError, ValueError, TypeError, KeyError) as error:
            warnings.append(f"{file} is damaged ({error}): remove it, and import its source again")
    return found


# Imported measurements, put together as runs.

_TOLERANCE, _SERVING_TOLERANCE = 0.03, 0.05  # the old gate's, for lines that give no verdict


def load_imported_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    groups = defaultdict(list)
    for line in load_measurements(home, warnings).values():
        if workload in (None, line.workload):
            groups[line.run].append(line)
    runs = {run.run: run for run in map(_imported_run, groups.values())}
    for name in runs.keys() & {folder.name for folder in marks_folder(home, "").path.glob("*")}:
        try:
            runs[name] = replace(runs[name], set_aside=set_aside_reason(marks_folder(home, name)))
        except GateError as error:
            warnings.append(f"{runs.pop(name).run} is left out: {error}")
    return list(runs.values())


def _imported_run(lines: list[Measurement]) -> PastRun:
    first = next((line for line in lines if line.key == line.run), lines[0])
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(first.created))
    names = dict.fromkeys(line.variant for line in lines)
    variants = [
        _imported_variant([line for line in lines if line.variant == name]) for name in names
    ]
    judged = [variant.verdict for variant in variants if variant.verdict != Verdict.UNJUDGED]
    ratios = ", ".join(f"{v.name} {v.ratio - 1:+.1%}" for v in variants if v.ratio)
    return PastRun(
        run=f"imported-{stamp}-{file_name(first.workload)}-{first.run[:6]}",
        workload=first.workload,
        cluster=first.cluster,
        created=first.created,
        verdict=overall(map(Verdict, judged)) if judged else Verdict.UNJUDGED,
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
    own = next((line for line in lines if line.side == Side.BASELINE), None)
    told = next((line for line in lines if line.baseline_md5), None)
    if told:
        return _imported_build(told.baseline_label, told.baseline_md5, told.base_image)
    return _imported_build(own.label, own.md5, own.base_image) if own else None


def _candidate(lines: list[Measurement]) -> PastBuild | None:
    own = next((line for line in lines if line.side == Side.CANDIDATE), None)
    return _imported_build(own.label, own.md5, own.image) if own else None


def _imported_build(label: str, md5: str, image: str) -> PastBuild:
    identity = f"image:{image} md5:{md5}" if image else f"md5:{md5}"
    return PastBuild(label or md5[:12] or image or "unknown", md5 and identity, image or None)


def _imported_variant(lines: list[Measurement]) -> PastVariant:
    baseline = _imported_figures([line for line in lines if line.side == Side.BASELINE])
    candidate = _imported_figures([line for line in lines if line.side == Side.CANDIDATE])
    ratio = next((line.ratio for line in lines if line.ratio), None)
    if ratio is None and baseline.speed and candidate.speed:
        ratio = candidate.speed / baseline.speed
    verdict = _verdict(lines, ratio)
    return PastVariant(lines[0].variant, verdict, ratio, None, None, baseline, candidate)


def _imported_figures(lines: list[Measurement]) -> Figures:
    tokens = tflops = value = unit = None
    for line in lines:
        tokens, tflops = tokens or line.tokens_per_s_per_gpu, tflops or line.tflops_per_gpu
        value, unit = value or line.value, unit or line.unit
    return Figures(tokens, tflops, None, value, unit, 1 if tokens or tflops or value else 0)


def _verdict(lines: list[Measurement], ratio: float | None) -> str:
    for line in lines:
        if line.side == Side.CANDIDATE and line.verdict in EXIT_CODES:
            return line.verdict
    if any(line.failed for line in lines):
        return Verdict.ERROR
    if ratio is None:
        return Verdict.UNJUDGED
    tolerance = _SERVING_TOLERANCE if "sglang" in lines[0].workload else _TOLERANCE
    return Verdict.REGRESSION if ratio < 1 - tolerance else Verdict.PASS

"""Measurements imported from other tools, and the runs that they add up to.

Each import adds one file, and what two files share counts once.
"""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.core.enums import EXIT_CODES, Side, Verdict, overall
from gate.core.errors import GateError, input_error
from gate.core.files import write_bytes
from gate.core.records import BuildSummary, Score, VariantResult
from gate.core.rundir import FORMAT, RunFolder, file_name
from gate.logs.formats.madengine import is_higher_better
from gate.store.home import Home, set_aside_reason
from gate.store.past_runs import PastRun
from gate.verdict.metrics import speed

_TOLERANCE, _SERVING_TOLERANCE = 0.03, 0.05  # the old gate's, for lines that give no verdict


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
    """Hash the parts into a key. Stored imports hold these, so it must not change."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def _imports_folder(home: Home) -> Path:
    return home.path / "imported"


def _marks_folder(home: Home, run: str) -> RunFolder:
    """Return an imported run's folder, which exists only to set it aside."""
    return RunFolder(_imports_folder(home) / "runs" / run)


def find_marks_folder(home: Home, reference: str) -> RunFolder:
    """Find the folder in which a run is set aside. An imported run's is created."""
    if not reference.startswith("imported-"):
        return home.find(reference, own=True)
    found = [run.run for run in load_imported_runs(home, None, []) if reference in run.run]
    if len(found) != 1:
        cause = f"{len(found)} imported runs match `{reference}`"
        raise input_error("run", cause, "`gate history` lists them")
    folder = _marks_folder(home, found[0])
    folder.path.mkdir(parents=True, exist_ok=True)
    return folder


def store_measurements(home: Home, measurements: Sequence[Measurement]) -> Path:
    """Write one import's file, and return its path."""
    file = _imports_folder(home) / f"{key_of(*(each.key for each in measurements))}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    content = {"format": FORMAT, "measurements": measurements}
    write_bytes(file, json.dumps(content, default=vars).encode() + b"\n")
    return file


def load_measurements(home: Home, warnings: list[str]) -> dict[str, Measurement]:
    """Read every import, by key. A file that cannot be read is named in `warnings`."""
    found: dict[str, Measurement] = {}
    for file in sorted(_imports_folder(home).glob("*.json")):
        try:
            data = json.loads(file.read_bytes())
            if data["format"] > FORMAT:
                warnings.append(f"{file} has format {data['format']}: upgrade the gate")
            else:
                found.update({row["key"]: Measurement(**row) for row in data["measurements"]})
        except (OSError, ValueError, TypeError, KeyError) as error:
            warnings.append(f"{file} is damaged ({error}): remove it, and import its source again")
    return found


def load_imported_runs(home: Home, workload: str | None, warnings: list[str]) -> list[PastRun]:
    """Join the imported measurements into runs."""
    groups = defaultdict(list)
    for line in load_measurements(home, warnings).values():
        if workload in (None, line.workload):
            groups[line.run].append(line)
    runs = {run.run: run for run in map(_imported_run, groups.values())}
    for name in runs.keys() & {folder.name for folder in _marks_folder(home, "").path.glob("*")}:
        try:
            runs[name] = replace(runs[name], set_aside=set_aside_reason(_marks_folder(home, name)))
        except (GateError, OSError) as error:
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
        job_id=None,
        created=first.created,
        verdict=overall(judged) if judged else Verdict.UNJUDGED,
        summary=f"Imported: {ratios}." if ratios else "Imported, with no ratio.",
        fingerprint=f"imported-{first.node_count}n-{first.gpus}gpu",
        nodes=tuple(first.nodes),
        node_count=first.node_count,
        gpus_per_node=first.gpus // first.node_count if first.gpus and first.node_count else None,
        baseline=_baseline(lines),
        candidate=_candidate(lines),
        variants=tuple(variants),
        imported=True,
    )


def _baseline(lines: list[Measurement]) -> BuildSummary | None:
    own = next((line for line in lines if line.side == Side.BASELINE), None)
    reported = next((line for line in lines if line.baseline_md5), None)
    if reported:
        return _imported_build(reported.baseline_label, reported.baseline_md5, reported.base_image)
    return _imported_build(own.label, own.md5, own.base_image) if own else None


def _candidate(lines: list[Measurement]) -> BuildSummary | None:
    own = next((line for line in lines if line.side == Side.CANDIDATE), None)
    return _imported_build(own.label, own.md5, own.image) if own else None


def _imported_build(label: str, md5: str, image: str) -> BuildSummary:
    identity = f"image:{image} md5:{md5}" if image else f"md5:{md5}"
    label = label or md5[:12] or image or "unknown"
    return BuildSummary(label, identity if md5 else "", image=image or None)


def _imported_variant(lines: list[Measurement]) -> VariantResult:
    baseline = _score([line for line in lines if line.side == Side.BASELINE])
    candidate = _score([line for line in lines if line.side == Side.CANDIDATE])
    ratio = next((line.ratio for line in lines if line.ratio), None)
    if ratio is None and (old := speed(baseline)) and (new := speed(candidate)):
        ratio = new / old
    return VariantResult(lines[0].variant, _verdict(lines, ratio), ratio, None, baseline, candidate)


def _score(lines: list[Measurement]) -> Score:
    tokens = tflops = value = unit = None
    for line in lines:
        tokens, tflops = tokens or line.tokens_per_s_per_gpu, tflops or line.tflops_per_gpu
        value, unit = value or line.value, unit or line.unit
    figures = {"tokens_per_s_per_gpu": tokens, "tflops_per_gpu": tflops, "value": value}
    # Worked out on reading, so that earlier imports get their direction too.
    higher = not unit or is_higher_better(lines[0].variant, unit)
    return Score(1 if any(figures.values()) else 0, figures, unit, higher_is_better=higher)


def _verdict(lines: list[Measurement], ratio: float | None) -> Verdict:
    """Return the lines' own verdict, or else judge as the old gate would have."""
    for line in lines:
        if line.side == Side.CANDIDATE and line.verdict in EXIT_CODES:
            return Verdict(line.verdict)
    if any(line.failed for line in lines):
        return Verdict.ERROR
    if ratio is None:
        return Verdict.UNJUDGED
    tolerance = _SERVING_TOLERANCE if "sglang" in lines[0].workload else _TOLERANCE
    return Verdict.REGRESSION if ratio < 1 - tolerance else Verdict.PASS

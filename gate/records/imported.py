"""Imported measurements. Each import adds one file, and what two files share counts once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.model.folder import RunFolder
from gate.model.storage import FORMAT, write_bytes
from gate.records.home import Home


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


def stored_measurements(home: Home, warnings: list[str]) -> dict[str, Measurement]:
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

"""Where things lie in a run's folder."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from dataclasses import dataclass
from enum import EnumMeta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import write_bytes
from gate.core.plan import Plan
from gate.core.records import Allocation, Launch, Result, Submission


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[:80]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def plan_file(self) -> Path:
        return self.path / "plan.json"

    @property
    def result_file(self) -> Path:
        return self.path / "result.json"

    @property
    def finished_file(self) -> Path:
        """There once the submit host has nothing more to do for the run."""
        return self.path / "finished.json"

    @property
    def pruned_file(self) -> Path:
        return self.path / "pruned.json"

    @property
    def libraries(self) -> Path:
        return self.path / "libraries"

    @property
    def loop(self) -> Path:
        return self.path / "loop.pyz"

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def tools(self) -> Path:
        return self.path / "tools"

    @property
    def reserve(self) -> Path:
        """Takes up room while the run lasts, so that a full disk still has some for the result."""
        return self.path / "reserve"

    def attempt(self, number: int) -> Path:
        return self.path / f"attempt-{number}"

    def submission_file(self, attempt: int) -> Path:
        return self.attempt(attempt) / "submission.json"

    def allocation_file(self, attempt: int) -> Path:
        return self.attempt(attempt) / "allocation.json"

    def progress_file(self, attempt: int) -> Path:
        return self.attempt(attempt) / "progress.json"

    def launch(self, launch: Launch) -> Path:
        name = f"{launch.number:02}-{file_name(launch.recipe)}-{launch.side}"
        return self.attempt(launch.attempt) / name

    def launch_file(self, launch: Launch) -> Path:
        return self.launch(launch) / "launch.json"

    def output(self, launch: Launch) -> Path:
        return self.launch(launch) / "output"

    def log(self, launch: Launch, node: str) -> Path:
        return self.launch(launch) / f"{node}.log"

    def evidence(self, launch: Launch, node: str, collector: str) -> Path:
        return self.launch(launch) / f"{node}.{collector}.log"

    def evidence_by_node(self, launch: Launch, collector: str) -> dict[str, Path]:
        """Return the files that a collector has gathered of a launch."""
        suffix = f".{collector}.log"
        files = sorted(self.launch(launch).glob(f"*{suffix}"))
        return {file.name.removesuffix(suffix): file for file in files}

    def plan(self) -> Plan:
        return load(self.plan_file, Plan)

    def result(self) -> Result | None:
        return load_if_present(self.result_file, Result)

    def submissions(self) -> list[Submission]:
        found = [load(path, Submission) for path in self.path.glob("attempt-*/submission.json")]
        return sorted(found, key=lambda submission: submission.attempt)

    def allocations(self) -> list[Allocation]:
        found = [load(path, Allocation) for path in self.path.glob("attempt-*/allocation.json")]
        return sorted(found, key=lambda allocation: allocation.attempt)

    def launches(self) -> list[Launch]:
        found = [load(path, Launch) for path in self.path.glob("attempt-*/*/launch.json")]
        return sorted(found, key=lambda launch: (launch.attempt, launch.number))


# Records as JSON files, written by rename so that a reader never sees half of one.

FORMAT = 1

T = TypeVar("T")


def encode(value: Any) -> Any:
    """Plain data for strict JSON: a number that is not finite becomes null."""
    if dataclasses.is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def decode(kind: type[T], data: Any) -> T:
    """A record from plain data. Absent fields take their defaults, so adding one is no break."""
    return cast(T, _decode(kind, data))


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}


def _decode(kind: Any, data: Any) -> Any:
    if isinstance(kind, EnumMeta):
        return kind(data)
    if not isinstance(data, (dict, list)):
        return data
    origin, arguments = get_origin(kind), get_args(kind)
    if type(None) in arguments:
        return _decode(arguments[0], data)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in data)
    if isinstance(data, list):
        return data
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in data.items()}
    types = _field_types(kind)
    if not types:
        return data
    return kind(**{key: _decode(types[key], item) for key, item in data.items() if key in types})


def to_document(record: Any) -> dict[str, Any]:
    return {"format": FORMAT, **encode(record)}


def save(path: Path, record: Any) -> None:
    write_bytes(path, json.dumps(to_document(record), indent=1).encode() + b"\n")


def load(path: Path, kind: type[T]) -> T:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise GateError(
                CauseKind.STORAGE, f"{path} has format {data['format']}: upgrade the gate"
            )
        return decode(kind, data)
    except (ValueError, TypeError, KeyError) as error:
        raise GateError(CauseKind.STORAGE, f"{path} is damaged: {error}") from error


def load_if_present(path: Path, kind: type[T]) -> T | None:
    try:
        return load(path, kind)
    except FileNotFoundError:
        return None

"""Records as JSON files, written by rename so that a reader never sees half of one."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import uuid
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from gate.model.errors import GateError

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


def document(record: Any) -> dict[str, Any]:
    return {"format": FORMAT, **encode(record)}


def write_bytes(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            # NFS reports a full quota only here.
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save(path: Path, record: Any) -> None:
    write_bytes(path, json.dumps(document(record), indent=1).encode() + b"\n")


def load(path: Path, kind: type[T]) -> T:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise GateError("storage", f"{path} has format {data['format']}: upgrade the gate")
        return decode(kind, data)
    except (ValueError, TypeError, KeyError) as error:
        raise GateError("storage", f"{path} is damaged: {error}") from error


def load_if_present(path: Path, kind: type[T]) -> T | None:
    try:
        return load(path, kind)
    except FileNotFoundError:
        return None

"""Keeps the values of secrets out of what a run saves."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gate.model.storage import write_bytes

_SHORTEST_SECRET = 6  # a shorter value would match figures


def secret_values(names: Sequence[str]) -> dict[str, bytes]:
    values = {name: os.environb.get(name.encode(), b"") for name in names}
    return {name: value for name, value in values.items() if len(value) >= _SHORTEST_SECRET}


def redacted(data: bytes, secrets: Mapping[str, bytes]) -> bytes:
    for name, value in secrets.items():
        data = data.replace(value, f"<{name}>".encode())
    return data


def redact_files(folder: Path, secrets: Mapping[str, bytes], largest: int) -> None:
    for file in list(folder.rglob("*")) if secrets else []:
        if file.is_file() and not file.is_symlink() and file.stat().st_size <= largest:
            content = file.read_bytes()
            if (clean := redacted(content, secrets)) != content:
                write_bytes(file, clean)

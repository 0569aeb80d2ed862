"""When runs were accepted. The baselines themselves lie beside gate.yaml, which history lacks."""

from __future__ import annotations

from pathlib import Path

from gate.records.home import Home


def _folder(home: Home) -> Path:
    return home.path / "accepted-runs"


def mark_accepted(home: Home, run: str) -> None:
    _folder(home).mkdir(parents=True, exist_ok=True)
    (_folder(home) / run).touch()


def acceptance_times(home: Home) -> dict[str, float]:
    return {file.name: file.stat().st_mtime for file in _folder(home).glob("*")}

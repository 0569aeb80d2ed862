"""The results of past runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from gate.model.errors import GateError
from gate.model.folder import RunFolder
from gate.model.result import Result
from gate.model.storage import load_if_present, save
from gate.records.home import Home

SET_ASIDE_FILE = "set-aside.json"


@dataclass(frozen=True)
class SetAside:
    reason: str


def set_aside(folder: RunFolder, reason: str | None) -> None:
    """Such a run teaches no noise and raises no alert. None takes it back."""
    if reason is None:
        (folder.path / SET_ASIDE_FILE).unlink(missing_ok=True)
    else:
        save(folder.path / SET_ASIDE_FILE, SetAside(reason))


def set_aside_reason(folder: RunFolder) -> str | None:
    record = load_if_present(folder.path / SET_ASIDE_FILE, SetAside)
    return record.reason if record else None


def newest_results(home: Home, workload: str) -> Iterator[Result]:
    """Newest first, without the runs that are set aside or damaged."""
    for run in reversed(home.run_ids(workload)):
        with suppress(GateError):
            folder = home.folder(run)
            result = folder.result()
            if result and set_aside_reason(folder) is None:
                yield result

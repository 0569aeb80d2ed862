"""Every change of a baseline that was made with this GATE_HOME, and what each one replaced.

A change is one file, so that accounts on several hosts need no lock.
"""

import secrets
from dataclasses import dataclass
from pathlib import Path

from gate.core.errors import GateError
from gate.core.naming import describe
from gate.core.rundir import load, save
from gate.store.home import Accepted, Home

ACCEPT, UNDO = "accept", "undo"


@dataclass(frozen=True)
class BaselineChange:
    time: float  # in epoch seconds
    action: str  # ACCEPT or UNDO
    workload: str
    cluster: str
    run: str  # that was accepted, or whose acceptance was undone
    by: str  # an account, or "schedule NAME"
    reason: str  # an undo may have none
    # The baseline's file before and after. None is stock.
    old: Accepted | None = None
    new: Accepted | None = None
    marked: float | None = None  # when the run had been accepted before, if ever
    knows_old: bool = True  # not if its file was damaged

    @property
    def before(self) -> str:
        return _label(self.old) if self.knows_old else "a damaged file"

    @property
    def after(self) -> str:
        return _label(self.new)


def _label(accepted: Accepted | None) -> str:
    if accepted is None:
        return "stock"
    return describe(accepted.label, accepted.name, accepted.library_version)


def record_change(home: Home, change: BaselineChange) -> Path:
    """Write a change's file, and return its path."""
    home.baseline_changes.mkdir(parents=True, exist_ok=True)
    file = home.baseline_changes / f"{change.time:.0f}-{secrets.token_hex(3)}.json"
    save(file, change)
    return file


def read_changes(home: Home, warnings: list[str] | None = None) -> list[BaselineChange]:
    """Read the changes, oldest first. One that cannot be read is named in `warnings`."""
    changes = []
    for file in home.baseline_changes.glob("*.json"):
        try:
            changes.append(load(file, BaselineChange, strict=True))
        except (GateError, OSError) as error:
            if warnings is not None:
                warnings.append(f"A change of a baseline is left out: {error}")
    return sorted(changes, key=lambda change: change.time or 0)

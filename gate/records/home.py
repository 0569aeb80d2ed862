"""GATE_HOME, and the runs in it."""

from __future__ import annotations

import os
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_state_path

from gate.model.errors import refusal
from gate.model.folder import RunFolder

_STAMP = "%Y%m%d-%H%M%S"
_STAMP_LENGTH = len("20260101-000000-")
_SUFFIX_LENGTH = len("-1a2b3c")


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def sources(self) -> Path:
        return self.cache / "sources"

    @property
    def libraries(self) -> Path:
        return self.path / "libraries"

    @property
    def pins(self) -> Path:
        """An empty file for each library that was ever accepted, whichever gate.yaml did it."""
        return self.path / "pins"

    def folder(self, run: str) -> RunFolder:
        return RunFolder(self.runs / run)

    def run_ids(self, workload: str | None = None) -> list[str]:
        """Oldest first."""
        names = os.listdir(self.runs) if self.runs.is_dir() else []  # noqa: PTH208  # far quicker
        return sorted(
            name for name in names if name[:8].isdecimal() and workload in (None, workload_of(name))
        )

    def find(self, reference: str) -> RunFolder:
        """By id, by a part of one, by path, or `last`."""
        ids = self.run_ids()
        if reference in ids:
            return self.folder(reference)
        if any(Path(reference, name).is_file() for name in ("plan.json", "result.json")):
            return RunFolder(Path(reference).absolute())
        found = ids[-1:] if reference == "last" else [run for run in ids if reference in run]
        if len(found) == 1:
            return self.folder(found[0])
        if found:
            raise refusal("run", f"{len(found)} runs match `{reference}`", f"name one: {found[-1]}")
        cause = f"no run matches `{reference}`" if ids else "there are no runs yet"
        raise refusal("run", f"{cause} in {self.runs}", "`gate status` lists them; check GATE_HOME")


def gate_home() -> Home:
    path = os.environ.get("GATE_HOME") or user_state_path("gate")
    return Home(Path(path).expanduser().absolute())


def new_run_id(workload: str, created: float) -> str:
    """Ids sort by time, also within a second."""
    stamp = time.strftime(_STAMP, time.gmtime(created))
    return f"{stamp}-{workload}-{int(created % 1 * 256):02x}{secrets.token_hex(2)}"


def workload_of(run: str) -> str:
    return run[_STAMP_LENGTH:-_SUFFIX_LENGTH]

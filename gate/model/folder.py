"""Where things lie in a run's folder."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from gate.model.launch import Allocation, Launch, Submission
from gate.model.plan import Plan
from gate.model.result import Result
from gate.model.storage import load, load_if_present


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

    def evidence(self, launch: Launch, node: str) -> Path:
        """RCCL's own debug output, and the hashes of the libraries that were loaded."""
        return self.launch(launch) / f"{node}.rccl.log"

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

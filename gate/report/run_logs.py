"""Copies runs' logs next to their pages, so that the links hold wherever the report is put."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gate.core.errors import InputError
from gate.core.records import Launch
from gate.core.rundir import RunFolder
from gate.core.text import format_bytes
from gate.run.manage import log_files

_MOST_FILES = 100  # of one run
_RUN_BYTES = 32 << 20
_REPORT_BYTES = 512 << 20


class LogLink(NamedTuple):
    name: str
    size: str
    href: str


class RunLogs(NamedTuple):
    """The copies that a report has of one run's logs."""

    total: int  # of the logs, with those that have no copy
    by_launch: dict[Path, list[LogLink]]  # by the launch's folder
    others: list[LogLink]  # the job's own, and those of traced launches

    @property
    def copied(self) -> int:
        return len(self.others) + sum(map(len, self.by_launch.values()))


@dataclass
class LogCopier:
    """Fills one report's folder `logs`, until its room is used up."""

    out: Path
    room: int = _REPORT_BYTES

    def copy(self, folder: RunFolder, launches: Sequence[Launch]) -> RunLogs:
        """Copy as many of a run's logs as fit, each of them whole, and those of failures first."""
        try:
            sizes = {file: file.stat().st_size for file in log_files(folder, None, None)}
        except (InputError, OSError):  # they were pruned
            return RunLogs(0, {}, [])
        logs = RunLogs(len(sizes), {folder.launch(launch): [] for launch in launches}, [])
        room = min(self.room, _RUN_BYTES)
        for file in _sort_by_interest(list(sizes), folder, launches):
            if logs.copied == _MOST_FILES:
                break
            if sizes[file] <= room and (href := self._copy_file(file, folder)):
                name = file.name if file.parent in logs.by_launch else file.relative_to(folder.path)
                link = LogLink(str(name), format_bytes(sizes[file]), href)
                logs.by_launch.get(file.parent, logs.others).append(link)
                room -= sizes[file]
                self.room -= sizes[file]
        return logs

    def _copy_file(self, file: Path, folder: RunFolder) -> str | None:
        """Return the copy's address, or None if the log cannot be copied."""
        if file.is_symlink():  # it could lead to any file of the user's
            return None
        # A web server offers a `.log` as a download, and shows a `.txt`.
        name = f"logs/{folder.path.name}/{file.relative_to(folder.path)}.txt"
        try:
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, self.out / name)
        except OSError:
            return None
        return quote(name, errors="surrogateescape")


def _sort_by_interest(
    files: list[Path], folder: RunFolder, launches: Sequence[Launch]
) -> list[Path]:
    """Put the failing nodes' logs first, then the job's own, then the rest of failed launches."""
    failures = [(launch, launch.failure) for launch in launches if launch.failure]
    blamed = {folder.log(launch, failure.node) for launch, failure in failures if failure.node}
    failed = {folder.launch(launch) for launch, _ in failures}

    def rank(file: Path) -> tuple[bool, ...]:
        is_jobs = file.parent.parent == folder.path
        is_evidence = file.name.count(".") > 1
        return file not in blamed, not is_jobs, file.parent not in failed, is_evidence

    return sorted(files, key=rank)

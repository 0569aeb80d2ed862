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
    """A run's logs, and the copies that the report has of them."""

    count: int
    copies: dict[Path, LogLink]  # by the original

    def within(self, folder: Path) -> list[LogLink]:
        return [link for file, link in self.copies.items() if file.parent == folder]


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
            return RunLogs(0, {})
        room, copies = min(self.room, _RUN_BYTES), {}
        for file in _sort_by_interest(list(sizes), folder, launches):
            fits = sizes[file] <= room and len(copies) < _MOST_FILES
            if fits and (href := self._copy_file(file, folder)):
                copies[file] = LogLink(file.name, format_bytes(sizes[file]), href)
                room -= sizes[file]
                self.room -= sizes[file]
        return RunLogs(len(sizes), copies)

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

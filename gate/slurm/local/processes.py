"""Finds and ends the processes of one local cluster.

A pid file outlives its process, so none is believed. A process is the cluster's if it is one of
Slurm's or munge's daemons and works in the cluster's private folder, or descends from one.
"""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path

from gate.core.processes import wait_until

# How their names begin: Debian's end in "-wlm".
_DAEMONS = ("munged", "slurmctld", "slurmd", "slurmstepd")


def recorded_pid(folder: Path, daemon: str) -> int:
    """0 where there is none."""
    try:
        return int((folder / f"{daemon}.pid").read_text())
    except (OSError, ValueError):
        return 0


def is_daemon(pid: int, folder: Path) -> bool:
    try:
        works_there = Path(f"/proc/{pid}/cwd").readlink().is_relative_to(folder.resolve())
        return works_there and Path(f"/proc/{pid}/exe").readlink().name.startswith(_DAEMONS)
    except OSError:
        return False


def kill_all(folder: Path) -> None:
    """Nothing of a stopping cluster is worth saving, and SIGKILL also ends a stopped daemon."""

    def none_left() -> bool:
        pids = _members(folder)
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_until(none_left, 10)


def _members(folder: Path) -> list[int]:
    parents = {}
    for status in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            after_name = (status / "stat").read_bytes().rpartition(b")")[2]
            parents[int(status.name)] = int(after_name.split()[1])
    members = [pid for pid in parents if is_daemon(pid, folder)]
    for member in members:  # grows as it is walked
        members += [pid for pid in parents if parents[pid] == member and pid not in members]
    return members

"""Finds a local cluster's folder and processes."""

from __future__ import annotations

import os
import signal
import socket
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.processes import find_descendants, list_processes, send_signal, wait_until

CONF = "slurm.conf"
SOCKET = "keeper.sock"

_PREFIX = "gate-slurm-"
# Not TMPDIR: a socket's path is limited to 107 bytes, and slurm.conf cannot quote every path.
_ROOTS = ("/tmp", "/var/tmp", "/dev/shm")
# How the daemons' program names begin: Debian's end in "-wlm".
_DAEMONS = ("munged", "slurmctld", "slurmd", "slurmstepd")


@dataclass(frozen=True)
class Anchor:
    """The little that lies under GATE_HOME: a lock, a log, the last job id, the folder's name."""

    path: Path

    @staticmethod
    def of(home: Path, uid: int | None = None) -> Anchor:
        # Several hosts and users may share one home.
        name = f"{socket.gethostname()}-{os.getuid() if uid is None else uid}"
        return Anchor(home.absolute() / "local-cluster" / name)

    @property
    def log(self) -> Path:
        return self.path / "keeper.log"

    def folder(self) -> Path | None:
        """Return the cluster's folder, if it is still there and surely this home's."""
        try:
            folder = Path((self.path / "folder").read_text())
            status = folder.lstat()
            private = status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700
            # A copy of the home names the folder too, but the folder does not name the copy.
            return folder if private and (folder / "anchor").samefile(self.path) else None
        except OSError:
            return None

    def new_folder(self) -> Path:
        """Make a private folder for a new cluster, and record it."""
        root = next(filter(_can_run_scripts, _ROOTS), None)
        if root is None:
            reason = f"cannot write and run files in any of {', '.join(_ROOTS)}"
            raise GateError(CauseKind.CLUSTER, reason)
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
        (folder / "anchor").symlink_to(self.path)
        (self.path / "folder").write_text(str(folder))
        return folder

    def last_job_id(self) -> int:
        try:
            return int((self.path / "last-job-id").read_text())
        except (OSError, ValueError):
            return 0

    def note_job_id(self, job_id: int) -> None:
        if job_id > self.last_job_id():
            (self.path / "last-job-id").write_text(str(job_id))


def _can_run_scripts(root: str) -> bool:
    return os.access(root, os.W_OK) and not os.statvfs(root).f_flag & os.ST_NOEXEC


def daemon_pid(folder: Path, daemon: str) -> int | None:
    """Return a live daemon's process id. A pid file outlives its process, so it is checked."""
    try:
        pid = int((folder / f"{daemon}.pid").read_text())
    except (OSError, ValueError):
        return None
    return pid if _is_daemon(pid, folder) else None


def kill_all(folder: Path) -> None:
    """Kill the cluster's daemons and their descendants. SIGKILL also ends a stopped daemon."""

    def kill_remaining() -> list[int]:
        processes = list_processes()
        daemons = [process.pid for process in processes if _is_daemon(process.pid, folder)]
        send_signal([*daemons, *find_descendants(daemons, processes)], signal.SIGKILL)
        return daemons

    wait_until(lambda: not kill_remaining(), 10)


def _is_daemon(pid: int, folder: Path) -> bool:
    """Return whether a process is Slurm's or munge's, and works in the cluster's folder."""
    try:
        works_there = Path(f"/proc/{pid}/cwd").readlink().is_relative_to(folder.resolve())
        return works_there and Path(f"/proc/{pid}/exe").readlink().name.startswith(_DAEMONS)
    except OSError:
        return False

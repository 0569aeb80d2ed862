"""Where a local cluster keeps its files."""

from __future__ import annotations

import os
import socket
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError

CONF = "slurm.conf"
SOCKET = "keeper.sock"

_PREFIX = "gate-slurm-"
# Not TMPDIR: a socket's path is limited to 107 bytes, and slurm.conf cannot quote every path.
_ROOTS = ("/tmp", "/var/tmp", "/dev/shm")


@dataclass(frozen=True)
class Anchor:
    """The little that lies under GATE_HOME: a lock, a log, the last job id, the folder's name."""

    path: Path

    @staticmethod
    def of(home: Path) -> Anchor:
        # Several hosts and users may share one home.
        return Anchor(home.absolute() / "local-cluster" / f"{socket.gethostname()}-{os.getuid()}")

    @property
    def log(self) -> Path:
        return self.path / "keeper.log"

    def folder(self) -> Path | None:
        """The cluster's folder, if it is still there and surely this home's."""
        try:
            folder = Path((self.path / "folder").read_text())
            status = folder.lstat()
            private = status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700
            # A copy of the home names the folder too, but the folder does not name the copy.
            return folder if private and (folder / "anchor").samefile(self.path) else None
        except OSError:
            return None

    def new_folder(self) -> Path:
        root = next(filter(_can_run_scripts, _ROOTS), None)
        if root is None:
            raise GateError(
                CauseKind.CLUSTER, f"cannot write and run files in any of {', '.join(_ROOTS)}"
            )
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

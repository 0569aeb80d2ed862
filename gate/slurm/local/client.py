"""A lease on the local cluster: an open connection to its keeper, which ends with its holder.

The keeper greets with one line of JSON. When the holder shuts its side, the keeper says
goodbye, and hangs up once it has either stopped the cluster or found a reason to keep it.
"""

from __future__ import annotations

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.slurm.local.places import CONF, SOCKET, Anchor
from gate.slurm.local.processes import is_daemon, recorded_pid

_WAIT_SECONDS = 90
# The keeper needs only the standard library and this package, wherever that was found.
_KEEPER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from gate.slurm.local.keeper import main; main(*sys.argv[2:])"
)


@dataclass(frozen=True)
class Lease:
    connection: socket.socket
    conf: str
    notices: list[str]


@contextmanager
def lease(home: Path, start: bool, path: str | None = None) -> Iterator[Lease | None]:
    """None where no cluster runs and `start` is false. Slurm's programs are sought on `path`."""
    anchor = Anchor.of(home)
    path = path or os.environ.get("PATH", os.defpath)
    held = _acquire(anchor, start, path)
    try:
        yield held
    finally:
        if held and not _release(held):
            # The keeper has died. A new one takes over what it left, and tidies up.
            with suppress(GateError):
                if successor := _acquire(anchor, False, path):
                    _release(successor)


def running_conf(home: Path) -> Path | None:
    """The `SLURM_CONF` of this home's cluster. The daemons' pid files and logs lie beside it."""
    folder = Anchor.of(home).folder()
    return folder / CONF if folder and is_daemon(recorded_pid(folder, "munged"), folder) else None


def _acquire(anchor: Anchor, start: bool, path: str) -> Lease | None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        folder = anchor.folder()
        if folder is None and not start:
            return None
        if folder and (joined := _join(folder)):
            return joined
        if connection := _spawn_keeper(anchor, start, path):
            started = _greeted(connection)
            if start and not started:
                raise GateError(
                    CauseKind.CLUSTER, f"the local cluster's keeper failed: see {anchor.log}"
                )
            return started
        time.sleep(0.02)  # A keeper is starting or stopping.
    raise GateError(
        CauseKind.CLUSTER, f"the local cluster's keeper does not answer: see {anchor.log}"
    )


def _join(folder: Path) -> Lease | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(str(folder / SOCKET)):
        connection.close()
        return None
    return _greeted(connection)


def _spawn_keeper(anchor: Anchor, start: bool, path: str) -> socket.socket | None:
    """None where there is one already. A new one inherits the lock on its log, for life."""
    try:
        anchor.path.mkdir(parents=True, exist_ok=True)
        with anchor.log.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours, theirs = socket.socketpair()
            root = Path(__file__).parents[3]
            arguments = [str(root), str(anchor.path), "start" if start else "adopt"]
            with theirs:
                subprocess.run(
                    [sys.executable, "-I", "-S", "-c", _KEEPER, *arguments],
                    stdin=theirs.fileno(),
                    stdout=lock,
                    stderr=lock,
                    cwd="/",
                    env={**_loader_environment(), "PATH": path},
                    start_new_session=True,
                    check=False,
                )
            return ours
    except BlockingIOError:
        return None
    except OSError as error:
        raise GateError(CauseKind.STORAGE, f"cannot start the local cluster: {error}") from error


def _loader_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}


def _greeted(connection: socket.socket) -> Lease | None:
    connection.settimeout(_WAIT_SECONDS)
    greeting = {}
    with suppress(OSError), connection.makefile("rb") as lines:
        greeting = json.loads(lines.readline() or "{}")
    if "conf" in greeting:
        return Lease(connection, greeting["conf"], greeting["notices"])
    connection.close()
    if "error" in greeting:
        raise GateError(CauseKind.CLUSTER, greeting["error"])
    return None


def _release(held: Lease) -> bool:
    """Whether the keeper said goodbye."""
    with held.connection as connection, suppress(OSError), connection.makefile("rb") as rest:
        connection.shutdown(socket.SHUT_WR)
        return bool(rest.read())
    return False

"""A lease on the local cluster: an open connection to its keeper, which ends with its holder.

The keeper greets with one line of JSON. When the holder shuts its side, the keeper says
goodbye, and hangs up once it has either stopped the cluster or found a reason to keep it.
"""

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
from gate.core.team import explain_denial, make_folder, share
from gate.core.tracing import log_call
from gate.slurm.local.places import SOCKET, Anchor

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
    """Keep the cluster of `home` running for the block. Slurm's programs are sought on `path`.

    It yields None where no cluster runs and `start` is false.
    """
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


def is_kept_for(home: Path, uid: int) -> bool:
    """Tell whether an account's own cluster runs on this host: its keeper locks the log."""
    try:
        with Anchor.of(home, uid).log.open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _acquire(anchor: Anchor, start: bool, path: str) -> Lease | None:
    """Connect to the cluster's keeper, starting one if need be, and log how that went."""
    began, outcome = time.monotonic(), "failed"
    try:
        held, outcome = _reach_keeper(anchor, start, path)
        return held
    finally:
        log_call("connect to the local cluster", outcome, began)


def _reach_keeper(anchor: Anchor, start: bool, path: str) -> tuple[Lease | None, str]:
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        folder = anchor.folder()
        if folder is None and not start:
            return None, "not running"
        if folder and (held := _join(folder)):
            return held, "joined"
        if connection := _spawn_keeper(anchor, start, path):
            if held := _read_greeting(connection):
                return held, "started it"
            if not start:
                return None, "not running"
            failure = f"the local cluster failed to start: see {anchor.log}"
            raise GateError(CauseKind.CLUSTER, failure)
        time.sleep(0.02)  # A keeper is starting or stopping.
    failure = f"the local cluster does not answer: see {anchor.log}"
    raise GateError(CauseKind.CLUSTER, failure)


def _join(folder: Path) -> Lease | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(str(folder / SOCKET)):
        connection.close()
        return None
    return _read_greeting(connection)


def _spawn_keeper(anchor: Anchor, start: bool, path: str) -> socket.socket | None:
    """Start a keeper, unless one holds the lock on the log. The new one inherits it for life."""
    loader = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    try:
        make_folder(anchor.path.parent)
        anchor.path.mkdir(exist_ok=True)
        with anchor.log.open("ab") as lock:
            share(anchor.path)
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
                    env={**loader, "PATH": path},
                    start_new_session=True,
                    check=False,
                )
            return ours
    except BlockingIOError:
        return None
    except OSError as error:
        why = explain_denial(anchor.path) or error
        raise GateError(CauseKind.STORAGE, f"cannot start the local cluster: {why}") from error


def _read_greeting(connection: socket.socket) -> Lease | None:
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
    """Leave the cluster, and return whether the keeper said goodbye."""
    began, answered = time.monotonic(), False
    with held.connection as connection, suppress(OSError), connection.makefile("rb") as rest:
        connection.shutdown(socket.SHUT_WR)
        answered = bool(rest.read())
    log_call("leave the local cluster", "left" if answered else "it is gone", began)
    return answered

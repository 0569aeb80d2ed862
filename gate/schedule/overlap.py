"""Keep a schedule from overlapping itself, also after its submitter was killed."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flufl.lock import Lock, LockState, NotLockedError, TimeOutError

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.rundir import RunFolder
from gate.core.team import make_folder, share
from gate.run.manage import read_status
from gate.store.accounts import is_own
from gate.store.home import Home

LIFETIME = 300  # seconds for which the lock of a submitter on another host outlives it
_LONG_AGO = 1e9  # in epoch seconds
_WAIT = 2  # seconds; flufl.lock breaks an expired lock only while it waits
_CLAIM = re.compile(rb"[^\0]+\^\|[\w.-]+\^\|\d{1,9}\^\|\d+")  # path, host, process, a random number


def lock_for(home: Home, name: str, cluster: str) -> Lock:
    """Return the lock of a schedule on a cluster, which is safe on NFS."""
    # The library parts its claim at the separator, so the path must not hold it.
    return Lock(str(home.path / "schedules" / f"{name}@{cluster}.lock"), LIFETIME, separator="^|")


@contextmanager
def hold_lock(home: Home, name: str, cluster: str) -> Iterator[list[str]]:
    """Hold a schedule's lock on a cluster, and yield notes. Raise GateError if it is running."""
    lock, done = lock_for(home, name, cluster), threading.Event()
    make_folder(Path(lock.lockfile).parent)
    notes = _expire_if_garbled(lock)
    _break_if_dead(lock)
    # The other accounts read the claim, and add to the log that a timer writes beside it.
    Path(lock.claimfile).touch()
    share(Path(lock.lockfile).parent)
    try:
        lock.lock(_WAIT)
    except TimeOutError as error:
        raise GateError(CauseKind.OVERLAP, f"`{name}` is running already{_holder(lock)}") from error
    threading.Thread(target=_keep_alive, args=(lock, done), daemon=True).start()
    try:
        yield notes
    finally:
        done.set()
        lock.unlock(unconditionally=True)


def _holder(lock: Lock) -> str:
    try:
        host, pid, _ = lock.details
    except (NotLockedError, PermissionError):
        return f": see {lock.lockfile}"
    return f", as process {pid} on {host}"


def _expire_if_garbled(lock: Lock) -> list[str]:
    """Make a lock that names no holder an expired one, and say so.

    A live lock is never garbled: it is written before it gets its name. The library breaks only
    locks that it can read. Unlike removing the file, this cannot hit a lock that was just taken.
    """
    path = Path(lock.lockfile)
    # Another user's lock may be closed to this one, who then waits as for any other.
    with suppress(FileNotFoundError, PermissionError), path.open("r+b", buffering=0) as file:
        if not _CLAIM.fullmatch(file.read().strip()):
            file.seek(0)
            file.write(os.fsencode(f"{lock.lockfile}^|nobody^|0^|0"))
            file.truncate()
            os.utime(file.fileno(), (_LONG_AGO, _LONG_AGO))
            return [f"The lock {lock.lockfile} was empty or garbled, and is broken."]
    return []


def _break_if_dead(lock: Lock) -> None:
    """Remove the lock of a dead process on this host."""
    with suppress(FileNotFoundError, PermissionError):
        claim = Path(Path(lock.lockfile).read_text())
        if lock.state is LockState.stale:
            claim.unlink()  # of several that find it so, one alone gets past this
            Path(lock.lockfile).unlink()


def _keep_alive(lock: Lock, done: threading.Event) -> None:
    while not done.wait(LIFETIME / 10):
        with suppress(OSError):
            lock.refresh(unconditionally=True)


def find_unclosed_legs(home: Home, name: str, cluster: str) -> list[RunFolder]:
    """Find the legs that a killed schedule never closed. Raise if one's job is still there."""
    folders = (home.folder(run) for run in home.run_ids())
    found = [
        f for f in folders if not os.path.lexists(f.finished_file) and _is_leg(f, name, cluster)
    ]
    ended = []
    for folder in found:
        now = read_status(home, folder)
        if now.state in ("queued", "running"):
            whose = "" if is_own(folder) else f", by {now.owner},"
            cause = (
                f"job {now.job_id} of an earlier `{name}`{whose} is still {now.state}; "
                f"`gate attach {now.run}` follows it, and `gate cancel {now.run}` ends it"
            )
            raise GateError(CauseKind.OVERLAP, cause)
        if now.state in ("finished", "lost"):
            ended.append(folder)
    return ended


def _is_leg(folder: RunFolder, name: str, cluster: str) -> bool:
    try:
        plan = folder.plan()
    except (GateError, OSError):
        return False
    return (plan.schedule, plan.cluster) == (name, cluster)

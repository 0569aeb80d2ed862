"""Keep a schedule from overlapping itself, also after its submitter was killed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flufl.lock import Lock, LockState, NotLockedError, TimeOutError

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.rundir import RunFolder
from gate.run.manage import read_status
from gate.store.home import Home

LIFETIME = 300  # seconds for which the lock of a submitter on another host outlives it
_WAIT = 2  # seconds; flufl.lock breaks an expired lock only while it waits


def lock_for(home: Home, name: str, cluster: str) -> Lock:
    """Return the lock of a schedule on a cluster, which is safe on NFS."""
    # The library parts its claim at the separator, so the path must not hold it.
    return Lock(str(home.path / "schedules" / f"{name}@{cluster}.lock"), LIFETIME, separator="^|")


@contextmanager
def hold_lock(home: Home, name: str, cluster: str) -> Iterator[None]:
    """Hold a schedule's lock on a cluster, or raise GateError if it is running already."""
    lock, done = lock_for(home, name, cluster), threading.Event()
    Path(lock.lockfile).parent.mkdir(parents=True, exist_ok=True)
    _break_if_dead(lock)
    try:
        lock.lock(_WAIT)
    except TimeOutError as error:
        raise GateError(CauseKind.OVERLAP, f"`{name}` is running already{_holder(lock)}") from error
    threading.Thread(target=_keep_alive, args=(lock, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()
        lock.unlock(unconditionally=True)


def _holder(lock: Lock) -> str:
    try:
        host, pid, _ = lock.details
    except NotLockedError:
        return f": see {lock.lockfile}"
    return f", as process {pid} on {host}"


def _break_if_dead(lock: Lock) -> None:
    """Remove the lock of a dead process on this host."""
    with suppress(FileNotFoundError):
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
    found = [f for f in folders if not f.finished_file.exists() and _is_leg(f, name, cluster)]
    ended = []
    for folder in found:
        now = read_status(home, folder)
        if now.state in ("queued", "running"):
            cause = (
                f"job {now.job_id} of an earlier `{name}` is still {now.state}; "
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

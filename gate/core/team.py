"""Gives what the gate writes in a group-writable GATE_HOME to that folder's group.

Each path is changed after it is made. A wider umask would also reach the user's own files and the
workload's, and would mend neither the group nor a mode that was copied.
"""

from __future__ import annotations

import os
import pwd
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

_SHARED_FOLDER = stat.S_IRWXU | stat.S_IRWXG | stat.S_ISGID


@cache
def account_name(uid: int) -> str:
    """Return a user id's login name, or its number where this host knows none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def private_name() -> str:
    """Return the name of this account's folder in `scratch`. It holds secrets, and stays closed."""
    return f"gate-{os.getuid()}"


def shared_home() -> Path | None:
    """Return $GATE_HOME if its group may write there. A job then gets that variable too."""
    named = os.environ.get("GATE_HOME")
    home = Path(named).expanduser().absolute() if named else None
    return home if home and _team_of(home) is not None else None


def _team_of(folder: Path) -> int | None:
    """Return a folder's group, if that may write there."""
    with suppress(OSError):
        status = folder.stat()
        if status.st_mode & stat.S_IWGRP:
            return status.st_gid
    return None


def share(path: Path, root: Path | None = None, *, below: bool = True, files: bool = True) -> None:
    """Give the group of `root` the owner's rights to a path, its parents and what lies below it.

    `root` is GATE_HOME by default. Nothing changes outside it, or unless it is group-writable.
    Without `files`, only folders change.
    """
    root = root or shared_home()
    if root is None or (team := _team_of(root)) is None:
        return
    # Taken as written, a path counts also where `runs` or `cache` is a link to another disk.
    if root not in path.parents or ".." in path.parts:
        root, path = Path(os.path.realpath(root)), Path(os.path.realpath(path))
    if root not in path.parents or private_name() in path.relative_to(root).parts:
        return
    for parent in path.parents:
        if root in parent.parents:
            _give(parent, team)
    if _give(path, team, files) and below:
        _give_below(path, team, files)


def _give_below(folder: Path, team: int, files: bool) -> None:
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.name != private_name() and _give(entry, team, files):
                _give_below(entry, team, files)


def _give(path: Path, team: int, files: bool = True) -> bool:
    """Open a folder or a file of this account's to the team. Return whether it is a folder."""
    try:
        status = path.lstat()
    except OSError:
        return False
    mode, is_folder = stat.S_IMODE(status.st_mode), stat.S_ISDIR(status.st_mode)
    if is_folder:
        wanted = mode | _SHARED_FOLDER
    elif files and _is_lone_file(status):
        wanted = mode & 0o777 | (mode & stat.S_IRWXU) >> 3
    else:
        return False
    if status.st_uid == os.getuid() and (mode, status.st_gid) != (wanted, team):
        # An account outside the team fails at chown, and so opens nothing to its own group.
        with suppress(OSError):
            os.chown(path, -1, team)
            path.chmod(wanted)
    return is_folder


def _is_lone_file(status: os.stat_result) -> bool:
    """Tell whether this is a file with no hard link, whose mode would change elsewhere too."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def make_folder(folder: Path) -> None:
    """Create a folder with its parents unless it exists, and share those in GATE_HOME."""
    folder.mkdir(parents=True, exist_ok=True)
    share(folder, below=False)


def make_common_folder(folder: Path) -> None:
    """Create a folder in which each account makes its own, such as `scratch`, wherever it lies."""
    home = shared_home()
    if home is None or (team := _team_of(home)) is None:
        return
    with suppress(OSError):  # whoever needs the folder meets the reason
        missing = [each for each in (folder, *folder.parents) if not each.exists()]
        make_folder(folder)
        for each in missing:
            _give(each, team)


def apply_umask(folder: Path) -> None:
    """Take the team's rights from what was copied out of a shared GATE_HOME, with its modes."""
    if shared_home() is None:
        return
    umask = os.umask(0o077)
    os.umask(umask)
    inherited = folder.stat().st_mode & stat.S_ISGID
    for path in folder.rglob("*"):
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            path.chmod(status.st_mode & 0o777 & ~umask | inherited)
        elif _is_lone_file(status):
            path.chmod(status.st_mode & 0o777 & ~umask)


def explain_denial(path: Path, root: Path | None = None) -> str | None:
    """Say which other account's folder or file below `root` bars the way to a path."""
    root = root or shared_home()
    nearest = next(filter(os.path.lexists, (path, *path.parents)), path)
    if root not in nearest.parents or os.access(nearest, os.W_OK):
        return None
    if (uid := nearest.lstat().st_uid) == os.getuid():
        return None
    return (
        f"{nearest} belongs to {account_name(uid)} and is closed to the group; "
        "its owner can open it with chgrp and `chmod -R g+rwX`"
    )

"""Files and folders that appear whole or not at all, so that nodes and runs need no lock."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gate.core.team import make_folder, share

DRAFT_PREFIX = ".draft-"


@contextmanager
def write_by_rename(target: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target`, and rename the file or folder made there to `target`.

    A file replaces an earlier one. A folder does not: the rename raises OSError. In a team's
    GATE_HOME, the team gets it.
    """
    draft = _draft_path(target.parent)
    try:
        yield draft
        share(draft)
        draft.replace(target)
    finally:
        if draft.is_dir():
            remove_folder(draft)
        else:
            draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file by rename, so that a reader never sees half of it."""
    with write_by_rename(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # NFS reports a full quota only here


def make_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Create a cache's folder with `fill` unless it exists. In a race, the first one stands."""
    if not folder.is_dir():
        try:
            with write_by_rename(folder) as draft:
                make_folder(draft)
                fill(draft)
        except OSError:
            if not folder.is_dir():
                raise
    return folder


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `parent`, and remove it afterwards."""
    folder = _draft_path(parent)
    make_folder(folder)
    try:
        yield folder
    finally:
        remove_folder(folder)


def _draft_path(parent: Path) -> Path:
    return parent / f"{DRAFT_PREFIX}{os.urandom(6).hex()}"


def remove_folder(folder: Path) -> None:
    """Remove a folder, also one in which an overlay left a folder with no permissions."""

    def unlock(_: object, path: str, __: object) -> None:
        with suppress(OSError):
            if not Path(path).is_symlink():
                Path(path).chmod(0o700)

    shutil.rmtree(folder, onerror=unlock)
    shutil.rmtree(folder, ignore_errors=True)


def list_tree(folder: Path) -> list[Path]:
    """List all that lies below a folder, in order, and follow no link.

    In older Pythons, `rglob` skips folders that lie beside a link into a closed folder.
    """
    walk = os.walk(folder)
    return sorted(Path(top, name) for top, folders, files in walk for name in folders + files)


def link_tree(source: Path, target: Path) -> None:
    """Copy a folder as hard links, which take no room, or plainly where there are none."""
    try:
        shutil.copytree(source, target, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
    except shutil.Error:
        shutil.rmtree(target)
        shutil.copytree(source, target, symlinks=True)


def cache_key(*parts: object) -> str:
    """Hash the parts' `repr` into a cache's key, which so changes with a record's class name."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def hash_file(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()

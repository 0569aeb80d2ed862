"""`gate prune`: removes old runs' logs and libraries, unused images, and what killed runs left."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from gate.builds.spec import parse_spec
from gate.containers import cache
from gate.core.errors import as_gate_error
from gate.core.files import DRAFT_PREFIX
from gate.core.records import Finished
from gate.core.rundir import RunFolder, save
from gate.store.home import Home, load_all_accepted

_RECORDS = ("launch.json", "traced.json")
_DRAFT_SECONDS = 3600  # a younger draft may still be written to


@dataclass(frozen=True)
class Pruned:
    runs: list[str]
    libraries: list[str]
    bytes: int
    images: list[str] = field(default_factory=list)  # entries of the shared cache
    drafts: list[str] = field(default_factory=list)  # relative to GATE_HOME
    warnings: list[str] = field(default_factory=list)  # what was passed over


def prune_runs(home: Home, root: Path, older_than: float, dry_run: bool = False) -> Pruned:
    """Remove what is no longer needed. What cannot be read or changed is named, and stays.

    `root` is the site's folder, whose baselines stay.
    """
    in_use = {parse_spec(s).library_hash or "" for a in load_all_accepted(root) for s in a.build}
    # Only a library that an old run brought is known not to be on its way into a new one.
    brought: set[str] = set()
    sizes: dict[int, int] = {}  # by inode, since libraries are hard links
    warnings: list[str] = []
    runs, before = [], time.time() - older_than
    for run in home.run_ids():
        folder, own = home.folder(run), []
        with _passing_over(run, warnings):
            own = _names_in(folder.libraries)
            if _is_due(folder, before):
                _require_writable(folder.path)
                sizes |= _remove(list(_prunable_files(folder)), dry_run)
                if not dry_run:
                    save(folder.pruned_file, Finished(time.time()))
                runs.append(run)
                brought.update(own)
                continue
        in_use.update(own)

    def remove_each(paths: Iterable[Path], remove: Callable[[Path], None]) -> list[Path]:
        removed = []
        for path in paths:
            with _passing_over(str(path.relative_to(home.path)), warnings):
                sizes.update(_remove([path], dry_run, remove))
                removed.append(path)
        return removed

    unpinned: list[Path] = []
    with _passing_over("the folder of libraries", warnings):
        in_use.update(_names_in(home.pins))
        unpinned = [home.libraries / name for name in sorted(brought - in_use)]
    libraries = remove_each(unpinned, _remove_path)
    drafts = remove_each(_abandoned_drafts(home, warnings), _remove_path)
    images = remove_each(
        cache.find_unused(home.cache / cache.FOLDER, older_than), cache.remove_entry
    )
    return Pruned(
        runs,
        [library.name for library in libraries],
        sum(sizes.values()),
        [image.name for image in images],
        [str(draft.relative_to(home.path)) for draft in drafts],
        warnings,
    )


@contextmanager
def _passing_over(name: str, warnings: list[str]) -> Iterator[None]:
    """Turn a failed file operation in the block into a warning."""
    try:
        yield
    except OSError as error:
        warnings.append(f"{name} is passed over: {as_gate_error(error)}")


def _require_writable(folder: Path) -> None:
    """Raise before anything is removed, and in a dry run too, if a folder is closed."""
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))


def _is_due(folder: RunFolder, before: float) -> bool:
    ended = folder.result_file.exists() and folder.result_file.stat().st_mtime <= before
    return ended and folder.plan_file.exists() and not folder.pruned_file.exists()


def _prunable_files(folder: RunFolder) -> Iterator[Path]:
    """Yield what pruning removes. The launch records stay, so reports still have every step."""
    bulky = {path.name for path in (folder.loop, folder.tools, folder.libraries, folder.reserve)}
    for name in _names_in(folder.path):
        if name in bulky or name.startswith((DRAFT_PREFIX, "shared-")):
            yield folder.path / name
        elif name.startswith("attempt-"):
            for entry in (folder.path / name).iterdir():
                if entry.name.endswith(".log") or entry.name.startswith(DRAFT_PREFIX):
                    yield entry
                else:
                    yield from (entry / own for own in _names_in(entry) if own not in _RECORDS)


def _abandoned_drafts(home: Home, warnings: list[str]) -> Iterator[Path]:
    """Yield the half-written runs, libraries and sources of processes that were killed."""
    for parent in (home.runs, home.libraries, home.sources, home.cache / "recipes"):
        names = []
        with _passing_over(str(parent.relative_to(home.path)), warnings):
            names = _names_in(parent)
        for draft in (parent / name for name in names if name.startswith(DRAFT_PREFIX)):
            with suppress(FileNotFoundError):  # it has just been finished
                if time.time() - draft.lstat().st_mtime > _DRAFT_SECONDS:
                    yield draft


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208  # far quicker
    except (FileNotFoundError, NotADirectoryError):
        return []


def _measure(paths: Iterable[Path]) -> dict[int, int]:
    """Return the size of each file in or below the paths, by its inode."""
    sizes = {}
    for path in paths:
        with suppress(FileNotFoundError):
            state = path.lstat()
            if stat.S_ISDIR(state.st_mode):
                sizes.update(_measure(path.iterdir()))
            elif stat.S_ISREG(state.st_mode):
                sizes[state.st_ino] = state.st_size
    return sizes


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _remove(
    paths: list[Path], dry_run: bool, remove: Callable[[Path], None] = _remove_path
) -> dict[int, int]:
    """Remove files and folders, unless it is a dry run, and return what `_measure` found."""
    sizes = _measure(paths)
    for path in () if dry_run else paths:
        remove(path)
    return sizes

"""`gate prune`: removes old logs, and keeps every result."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gate.model.folder import RunFolder
from gate.model.launch import Finished
from gate.model.storage import save
from gate.records.accepted import accepted_baselines
from gate.records.home import Home
from gate.running.folders import storage


@dataclass(frozen=True)
class Pruned:
    runs: list[str]
    libraries: list[str]
    bytes: int


def prune(home: Home, root: Path, older_than: float, dry_run: bool = False) -> Pruned:
    """`root` is the site's folder, whose accepted libraries stay."""
    folders = [home.folder(run) for run in home.run_ids()]
    old = [folder for folder in folders if _is_due(folder, time.time() - older_than)]
    in_use = {path.name for f in folders if f not in old for path in f.libraries.glob("*")}
    in_use |= {s.removeprefix("lib:sha256:") for a in accepted_baselines(root) for s in a.build}
    in_use |= {path.name for path in home.pins.glob("*")}
    # Only a library that an old run brought is known not to be on its way into a new one.
    brought = {path.name for folder in old for path in folder.libraries.glob("*")}
    libraries = [home.libraries / name for name in sorted(brought - in_use)]
    paths = [*(path for folder in old for path in _bulk(folder)), *libraries]
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    size = sum({file.lstat().st_ino: file.lstat().st_size for file in files}.values())
    if not dry_run:
        with storage():
            for path in paths:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            for folder in old:
                save(folder.pruned_file, Finished(time.time()))
    return Pruned([folder.path.name for folder in old], [path.name for path in libraries], size)


def _is_due(folder: RunFolder, before: float) -> bool:
    ended = folder.result_file.exists() and folder.result_file.stat().st_mtime <= before
    return ended and folder.plan_file.exists() and not folder.pruned_file.exists()


def _bulk(folder: RunFolder) -> Iterator[Path]:
    """The launch records stay, so reports still have every step."""
    yield from (folder.loop, folder.tools, folder.libraries, folder.reserve)
    yield from folder.path.glob("attempt-*/*.log")
    yield from (path for path in folder.path.glob("attempt-*/*/*") if path.name != "launch.json")

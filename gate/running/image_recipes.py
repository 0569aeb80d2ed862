"""A workload's `prepare`, as files that the nodes can build from."""

from __future__ import annotations

from pathlib import Path

from gate.allocation.containers.folders import key, made_once
from gate.builds.sources import fetch_source
from gate.config.workload import Source, Workload
from gate.model.build import ImageRecipe
from gate.model.errors import InputError
from gate.records.home import Home
from gate.running.snapshot import snapshot_of


def image_recipe(workload: Workload, home: Home, offline: bool) -> ImageRecipe | None:
    """Offline, what is not in the cache is named by its repository."""
    prepare = workload.prepare
    if prepare is None:
        return None

    def fetched(source: Source) -> Path:
        found = fetch_source(source.git, source.commit, home.sources, offline)
        return found or Path(f"<{Path(source.git).stem}@{source.commit[:8]}>")

    file = workload.beside("prepare", prepare.dockerfile)
    version: object = workload.source
    if file.is_file():
        # The installed package's folder may be one that the nodes cannot see.
        snapshot = snapshot_of(file.parent, home.path, [file.name])
        version = file.read_bytes() if prepare.checkout else snapshot.digest()
        folder = home.cache / "recipes" / key(version)
        file = file if offline else made_once(folder, snapshot.write) / file.name
    elif workload.source:
        file = fetched(workload.source) / prepare.dockerfile
    if not file.is_file() and not (offline and workload.source):
        cause = f"there is no {prepare.dockerfile} beside this file or in its source"
        finding = workload.document.finding(("prepare",), "prepare", cause, "correct the path")
        raise InputError(finding)
    return ImageRecipe(
        context=str(fetched(prepare.checkout) if prepare.checkout else file.parent),
        dockerfile=str(file),
        base_argument=prepare.base_argument,
        key=key(version, prepare),
        arguments=prepare.arguments,
    )

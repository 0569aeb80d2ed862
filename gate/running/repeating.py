"""`gate run --from`: the same plan, scripts and builds again, as a new run."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from gate.model.build import Build
from gate.model.errors import refusal
from gate.model.folder import RunFolder
from gate.records.home import Home, new_run_id
from gate.running.folders import create_run, link_tree, storage
from gate.running.snapshot import Snapshot


def prepare_repeat(source: RunFolder, home: Home) -> RunFolder:
    if not source.plan_file.exists() or not source.files.is_dir():
        cause = f"{source.path.name} never had a plan, so there is nothing to repeat"
        raise refusal("run", cause, "start a new run")
    old, created = source.plan(), time.time()
    pinned = {index: got.digest for a in source.allocations() for index, got in a.loaded.items()}
    plan = replace(
        old,
        run=new_run_id(old.workload, created),
        created=created,
        builds=tuple(
            _again(build, pinned.get(str(index)), source, home)
            for index, build in enumerate(old.builds)
        ),
        schedule=None,
        budget=replace(old.budget, total=None),
        notes=(f"This repeats {old.run}.", *old.notes),
    )
    entries = list(source.files.iterdir())
    links = tuple(path for path in entries if path.is_symlink())
    return create_run(home, plan, Snapshot(tuple(p for p in entries if p not in links), links))


def _again(build: Build, digest: str | None, source: RunFolder, home: Home) -> Build:
    if build.image and not build.image.digest:
        build = replace(build, image=replace(build.image, digest=digest))
    if not build.library:
        return build
    name = Path(build.library.folder).name
    kept, own = home.libraries / name, source.libraries / name
    if not kept.is_dir():
        if not own.is_dir():
            raise refusal("run", f"the library of {build.label} was pruned", "name it again")
        with storage():
            link_tree(own, kept)
    return replace(build, library=replace(build.library, folder=str(kept)))

"""The main job, from a request to a result."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gate.config.site import Site
from gate.core.errors import GateError, input_error, storage_errors
from gate.core.files import link_tree, make_once
from gate.core.plan import Build, Plan
from gate.core.records import Progress, Result
from gate.core.rundir import RunFolder
from gate.plan.planner import load_scenario, make_plan
from gate.plan.request import Request
from gate.plan.snapshot import Snapshot
from gate.run.new_run import create_run, record_error
from gate.run.supervisor import attach_run, script_for, start
from gate.store.home import Home, new_run_id


@dataclass(frozen=True)
class Callbacks:
    planned: Callable[[Plan], None] = lambda plan: None
    progress: Callable[[Progress], None] = lambda progress: None


def prepare_run(site: Site, home: Home, request: Request) -> RunFolder | Result:
    """A folder that is ready to submit, or the error that stands in its way."""
    scenario = load_scenario(site, request)
    try:
        draft = make_plan(site, home, request, scenario)
        script_for(draft.plan, home.folder(draft.plan.run), 1)  # refuses what Slurm cannot be told
        return create_run(home, draft.plan, draft.snapshot)
    except GateError as error:
        return record_error(home, scenario.workload.name, scenario.cluster, error, request.schedule)


def run(site: Site, home: Home, request: Request, callbacks: Callbacks) -> Result:
    """Raises InputError where nothing was submitted because the request is wrong."""
    prepared = prepare_run(site, home, request)
    if isinstance(prepared, Result):
        return prepared
    return carry_out(prepared, home, callbacks) or attach_run(prepared, home, callbacks.progress)


def carry_out(
    folder: RunFolder, home: Home, callbacks: Callbacks, detach: bool = False
) -> Result | None:
    """None where the run goes on detached."""
    callbacks.planned(folder.plan())
    return start(folder, home, callbacks.progress, detach)


# `gate run --from`: the same plan, scripts and builds again, as a new run.


def prepare_repeat(source: RunFolder, home: Home) -> RunFolder:
    if not source.plan_file.exists() or not source.files.is_dir():
        cause = f"{source.path.name} never had a plan, so there is nothing to repeat"
        raise input_error("run", cause, "start a new run")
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
            raise input_error("run", f"the library of {build.label} was pruned", "name it again")
        with storage_errors():
            make_once(kept, partial(link_tree, own))
    return replace(build, library=replace(build.library, folder=str(kept)))

"""Creates a run's folder: for a new plan, for a repeat, or for an error before planning."""

import marshal
import os
import shutil
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from gate.builds.libraries import install_tools
from gate.config.site import Cluster
from gate.core.enums import Verdict
from gate.core.errors import GateError, storage_errors
from gate.core.files import link_tree, write_by_rename, write_bytes
from gate.core.plan import Plan
from gate.core.records import Finished, Result
from gate.core.rundir import RunFolder, save
from gate.plan.earlier_runs import alternate_first_side
from gate.plan.request import Request
from gate.plan.snapshot import Snapshot
from gate.run.changes import Changes, apply_changes, describe_changes
from gate.run.stored_run import read_pinned_plan, read_snapshot, restore_library
from gate.store.accounts import current_account
from gate.store.home import Home, mark_set_aside, new_run_id
from gate.verdict.metrics import sentence

_NODE_PACKAGES = ("job", "containers", "diagnosis", "verdict", "logs", "core")
_RESERVE_BYTES = 256 << 10
# Hash-based and unchecked (PEP 552), since a zip file keeps only rough times.
_PYC_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def create_run(home: Home, plan: Plan, snapshot: Snapshot) -> RunFolder:
    """Write the run's folder. That is also the probe: a full quota stops the run here."""
    folder = home.folder(plan.run)
    with storage_errors(), write_by_rename(folder.path) as path:
        draft = RunFolder(path)
        path.mkdir(parents=True)
        reserve_room(draft)
        snapshot.write(draft.files)
        write_loop(draft.loop)
        _keep_libraries(draft, plan)
        save(draft.plan_file, plan)
        if changed := describe_changes(plan):
            # An experiment must teach nothing to the series that it came from.
            mark_set_aside(draft, f"{plan.notes[0]} {changed}")
    return folder


def plan_again(source: RunFolder, home: Home, changes: Changes) -> tuple[Plan, Snapshot]:
    """Return a new run's plan and scripts: an earlier run's, with the same builds."""
    old, created = read_pinned_plan(source), time.time()
    plan = apply_changes(old, changes, source)
    plan = replace(
        plan,
        run=new_run_id(old.workload, created),
        created=created,
        builds=tuple(restore_library(build, source, home) for build in plan.builds),
        owner=current_account(),
        schedule=None,
        lookback=None,
        slow_since={},
        rules=replace(plan.rules, confirm_failures=True),
        budget=replace(old.budget, total=None),
        notes=(f"This repeats {old.run}.", *plan.notes),
    )
    plan = alternate_first_side(plan, home)
    snapshot = read_snapshot(source).without_secrets(plan.site.secrets)
    secret_files = tuple(dict.fromkeys((*plan.site.secret_files, *snapshot.secret_files)))
    return replace(plan, site=replace(plan.site, secret_files=secret_files)), snapshot


def reserve_room(folder: RunFolder) -> None:
    """Take up some disk space, to be given back for the result if the disk fills."""
    write_bytes(folder.reserve, os.urandom(_RESERVE_BYTES))


def write_loop(file: Path, main: str = "job/__main__.py") -> None:
    """Pack the code that runs on the nodes, so that an upgrade does not change a queued job."""
    package = Path(str(files("gate")))
    sources = [path for name in _NODE_PACKAGES for path in sorted((package / name).rglob("*.py"))]
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(package / main, "__main__.py")
        for path in (package / "__init__.py", *sources):
            name = path.relative_to(package.parent)
            archive.write(path, name)
            # An agent starts for every launch. Another release of Python ignores this copy.
            code = SourceFileLoader(path.stem, str(path)).get_code(path.stem)
            archive.writestr(f"{name}c", _PYC_HEADER + marshal.dumps(code))


def _keep_libraries(folder: RunFolder, plan: Plan) -> None:
    libraries = {Path(build.library.folder) for build in plan.builds if build.library}
    if libraries:
        install_tools(folder.tools)
    for library in libraries:
        link_tree(library, folder.libraries / library.name)


def record_error(
    home: Home,
    workload: str,
    cluster: Cluster,
    error: GateError,
    schedule: str | None = None,
    request: Request | None = None,
    nodes: int | None = None,
    command: str | None = None,
) -> Result:
    """Return the result of a run that never reached Slurm, and save it if the disk allows."""
    created = time.time()
    result = Result(
        run=new_run_id(workload, created),
        workload=workload,
        cluster=cluster.name,
        job_id=None,
        nodes=(),
        verdict=Verdict.ERROR,
        cause=error.cause,
        summary=sentence(str(error)),
        created=created,
        gpu=cluster.gpu,
        schedule=schedule,
        required_nodes=nodes,
        owner=current_account(),
        command=command,
    )
    if request:
        quick = request.quick.spell_out()
        result = replace(result, label=request.label, url=request.url, quick=quick)
    folder = home.folder(result.run)
    try:
        folder.path.mkdir(parents=True)
        save(folder.result_file, result)
        save(folder.finished_file, Finished(created))
    except OSError:
        with suppress(OSError):
            shutil.rmtree(folder.path)
    return result

"""Creates a run's folder: for a new plan, for a repeat, or for an error before planning."""

import marshal
import os
import shutil
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from gate.builds.libraries import install_tools
from gate.config.site import Cluster
from gate.core.enums import Verdict
from gate.core.errors import GateError, input_error, storage_errors
from gate.core.files import link_tree, make_once, write_by_rename, write_bytes
from gate.core.plan import Build, Plan
from gate.core.records import Finished, Result
from gate.core.rundir import RunFolder, save
from gate.plan.earlier_runs import alternate_first_side
from gate.plan.snapshot import Snapshot
from gate.store.home import Home, new_run_id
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
    return folder


def plan_again(source: RunFolder, home: Home) -> tuple[Plan, Snapshot]:
    """Return a new run's plan and scripts: an earlier run's, with the same builds."""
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
            _pin_again(build, pinned.get(str(index)), source, home)
            for index, build in enumerate(old.builds)
        ),
        schedule=None,
        rules=replace(old.rules, confirm_failures=True),
        budget=replace(old.budget, total=None),
        notes=(f"This repeats {old.run}.", *old.notes),
    )
    plan = alternate_first_side(plan, home)
    entries = list(source.files.iterdir())
    links = tuple(path for path in entries if path.is_symlink())
    snapshot = Snapshot(tuple(p for p in entries if p not in links), links)
    snapshot = snapshot.without_secrets(plan.site.secrets)  # an earlier release copied them
    secret_files = tuple(dict.fromkeys((*plan.site.secret_files, *snapshot.secret_files)))
    return replace(plan, site=replace(plan.site, secret_files=secret_files)), snapshot


def _pin_again(build: Build, digest: str | None, source: RunFolder, home: Home) -> Build:
    """Return the build as the earlier run had it, and restore its library if that was pruned."""
    build = build.with_digest(digest)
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


def reserve_room(folder: RunFolder) -> None:
    """Take up some disk space, to be given back for the result if the disk fills."""
    write_bytes(folder.reserve, os.urandom(_RESERVE_BYTES))


def write_loop(file: Path) -> None:
    """Pack the code that runs on the nodes, so that an upgrade does not change a queued job."""
    package = Path(str(files("gate")))
    sources = [path for name in _NODE_PACKAGES for path in sorted((package / name).rglob("*.py"))]
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(package / "job/__main__.py", "__main__.py")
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
    home: Home, workload: str, cluster: Cluster, error: GateError, schedule: str | None = None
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
    )
    folder = home.folder(result.run)
    try:
        folder.path.mkdir(parents=True)
        save(folder.result_file, result)
        save(folder.finished_file, Finished(created))
    except OSError:
        with suppress(OSError):
            shutil.rmtree(folder.path)
    return result

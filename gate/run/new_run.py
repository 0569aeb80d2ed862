"""Makes a run's folder."""

from __future__ import annotations

import marshal
import os
import shutil
import time
import zipfile
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from gate.builds.libraries import install_tools
from gate.config.site import Cluster
from gate.core.enums import Verdict
from gate.core.errors import GateError, storage_errors
from gate.core.files import link_tree, write_bytes
from gate.core.plan import Plan
from gate.core.records import Cause, Finished, Result
from gate.core.rundir import RunFolder, save
from gate.plan.snapshot import Snapshot
from gate.store.home import Home, new_run_id
from gate.verdict.metrics import sentence

_NODE_PACKAGES = ("job", "containers", "verdict", "logs", "core")
_RESERVE_BYTES = 256 << 10
# Hash-based and unchecked (PEP 552), since a zip file keeps only rough times.
_PYC_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def create_run(home: Home, plan: Plan, snapshot: Snapshot) -> RunFolder:
    """Writing it is also the probe: a full quota stops the run before it is submitted."""
    folder = home.folder(plan.run)
    draft = RunFolder(folder.path.with_name(f".{plan.run}"))
    try:
        with storage_errors():
            draft.path.mkdir(parents=True)
            reserve_room(draft)
            snapshot.write(draft.files)
            write_loop(draft.loop)
            _keep_libraries(draft, plan)
            save(draft.plan_file, plan)
            draft.path.rename(folder.path)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
    return folder


def reserve_room(folder: RunFolder) -> None:
    write_bytes(folder.reserve, os.urandom(_RESERVE_BYTES))


def write_loop(file: Path) -> None:
    """The nodes run this copy, so an upgrade does not change a queued job."""
    package = Path(str(files("gate")))
    sources = [path for name in _NODE_PACKAGES for path in sorted((package / name).rglob("*.py"))]
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("__main__.py", "from gate.job.main import main\n\nmain()\n")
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
    """The result of a run that never reached Slurm. It is kept, if the disk allows."""
    created = time.time()
    result = Result(
        run=new_run_id(workload, created),
        workload=workload,
        cluster=cluster.name,
        job_id=None,
        nodes=(),
        verdict=Verdict.ERROR,
        cause=Cause(error.kind, str(error), error.node),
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

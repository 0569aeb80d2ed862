"""Looks after stored runs: `gate status`, `gate logs` and `gate prune`."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.builds.spec import parse_spec
from gate.containers import cache
from gate.core.errors import GateError, input_error, storage_errors
from gate.core.records import Finished, Progress
from gate.core.rundir import RunFolder, load_if_present, save
from gate.slurm.client import connect
from gate.slurm.held import slurm_for
from gate.slurm.script import LOG_NAME
from gate.slurm.types import Timeouts
from gate.store.home import Home, load_all_accepted, workload_of


@dataclass(frozen=True)
class Status:
    run: str
    workload: str
    state: str  # queued, running, finished, lost, unknown or damaged
    detail: str
    cluster: str | None = None
    job_id: str | None = None
    verdict: str | None = None


def list_statuses(home: Home, most: int) -> list[Status]:
    """Return the status of the newest runs, and of any older one that has no result yet."""
    folders = [home.folder(run) for run in reversed(home.run_ids())]
    pending = [folder for folder in folders[most:] if not folder.result_file.exists()]
    return [read_status(home, folder) for folder in (*folders[:most], *pending)]


def read_status(home: Home, folder: RunFolder) -> Status:
    """Return a run's status from its folder and, while it has no result, from Slurm."""
    run = folder.path.name
    try:
        result = folder.result()
        if result is None:
            return _ask_status(home, folder)
    except (GateError, OSError) as error:
        return Status(run, workload_of(run), "damaged", str(error))
    return Status(
        run,
        result.workload,
        "finished",
        result.summary,
        result.cluster,
        result.job_id,
        result.verdict,
    )


def _ask_status(home: Home, folder: RunFolder) -> Status:
    plan, submissions = folder.plan(), folder.submissions()
    lost = Status(plan.run, plan.workload, "lost", "`gate attach` closes it", plan.cluster)
    if not submissions:
        return lost
    last = submissions[-1]
    lost = replace(lost, job_id=last.job_id)
    try:
        with connect(plan.slurm, home.path, start=False, timeouts=Timeouts(call=10)) as slurm:
            job = slurm_for(slurm, plan.job).job(last.name, last.job_id)
    except GateError as error:
        return replace(lost, state="unknown", detail=str(error))
    if job is None or job.phase == "ended":
        return lost
    progress = load_if_present(folder.progress_file(last.attempt), Progress)
    return replace(lost, state=job.phase, detail=progress.describe() if progress else job.reason)


def log_files(folder: RunFolder, launch: int | None, node: str | None) -> list[Path]:
    """Return the job's own log, then those of each launch."""
    files = [] if launch or node else sorted(folder.path.glob(f"attempt-*/{LOG_NAME}"))
    for each in folder.launches():
        if launch in (None, each.number):
            files += sorted(folder.launch(each).glob(f"{node or '*'}.log"))
    files = [file for file in files if file.stat().st_size]
    if files or not (launch or node or folder.pruned_file.exists()):
        return files
    why = "they were pruned" if folder.pruned_file.exists() else "none is of that launch and node"
    raise input_error("logs", f"{folder.path.name} has no such logs: {why}")


@dataclass(frozen=True)
class Pruned:
    runs: list[str]
    libraries: list[str]
    bytes: int
    images: list[str] = field(default_factory=list)  # entries of the shared cache


def prune_runs(home: Home, root: Path, older_than: float, dry_run: bool = False) -> Pruned:
    """Remove old runs' logs and libraries, and the shared cache's unused images.

    `root` is the site's folder, whose baselines stay.
    """
    folders = [home.folder(run) for run in home.run_ids()]
    old = [folder for folder in folders if _is_due(folder, time.time() - older_than)]
    in_use = {path.name for f in folders if f not in old for path in f.libraries.glob("*")}
    in_use |= {parse_spec(s).library_hash or "" for a in load_all_accepted(root) for s in a.build}
    in_use |= {path.name for path in home.pins.glob("*")}
    # Only a library that an old run brought is known not to be on its way into a new one.
    brought = {path.name for folder in old for path in folder.libraries.glob("*")}
    libraries = [home.libraries / name for name in sorted(brought - in_use)]
    paths = [*(path for folder in old for path in _prunable_files(folder)), *libraries]
    images = cache.find_unused(home.cache / cache.FOLDER, older_than)
    files = [f for path in (*paths, *images) for f in (path, *path.rglob("*")) if f.is_file()]
    size = sum({file.lstat().st_ino: file.lstat().st_size for file in files}.values())
    if not dry_run:
        with storage_errors():
            for path in paths:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            for entry in images:
                cache.remove_entry(entry)
            for folder in old:
                save(folder.pruned_file, Finished(time.time()))
    runs = [folder.path.name for folder in old]
    return Pruned(runs, [path.name for path in libraries], size, [path.name for path in images])


def _is_due(folder: RunFolder, before: float) -> bool:
    ended = folder.result_file.exists() and folder.result_file.stat().st_mtime <= before
    return ended and folder.plan_file.exists() and not folder.pruned_file.exists()


def _prunable_files(folder: RunFolder) -> Iterator[Path]:
    """Yield what pruning removes. The launch records stay, so reports still have every step."""
    yield from (folder.loop, folder.tools, folder.libraries, folder.reserve)
    yield from folder.path.glob("attempt-*/*.log")
    yield from (path for path in folder.path.glob("attempt-*/*/*") if path.name != "launch.json")

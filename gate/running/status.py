"""`gate status`: runs in flight and past. It reads the folders, and changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from gate.model.errors import GateError, refusal
from gate.model.folder import RunFolder
from gate.model.launch import Progress
from gate.model.storage import load_if_present
from gate.records.home import Home, workload_of
from gate.slurm.backend import Patience
from gate.slurm.connect import connect
from gate.slurm.script import LOG_NAME


@dataclass(frozen=True)
class Status:
    run: str
    workload: str
    state: str  # queued, running, finished, lost, unknown or damaged
    detail: str
    cluster: str | None = None
    job_id: str | None = None
    verdict: str | None = None


def statuses(home: Home, most: int) -> list[Status]:
    """The newest runs, and any older one that has no result yet."""
    folders = [home.folder(run) for run in reversed(home.run_ids())]
    pending = [folder for folder in folders[most:] if not folder.result_file.exists()]
    return [status(home, folder) for folder in (*folders[:most], *pending)]


def status(home: Home, folder: RunFolder) -> Status:
    run = folder.path.name
    try:
        result = folder.result()
        if result is None:
            return _in_flight(home, folder)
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


def _in_flight(home: Home, folder: RunFolder) -> Status:
    plan, submissions = folder.plan(), folder.submissions()
    lost = Status(plan.run, plan.workload, "lost", "`gate attach` closes it", plan.cluster)
    if not submissions:
        return lost
    last = submissions[-1]
    lost = replace(lost, job_id=last.job_id)
    try:
        with connect(plan.slurm, home.path, start=False, patience=Patience(call=10)) as slurm:
            job = slurm.job(last.name, last.job_id)
    except GateError as error:
        return replace(lost, state="unknown", detail=str(error))
    if job is None or job.phase == "ended":
        return lost
    progress = load_if_present(folder.progress_file(last.attempt), Progress)
    return replace(lost, state=job.phase, detail=progress.describe() if progress else job.reason)


def log_files(folder: RunFolder, launch: int | None, node: str | None) -> list[Path]:
    """The job's own log, then those of each launch."""
    files = [] if launch or node else sorted(folder.path.glob(f"attempt-*/{LOG_NAME}"))
    for each in folder.launches():
        if launch in (None, each.number):
            files += sorted(folder.launch(each).glob(f"{node or '*'}.log"))
    files = [file for file in files if file.stat().st_size]
    if files or not (launch or node or folder.pruned_file.exists()):
        return files
    why = "they were pruned" if folder.pruned_file.exists() else "none is of that launch and node"
    raise refusal("logs", f"{folder.path.name} has no such logs: {why}")

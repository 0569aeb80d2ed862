"""Looks after stored runs: `gate status` and `gate logs`."""

import math
import os
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path

from gate.core.errors import GateError, input_error
from gate.core.plan import Plan
from gate.core.records import Allocation, Progress, Submission
from gate.core.rundir import RunFolder, load_if_present
from gate.slurm.client import Slurm, connect
from gate.slurm.held import slurm_for
from gate.slurm.local.client import is_kept_for
from gate.slurm.script import LOG_NAME
from gate.slurm.types import Timeouts
from gate.store.accounts import is_own, owner_of
from gate.store.home import Home, workload_of


@dataclass(frozen=True)
class Status:
    run: str
    workload: str
    state: str  # queued, running, finished, lost, unknown or damaged
    detail: str
    cluster: str | None = None
    job_id: str | None = None
    verdict: str | None = None
    owner: str | None = None
    label: str | None = None


def list_statuses(home: Home, most: int) -> list[Status]:
    """Return the status of the newest runs, and of any older one that has no result yet."""
    folders = [home.folder(run) for run in reversed(home.run_ids())]
    pending = [folder for folder in folders[most:] if not os.path.lexists(folder.result_file)]
    return [read_status(home, folder) for folder in (*folders[:most], *pending)]


def read_status(home: Home, folder: RunFolder) -> Status:
    """Return a run's status from its folder and, while it has no result, from Slurm."""
    run = folder.path.name
    try:
        result = folder.result()
        if result is None:
            return ask_status(home, folder)
    except (GateError, OSError) as error:
        return Status(run, workload_of(run), "damaged", str(error), owner=owner_of(folder))
    return Status(
        run,
        result.workload,
        "finished",
        result.summary,
        result.cluster,
        result.job_id,
        result.verdict,
        result.owner or owner_of(folder),
        result.label,
    )


def ask_status(home: Home, folder: RunFolder) -> Status:
    """Return the status of a run's latest job, which is `lost` once that has ended."""
    plan, submissions, own = folder.plan(), folder.submissions(), is_own(folder)
    advice = f"`gate {'attach' if own else 'cancel'}` closes it"
    lost = Status(plan.run, plan.workload, "lost", advice, plan.cluster)
    lost = replace(lost, owner=plan.owner or owner_of(folder), label=plan.label)
    if not submissions:
        return lost
    last = submissions[-1]
    lost = replace(lost, job_id=last.job_id)
    progress = load_if_present(folder.progress_file(last.attempt), Progress)
    try:
        with connect(plan.slurm, home.path, start=False, timeouts=Timeouts(call=10)) as slurm:
            job = slurm_for(slurm, plan.job).job(last.name, last.job_id)
            unseen = job is None and not own and _may_be_unseen(home, folder, plan, last, slurm)
    except GateError as error:
        return replace(lost, state="unknown", detail=str(error))
    if unseen:
        detail = progress.describe() if progress else "as far as its folder tells"
        return replace(lost, state="running" if progress else "queued", detail=detail)
    if job is None or job.phase == "ended":
        return lost
    return replace(lost, state=job.phase, detail=progress.describe() if progress else job.reason)


def _may_be_unseen(
    home: Home, folder: RunFolder, plan: Plan, submission: Submission, slurm: Slurm
) -> bool:
    """Tell whether another account's job may be there, although Slurm shows this one none."""
    allocation = load_if_present(folder.allocation_file(submission.attempt), Allocation)
    if allocation and allocation.ended is not None and not allocation.tracing:
        return False
    latest_start = submission.submitted + (plan.budget.queue or math.inf)
    start = allocation.started if allocation and allocation.started else latest_start
    if time.time() > start + (plan.budget.time_limit or math.inf):
        return False
    if plan.slurm.local:
        return is_kept_for(home.path, folder.attempt(submission.attempt).stat().st_uid)
    # With no id yet, a job is sought among this account's own.
    return submission.job_id is None or "jobs" in slurm.backend.setting("PrivateData")


def log_files(folder: RunFolder, launch: int | None, node: str | None) -> list[Path]:
    """Return the job's own log, then those of each launch."""
    files = [] if launch or node else sorted(folder.path.glob(f"attempt-*/{LOG_NAME}"))
    # By the folders' names, since the logs are wanted most where the records are damaged.
    number = "[0-9]*" if launch is None else f"{launch:02}"
    files += sorted(folder.path.glob(f"attempt-*/{number}-*/{node or '*'}.log"), key=_in_order)
    files = [file for file in files if file.stat().st_size]
    if files or not (launch or node or folder.pruned_file.exists()):
        return files
    why = "they were pruned" if folder.pruned_file.exists() else "none is of that launch and node"
    raise input_error("logs", f"{folder.path.name} has no such logs: {why}")


def _in_order(log: Path) -> tuple[list[int], str]:
    """Sort by attempt and launch as numbers, and then by name."""
    attempt, launch = log.parts[-3:-1]
    return [int(digits) for digits in re.findall(r"\d+", f"{attempt} {launch}")[:2]], log.name

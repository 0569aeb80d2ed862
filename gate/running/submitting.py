"""Submits an attempt."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gate.model.errors import GateError
from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Submission
from gate.model.plan import Plan
from gate.model.storage import save, write_bytes
from gate.running.folders import reserve_room, storage
from gate.slurm.backend import CouldNotAsk, Slurm
from gate.slurm.environment import job_environment
from gate.slurm.script import job_script


def job_name(plan: Plan, attempt: int) -> str:
    return f"gate-{plan.run}-{attempt}"


def script_for(plan: Plan, folder: RunFolder, attempt: int, excluded: Sequence[str] = ()) -> str:
    request = replace(plan.job, exclude=(*plan.job.exclude, *excluded))
    command = [plan.site.python, "-I", str(folder.loop), "job", str(folder.path), str(attempt)]
    return job_script(request, job_name(plan, attempt), folder.attempt(attempt), command)


def environment_for(plan: Plan) -> dict[str, str]:
    env = job_environment(os.environ, plan.site.secrets)
    if plan.slurm.local:
        # The nodes are this machine, so its virtual environment does run there.
        env["PATH"] = os.environ.get("PATH", env["PATH"])
    return env


def submit(folder: RunFolder, slurm: Slurm, attempt: int, excluded: Sequence[str] = ()) -> None:
    """Where Slurm refuses, the attempt is recorded as ended, with Slurm's words."""
    plan = folder.plan()
    script = script_for(plan, folder, attempt, excluded)
    deadline = plan.created + plan.budget.total if plan.budget.total else None
    name = job_name(plan, attempt)
    submission = Submission(attempt, name, time.time(), None, tuple(excluded), deadline)
    with storage():
        try:
            folder.attempt(attempt).mkdir()
        except FileExistsError:
            return  # another process that follows this run was first
        save(folder.submission_file(attempt), submission)
        folder.finished_file.unlink(missing_ok=True)
        folder.result_file.unlink(missing_ok=True)
        if not folder.reserve.exists():
            reserve_room(folder)
        script_file = folder.attempt(attempt) / "job.sh"
        write_bytes(script_file, os.fsencode(script))
        try:
            job_id = slurm.submit(script_file, name, environment_for(plan))
        except GateError as error:
            if error.kind != "rejected":
                with suppress(CouldNotAsk):
                    slurm.cancel(name, None)
            refused = Allocation(attempt, ended=time.time(), cause=Cause(error.kind, str(error)))
            save(folder.allocation_file(attempt), refused)
        else:
            save(folder.submission_file(attempt), replace(submission, job_id=job_id))

"""Submits an attempt."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gate.model.errors import GateError
from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Submission
from gate.model.plan import Plan
from gate.model.storage import save, write_bytes
from gate.running.folders import reserve_room, storage
from gate.slurm.backend import Slurm
from gate.slurm.environment import job_environment
from gate.slurm.script import job_script

_SCRIPT = "job.sh"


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
        if not folder.reserve.exists():
            reserve_room(folder)
        if not _claimed(folder, submission, script):
            return
        folder.finished_file.unlink(missing_ok=True)
        folder.result_file.unlink(missing_ok=True)
        try:
            job_id = slurm.submit(folder.attempt(attempt) / _SCRIPT, name, environment_for(plan))
        except GateError as error:
            if error.kind != "rejected":
                with suppress(GateError):
                    slurm.cancel(name, None)
            refused = Allocation(attempt, ended=time.time(), cause=Cause(error.kind, str(error)))
            save(folder.allocation_file(attempt), refused)
        else:
            with suppress(OSError):  # the job is found by its name too
                save(folder.submission_file(attempt), replace(submission, job_id=job_id))


def _claimed(folder: RunFolder, submission: Submission, script: str) -> bool:
    """The attempt's folder appears whole. False where another follower of this run was first."""
    target = folder.attempt(submission.attempt)
    draft = folder.path / f".draft-{uuid.uuid4().hex[:8]}"
    try:
        draft.mkdir()
        save(draft / folder.submission_file(submission.attempt).name, submission)
        write_bytes(draft / _SCRIPT, os.fsencode(script))
        draft.rename(target)
    except OSError:
        if not target.exists():
            raise
        return False
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True

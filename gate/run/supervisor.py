"""Follows a run to its end, and submits again after a node's fault. Safe to repeat."""

from __future__ import annotations

import os
import shutil
import signal
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from gate.core.enums import CauseKind
from gate.core.errors import GateError, as_gate_error, storage_errors
from gate.core.files import write_bytes
from gate.core.plan import Plan
from gate.core.records import Allocation, Cause, Finished, Progress, Result, Submission
from gate.core.rundir import RunFolder, save
from gate.job.command import remove_job
from gate.job.protocol import Order
from gate.run.new_run import reserve_room
from gate.run.waiting import LOCAL, REMOTE, Observer, Waiter, explained
from gate.slurm.client import connect
from gate.slurm.commands import job_environment
from gate.slurm.script import job_script
from gate.slurm.types import CouldNotAsk, Slurm
from gate.store.home import Home
from gate.verdict.result import conclude
from gate.verdict.variants import RunState, load_run_state

_UNSUBMITTED = Cause(CauseKind.CANCELLED, "the run was stopped before it was submitted")


def start(folder: RunFolder, home: Home, observe: Observer, detach: bool = False) -> Result | None:
    """Submits the run's next attempt and, unless it is detached, follows it."""
    attempt = len(folder.submissions()) + 1
    try:
        with connect(folder.plan().slurm, home.path) as slurm, _cancelling(folder, slurm):
            for notice in slurm.notices:
                observe(Progress("submitting", finished=(notice,)))
            submit(folder, slurm, attempt)
            if not detach or folder.allocation_file(attempt).exists():
                return _followed(folder, slurm, observe)
    except (GateError, KeyboardInterrupt) as error:
        if folder.attempt(attempt).exists():
            raise
        cause = Cause(error.kind, str(error)) if isinstance(error, GateError) else _UNSUBMITTED
        return _finished(folder, conclude(_unsubmitted(folder, cause)))
    return folder.result() if folder.finished_file.exists() else None


def attach_run(folder: RunFolder, home: Home, observe: Observer, cancel: bool = False) -> Result:
    if not folder.finished_file.exists():
        plan = folder.plan()
        with connect(plan.slurm, home.path) as slurm, _cancelling(folder, slurm):
            return _cancelled(folder, slurm) if cancel else _followed(folder, slurm, observe)
    return folder.result() or conclude(load_run_state(folder))


@contextmanager
def _cancelling(folder: RunFolder, slurm: Slurm) -> Iterator[None]:
    """On Ctrl-C or SIGTERM."""
    try:
        yield
    except KeyboardInterrupt:
        _cancelled(folder, slurm)


def _cancelled(folder: RunFolder, slurm: Slurm) -> Result:
    with _deaf_to_interrupts():
        for submission in folder.submissions()[-1:]:
            try:
                slurm.cancel(submission.name, submission.job_id)
            except CouldNotAsk as error:
                message = f"the job is not cancelled; try `gate cancel` again: {error}"
                raise GateError(CauseKind.CLUSTER, message) from error
    return _followed(folder, slurm, lambda progress: None, again=False)


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """A second Ctrl-C must not leave the job running. `scancel` inherits this."""
    handlers = {n: signal.signal(n, signal.SIG_IGN) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _followed(folder: RunFolder, slurm: Slurm, observe: Observer, again: bool = True) -> Result:
    while True:
        state = _ended_attempt(folder, slurm, observe)
        result = conclude(state)
        if not again or folder.pruned_file.exists() or not _worth_another(state, result):
            return _finished(folder, result)
        last = state.allocations[-1]
        faulty = [node for allocation in state.allocations for node in allocation.faulty_nodes]
        without = f" without {', '.join(faulty)}" if faulty else ""
        line = f"{last.cause.message if last.cause else ''}; submitting again{without}"
        observe(Progress("submitting again", finished=(line,)))
        try:
            submit(folder, slurm, last.attempt + 1, faulty)
        except GateError as error:
            return _finished(folder, _warned(result, f"could not submit again: {error}"))


def _unsubmitted(folder: RunFolder, cause: Cause) -> RunState:
    folder.reserve.unlink(missing_ok=True)
    state = load_run_state(folder)
    return replace(state, allocations=[*state.allocations, Allocation(0, cause=cause)])


def _ended_attempt(folder: RunFolder, slurm: Slurm, observe: Observer) -> RunState:
    plan, submissions = folder.plan(), folder.submissions()
    if not submissions:
        return _unsubmitted(folder, _UNSUBMITTED)
    submission = submissions[-1]
    waiter = Waiter(folder, plan, slurm, submission, LOCAL if plan.slurm.local else REMOTE)
    given = waiter.wait(observe)
    allocation = explained(folder, slurm, submission, waiter.job, given)
    allocation = replace(allocation, warnings=(*allocation.warnings, *waiter.warnings))
    _tidy(folder, submission)
    try:
        save(folder.allocation_file(submission.attempt), allocation)
    except OSError as error:
        if allocation.cause and allocation.cause.kind == CauseKind.JOB_LOST:
            # That is why the job left no result.
            fault = as_gate_error(error)
            allocation = replace(allocation, cause=Cause(fault.kind, str(fault)))
    state = load_run_state(folder)
    earlier = [other for other in state.allocations if other.attempt < allocation.attempt]
    return replace(state, allocations=[*earlier, allocation])


def _tidy(folder: RunFolder, submission: Submission) -> None:
    folder.reserve.unlink(missing_ok=True)
    plan = folder.plan()
    if plan.slurm.local:
        remove_job(Order(submission.name, plan.site))


def _worth_another(state: RunState, result: Result) -> bool:
    plan, cause = state.plan, state.allocations[-1].cause
    if cause is None or not cause.kind.resubmit:
        return False
    unsettled = cause in (result.cause, *(variant.cause for variant in result.variants))
    failed = sum(
        a.cause is not None and a.cause.kind != CauseKind.TIME_LIMIT for a in state.allocations
    )
    left = plan.created + plan.budget.total - time.time() if plan.budget.total else None
    return (
        unsettled and failed < plan.budget.attempts and (left is None or left > plan.budget.least)
    )


def _finished(folder: RunFolder, result: Result) -> Result:
    try:
        save(folder.result_file, result)
        save(folder.finished_file, Finished(time.time()))
    except OSError as error:
        return _warned(result, f"the run's record is incomplete: {as_gate_error(error)}")
    return result


def _warned(result: Result, warning: str) -> Result:
    return replace(result, warnings=(*result.warnings, warning))


# Submits an attempt.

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
    with storage_errors():
        if not folder.reserve.exists():
            reserve_room(folder)
        if not _claimed(folder, submission, script):
            return
        folder.finished_file.unlink(missing_ok=True)
        folder.result_file.unlink(missing_ok=True)
        try:
            job_id = slurm.submit(folder.attempt(attempt) / _SCRIPT, name, environment_for(plan))
        except GateError as error:
            if error.kind != CauseKind.REJECTED:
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

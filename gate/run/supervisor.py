"""Submits a run's job, waits for it, submits again after a node's fault, and writes the result.

Each job is one attempt, with a folder of its own. The job measures and judges by itself
(`job/loop.py`), so this process may be killed: `gate attach` supervises the run again from its
files, and every step here is safe to repeat. Only Ctrl-C and SIGTERM cancel the job. The result
that is written here replaces the job's own, as it also knows why Slurm ended the job.
"""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from gate.core.durations import slurm_time
from gate.core.enums import CauseKind
from gate.core.errors import GateError, as_gate_error, input_error, storage_errors
from gate.core.files import write_by_rename, write_bytes
from gate.core.plan import JobRequest, Plan
from gate.core.records import Allocation, Cause, Finished, Progress, Result, Submission
from gate.core.rundir import DamagedRecord, RunFolder, save
from gate.core.tracing import declare_secrets
from gate.diagnosis.explain import explain_or_fail
from gate.job.command import remove_job_folder
from gate.job.protocol import Order
from gate.run.aftermath import clear_secrets, recover_result
from gate.run.new_run import reserve_room
from gate.run.teammates import check_may_cancel, watch_run
from gate.run.waiting import LOCAL, REMOTE, OnProgress, Waiter, explain_ending
from gate.slurm.client import Slurm, connect
from gate.slurm.commands import job_environment
from gate.slurm.held import slurm_for
from gate.slurm.options import find_dropped_variables
from gate.slurm.script import job_script
from gate.slurm.types import CouldNotAsk
from gate.store.accounts import is_own
from gate.store.home import Home
from gate.verdict.variants import RunState, load_run_state

_SCRIPT = "job.sh"
_UNSUBMITTED = Cause(CauseKind.CANCELLED, "the run was stopped before it was submitted")


def start_run(
    folder: RunFolder, home: Home, on_progress: OnProgress, wait: bool = True
) -> Result | None:
    """Submit the run's next attempt and, if `wait`, supervise it. None means that it goes on."""
    attempt = len(folder.submissions()) + 1
    try:
        with _connect(folder, home) as slurm:
            for notice in (*slurm.notices, *notices_of_shell(folder.plan())):
                on_progress(Progress("submitting", finished=(notice,)))
            if not _submit(folder, slurm, attempt) or wait:
                return supervise(folder, slurm, on_progress)
    except (GateError, KeyboardInterrupt) as error:
        if folder.attempt(attempt).exists():
            raise
        cause = error.cause if isinstance(error, GateError) else _UNSUBMITTED
        return _finish(folder, explain_or_fail(folder, _state_without_job(folder, cause)))
    return folder.result() if folder.finished_file.exists() else None


def attach_run(
    folder: RunFolder, home: Home, on_progress: OnProgress, cancel: bool = False
) -> Result:
    """Supervise or cancel a run that was submitted earlier, and return its result."""
    try:
        if not folder.finished_file.exists() and not is_own(folder):
            if not cancel:
                return watch_run(folder, home, on_progress)
            check_may_cancel(folder, home)
        if not folder.finished_file.exists():
            with _connect(folder, home) as slurm:
                return _cancel(folder, slurm) if cancel else supervise(folder, slurm, on_progress)
        return folder.result() or explain_or_fail(folder, load_run_state(folder))
    except DamagedRecord as damage:
        return recover_result(folder, damage)


def supervise(
    folder: RunFolder, slurm: Slurm, on_progress: OnProgress, *, cancelled: bool = False
) -> Result:
    """Wait for the job, resubmit where `CauseKind.resubmit` allows, and write result.json."""
    while True:
        state = _wait_for_attempt(folder, slurm, on_progress, cancelled)
        result = explain_or_fail(folder, state)
        if cancelled or folder.pruned_file.exists() or not _should_resubmit(state, result):
            return _finish(folder, result)
        last = state.allocations[-1]
        faulty = [node for allocation in state.allocations for node in allocation.faulty_nodes]
        without = f" without {', '.join(faulty)}" if faulty else ""
        line = f"{last.cause.message if last.cause else ''}; submitting again{without}"
        try:
            _submit(folder, slurm, last.attempt + 1, faulty)
        except GateError as error:
            return _finish(folder, _add_warning(result, f"could not submit again: {error}"))
        on_progress(Progress("submitting again", finished=(line,)))


def _wait_for_attempt(
    folder: RunFolder, slurm: Slurm, on_progress: OnProgress, cancelled: bool
) -> RunState:
    """Wait until the latest job has ended, record why it did, and return the run's records."""
    plan, submissions = folder.plan(), folder.submissions()
    if not submissions:
        return _state_without_job(folder, _UNSUBMITTED)
    submission = submissions[-1]
    waiter = Waiter(
        folder, plan, slurm, submission, LOCAL if plan.slurm.local else REMOTE, cancelled
    )
    given_up = waiter.wait(on_progress)
    if plan.job.held_job:
        with suppress(CouldNotAsk):  # a loop that was killed leaves its launch running
            slurm.cancel(submission.name, submission.job_id)
    allocation = explain_ending(folder, slurm, submission, waiter.job, given_up)
    allocation = replace(allocation, warnings=(*allocation.warnings, *waiter.warnings))
    folder.reserve.unlink(missing_ok=True)  # a full disk now has room for the result
    if plan.slurm.local:
        remove_job_folder(Order(submission.name, plan.site))
    try:
        save(folder.allocation_file(submission.attempt), allocation)
    except OSError as error:
        if allocation.cause and allocation.cause.kind == CauseKind.JOB_LOST:
            # That is why the job left no result.
            allocation = replace(allocation, cause=as_gate_error(error).cause)
    state = load_run_state(folder)
    clear_secrets(folder, state, submission.attempt)
    earlier = [other for other in state.allocations if other.attempt < allocation.attempt]
    return replace(state, allocations=[*earlier, allocation])


def _state_without_job(folder: RunFolder, cause: Cause) -> RunState:
    """Return the run's records, ending in an attempt that never reached Slurm."""
    folder.reserve.unlink(missing_ok=True)
    state = load_run_state(folder)
    return replace(state, allocations=[*state.allocations, Allocation(0, cause=cause)])


def _should_resubmit(state: RunState, result: Result) -> bool:
    """Tell whether other nodes may give the missing verdict, and the budget allows another job."""
    budget, cause = state.plan.budget, state.allocations[-1].cause
    if cause is None or not cause.kind.resubmit:
        return False
    cost_a_verdict = cause in (result.cause, *(variant.cause for variant in result.variants))
    failed = [a for a in state.allocations if a.cause and a.cause.kind != CauseKind.TIME_LIMIT]
    in_time = not budget.total or state.plan.created + budget.total - time.time() > budget.least
    return cost_a_verdict and len(failed) < budget.attempts and in_time


def _finish(folder: RunFolder, result: Result) -> Result:
    """Write result.json, and mark the run as needing nothing more."""
    try:
        save(folder.result_file, result)
        save(folder.finished_file, Finished(time.time()))
    except OSError as error:
        return _add_warning(result, f"the run's record is incomplete: {as_gate_error(error)}")
    return result


def _add_warning(result: Result, warning: str) -> Result:
    return replace(result, warnings=(*result.warnings, warning))


@contextmanager
def _connect(folder: RunFolder, home: Home) -> Iterator[Slurm]:
    """Open the run's Slurm. Ctrl-C or SIGTERM in the block cancels the run, and ends the block."""
    plan = folder.plan()
    declare_secrets(plan.site.secrets)
    with connect(plan.slurm, home.path) as cluster:
        slurm = slurm_for(cluster, plan.job)
        try:
            yield slurm
        except KeyboardInterrupt:
            _cancel(folder, slurm)


def _cancel(folder: RunFolder, slurm: Slurm) -> Result:
    """Cancel the latest job, and write the result of what it had measured."""
    # A second Ctrl-C must not leave the job running. `scancel` inherits this.
    handlers = {n: signal.signal(n, signal.SIG_IGN) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        for submission in folder.submissions()[-1:]:
            slurm.cancel(submission.name, submission.job_id)
    except CouldNotAsk as error:
        message = f"the job is not cancelled; try `gate cancel` again: {error}"
        raise GateError(CauseKind.CLUSTER, message) from error
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return supervise(folder, slurm, lambda progress: None, cancelled=True)


def job_name(plan: Plan, attempt: int) -> str:
    return f"gate-{plan.run}-{attempt}"


def notices_of_shell(plan: Plan) -> list[str]:
    """Say where this shell suggests another job than the one that the gate submits."""
    if plan.job.held_job:
        return []
    notices = list(find_dropped_variables(plan.job, os.environ))
    if (inside := os.environ.get("SLURM_JOB_ID")) and not plan.schedule:
        notices.append(
            f"This shell is inside the allocation {inside}, and a new job is submitted. "
            f"To run in the allocation, add --jobid {inside}"
        )
    return notices


def script_for(plan: Plan, folder: RunFolder, attempt: int) -> str:
    """Return an attempt's script. It starts the run's own copy of the loop, loop.pyz."""
    command = [plan.site.python, "-I", str(folder.loop), "job", str(folder.path), str(attempt)]
    return job_script(plan.job, job_name(plan, attempt), folder.attempt(attempt), command)


def environment_for(plan: Plan) -> dict[str, str]:
    """Return those of this shell's variables that a run's job gets."""
    env = job_environment(os.environ, (*plan.site.secrets, *plan.site.pass_env))
    if plan.slurm.local:
        # The nodes are this machine, so its virtual environment does run there.
        env["PATH"] = os.environ.get("PATH", env["PATH"])
    return env


def check_submission(plan: Plan, home: Home) -> None:
    """Raise InputError where Slurm cannot be told a value, or the allocation cannot serve."""
    script_for(plan, home.folder(plan.run), attempt=1)
    if not plan.job.held_job:
        return
    with connect(plan.slurm, home.path, start=False) as slurm:
        try:
            slurm_for(slurm, plan.job).fit(plan.job, ())
        except GateError as error:
            if error.kind != CauseKind.REJECTED:
                raise
            fix = "name a running allocation of yours with enough nodes, or leave --jobid out"
            raise input_error("jobid", str(error), fix) from error


def _submit(folder: RunFolder, slurm: Slurm, attempt: int, excluded: Sequence[str] = ()) -> bool:
    """Submit an attempt, and return whether Slurm has it. A refusal is recorded as its end."""
    plan = folder.plan()
    plan = replace(plan, job=_fit_job(plan, slurm, excluded))
    script, name = script_for(plan, folder, attempt), job_name(plan, attempt)
    deadline = plan.created + plan.budget.total if plan.budget.total else None
    submission = Submission(attempt, name, time.time(), None, tuple(excluded), deadline)
    env = environment_for(plan)
    with storage_errors():
        if not folder.reserve.exists():
            reserve_room(folder)
        if not _claim_attempt(folder, submission, script):
            return True
        folder.finished_file.unlink(missing_ok=True)
        folder.result_file.unlink(missing_ok=True)
        try:
            job_id = slurm.submit(folder.attempt(attempt) / _SCRIPT, name, env)
        except GateError as error:
            if error.kind != CauseKind.REJECTED:
                with suppress(GateError):  # the request may have arrived all the same
                    slurm.cancel(name, None)
            refused = Allocation(attempt, ended=time.time(), cause=error.cause)
            save(folder.allocation_file(attempt), refused)
            return False
        with suppress(OSError):  # the job is found by its name too
            save(folder.submission_file(attempt), replace(submission, job_id=job_id))
    return True


def _fit_job(plan: Plan, slurm: Slurm, excluded: Sequence[str]) -> JobRequest:
    if not plan.is_search or plan.job.time_min:
        return slurm.fit(plan.job, excluded)
    # A search can go on in a later job, so it takes what the partition allows, but no less.
    least = replace(plan.job, time_min=slurm_time(plan.budget.least or 60))
    return replace(slurm.fit(least, excluded), time_min=None)


def _claim_attempt(folder: RunFolder, submission: Submission, script: str) -> bool:
    """Create the attempt's folder, and return False if another supervisor of this run was first."""
    target = folder.attempt(submission.attempt)
    try:
        with write_by_rename(target) as draft:
            draft.mkdir()
            save(draft / folder.submission_file(submission.attempt).name, submission)
            write_bytes(draft / _SCRIPT, os.fsencode(script))
    except OSError:
        if not target.exists():
            raise
        return False
    return True

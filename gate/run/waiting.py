"""Waits for one attempt to end. The run's own record decides; Slurm explains a missing one."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import Plan
from gate.core.records import Allocation, Cause, Progress, Submission
from gate.core.rundir import RunFolder, load_if_present
from gate.core.tracing import TraceRelay, read_job_output
from gate.slurm.client import Slurm
from gate.slurm.script import LOG_NAME
from gate.slurm.types import CouldNotAsk, Job

OnProgress = Callable[[Progress], None]
_ENDINGS = {
    CauseKind.CANCELLED: "the job was cancelled",
    CauseKind.TIME_LIMIT: "Slurm ended the job at its time limit",
    CauseKind.PREEMPTED: "the job was preempted",
    CauseKind.OUT_OF_MEMORY: "Slurm ended the job, which ran out of memory",
}
# What the loop sees when Slurm takes its job or its nodes away.
_SYMPTOMS = (CauseKind.INTERRUPTED, CauseKind.CLUSTER, CauseKind.NODE_FAILURE)
# While the epilog runs, a job's state hides how it ended.
_EPILOG_STATES = ("COMPLETING", "STAGE_OUT")
_EPILOG_SECONDS = 3600
_EAGER_SECONDS = 10  # after a job was submitted or has closed, Slurm is asked more often

T = TypeVar("T")


@dataclass(frozen=True)
class PollIntervals:
    """How often to look, and how long to wait, in seconds."""

    look: float  # between looks at the run's folder
    ask: float  # between questions to Slurm
    late_files: float  # NFS may show a finished job's files this late
    leaving: float  # for a job that has written its result to leave the queue
    overdue: float  # past the time limit, for a job of which Slurm says nothing usable
    hopeless: float  # for which a reason such as InvalidQOS must last, to outlive a backfill cycle


LOCAL = PollIntervals(look=0.1, ask=0.5, late_files=1, leaving=60, overdue=180, hopeless=30)
REMOTE = PollIntervals(look=0.5, ask=15, late_files=90, leaving=180, overdue=900, hopeless=300)


@dataclass
class Waiter:
    """Watches one job through its files and through Slurm."""

    folder: RunFolder
    plan: Plan
    slurm: Slurm
    submission: Submission
    intervals: PollIntervals
    cancelled: bool = False  # by the gate, which then need not ask how it ended
    job: Job | None = None  # as last seen
    gone: bool = False  # Slurm answered that it has ended, or is not there
    unreachable: bool = False
    warnings: list[str] = field(default_factory=list)
    _asked_at: float = -math.inf
    _since: dict[str, float] = field(default_factory=dict)

    def wait(self, on_progress: OnProgress) -> Cause | None:
        """Block until the job has ended. Return a cause only where the gate gave it up."""
        trace = TraceRelay(self.folder.attempt(self.submission.attempt) / LOG_NAME)
        try:
            return self._poll(on_progress, trace)
        finally:
            trace.print_new_lines()

    def _poll(self, on_progress: OnProgress, trace: TraceRelay) -> Cause | None:
        attempt = self.submission.attempt
        allocation: Allocation | None = None
        progress: Progress | None = None
        while True:
            trace.print_new_lines()
            allocation = _read(self.folder.allocation_file(attempt), Allocation) or allocation
            recorded = bool(allocation and allocation.ended is not None and not allocation.tracing)
            if allocation and recorded and allocation.job_id is None:
                return None
            self._ask_slurm(
                soon=self._seconds_in("recorded" if recorded else "waiting") < _EAGER_SECONDS
            )
            progress = _read(self.folder.progress_file(attempt), Progress) or progress
            on_progress(self._describe(progress))
            if allocation and recorded and self._has_left(allocation):
                return None
            if self.gone and self._seconds_in("gone") > self._timeout_for_files(allocation):
                return None
            cause = None if recorded or self.gone else self._reason_to_give_up(allocation)
            if cause:
                with suppress(CouldNotAsk):
                    self.slurm.cancel(self.submission.name, self.submission.job_id)
                return cause
            time.sleep(self.intervals.look)

    def _has_left(self, allocation: Allocation) -> bool:
        """Tell whether Slurm has nothing more to add to a record that the loop has closed."""
        patience = self.intervals.leaving
        if self._is_in_epilog():
            # A node that has failed its checks is the likeliest to stick in its epilog.
            in_doubt = _needs_explaining(allocation) and not allocation.faulty_nodes
            patience = _EPILOG_SECONDS if in_doubt else _EAGER_SECONDS
        return self.gone or self._seconds_in("recorded") > patience

    def _is_in_epilog(self) -> bool:
        return self.job is not None and self.job.state in _EPILOG_STATES

    def _describe(self, progress: Progress | None) -> Progress:
        if progress and self._is_in_epilog() and self._seconds_in("epilog") > _EAGER_SECONDS:
            return Progress("waiting for Slurm's epilog", finished=progress.finished)
        return progress or Progress(self._queue_state())

    def _seconds_in(self, state: str) -> float:
        """Return the seconds since this state was first seen."""
        return time.monotonic() - self._since.setdefault(state, time.monotonic())

    def _ask_slurm(self, soon: bool) -> None:
        pause = min(self.intervals.ask, 2 * self.intervals.look) if soon else self.intervals.ask
        if time.monotonic() - self._asked_at < pause:
            return
        try:
            job = self.slurm.job(self.submission.name, self.submission.job_id)
        except CouldNotAsk as error:
            self.unreachable = True
            self.warnings = self.warnings or [f"Slurm did not answer for a time: {error}"]
        else:
            in_epilog = job and job.state in _EPILOG_STATES
            if job and in_epilog and self.cancelled and self._seconds_in("epilog") > _EAGER_SECONDS:
                job = replace(job, state="CANCELLED")
            self.job, self.unreachable = job or self.job, False
            self.gone = job is None or job.phase == "ended"
            if not self.gone:
                self._since.pop("gone", None)
        self._asked_at = time.monotonic()

    def _timeout_for_files(self, allocation: Allocation | None) -> float:
        if self.submission.job_id is None:
            return max(self.intervals.late_files, 10)  # its submitter may still be at it
        never_ran = allocation is None and self.job is not None and not self.job.nodes
        return 0 if never_ran else self.intervals.late_files

    def _queue_state(self) -> str:
        job = self.job
        if job is None:
            return "Slurm does not answer" if self.unreachable else "submitted"
        if job.phase != "queued":
            return f"job {job.id} is {job.state.lower()}"
        reason = f" ({job.reason})" if job.reason else ""
        start = job.expected_start
        expected = time.strftime(", expected to start %a %H:%M", time.localtime(start))
        return f"job {job.id} is queued{reason}{expected if start else ''}"

    def _reason_to_give_up(self, allocation: Allocation | None) -> Cause | None:
        """Return a cause if the job is long past its time limit, or will not start in time."""
        budget, job, now = self.plan.budget, self.job, time.time()
        state = job.state if job and not self.unreachable else "no answer"
        running = allocation or (job and job.phase == "running")
        if running or (job and job.phase == "unknown"):
            started = allocation.started if allocation else None
            limit = (budget.time_limit or math.inf) + self.intervals.overdue
            if state == "SUSPENDED":
                # Slurm's clock stands still then, so this is time in the queue again.
                limit += _queue_allowance(self.plan, self.submission)
            if state in _EPILOG_STATES:
                limit += _EPILOG_SECONDS
            if (now - started if started else self._seconds_in("running")) > limit:
                return Cause(
                    CauseKind.CLUSTER, f"the job is past its time limit; Slurm says: {state}"
                )
        else:
            self._since.pop("running", None)
        if running:
            return None
        if not (job and job.hopeless) or self.unreachable:
            self._since.pop("hopeless", None)
        elif self._seconds_in("hopeless") >= self.intervals.hopeless:
            return Cause(
                CauseKind.QUEUE, f"the job can never start; Slurm's reason is {job.reason}"
            )
        waited = now - self.submission.submitted
        if waited > _queue_allowance(self.plan, self.submission):
            reason = job.reason if job and job.reason and not self.unreachable else state
            return Cause(
                CauseKind.QUEUE,
                f"the job did not start in {format_duration(waited)}; Slurm says: {reason}",
            )
        return None


def _read(file: Path, kind: type[T]) -> T | None:
    """Return a record, or None for "not yet": on NFS, reading a replaced file can fail."""
    with suppress(OSError, GateError):
        return load_if_present(file, kind)
    return None


def _needs_explaining(allocation: Allocation) -> bool:
    """Tell whether what the loop saw may only follow from what Slurm did to the job."""
    return bool(allocation.job_id and allocation.cause and allocation.cause.kind in _SYMPTOMS)


def _queue_allowance(plan: Plan, submission: Submission) -> float:
    """Return how long the job may wait, and still do its work before the run's budget ends."""
    allowance = plan.budget.queue or math.inf
    if submission.deadline is None:
        return allowance
    return min(allowance, submission.deadline - submission.submitted - plan.budget.least)


def explain_ending(
    folder: RunFolder, slurm: Slurm, submission: Submission, job: Job | None, given_up: Cause | None
) -> Allocation:
    """Return the attempt's record, completed with what Slurm knows of how its job ended.

    `given_up` is the cause where the gate itself gave the job up.
    """
    number = submission.attempt
    allocation = load_if_present(folder.allocation_file(number), Allocation) or Allocation(
        number, job.id if job else submission.job_id, job.nodes if job else ()
    )
    if allocation.tracing:  # however the job ended, its verdict was saved before
        ended = max(allocation.ended or 0, _last_sign_of_life(folder, number, allocation))
        return replace(allocation, ended=ended, tracing=False)
    if allocation.ended is not None and not _needs_explaining(allocation):
        return allocation
    log = "\n".join(read_job_output(folder.attempt(number) / LOG_NAME))
    kind = job.cause_kind if job else None
    cause, faulty = given_up or allocation.cause, allocation.faulty_nodes
    if kind == CauseKind.NODE_FAILURE and not faulty and not given_up:
        faulty, cause = _failed_nodes(slurm, allocation, log)
    elif kind in _ENDINGS and not given_up:
        cause, faulty = Cause(kind, _ENDINGS[kind]), ()
    elif folder.plan().job.held_job and _was_step_ended(allocation, log) and not given_up:
        cause = Cause(CauseKind.CANCELLED, f"the run was cancelled in job {allocation.job_id}")
    cause = cause or _cause_of_lost_job(allocation, job, log)
    ended = allocation.ended or _last_sign_of_life(folder, number, allocation)
    return replace(allocation, ended=ended, cause=cause, faulty_nodes=faulty)


def _was_step_ended(allocation: Allocation, log: str) -> bool:
    """Tell whether the loop was signalled, in an allocation of the user's that still stands."""
    if allocation.cause:
        return allocation.cause.kind == CauseKind.INTERRUPTED
    return "CANCELLED AT" in log


def _cause_of_lost_job(allocation: Allocation, job: Job | None, log: str) -> Cause:
    lines = tuple(log.splitlines()[-5:])
    if "No space left on device" in log or "Disk quota exceeded" in log:
        return Cause(CauseKind.DISK_FULL, "the disk is full", lines=lines)
    if allocation.job_id is None and not log:
        return Cause(CauseKind.JOB_LOST, "the job never reached Slurm")
    state = f"ended as {job.state}" if job and job.phase == "ended" else "is gone from Slurm"
    state = state.removesuffix(" as COMPLETED")  # all that is known of a step that has gone
    message = f"the job {state} and left no result"
    if allocation.started is None and job and job.state in ("FAILED", "COMPLETED"):
        message += "; check that its nodes have the cluster's `python`, and see the run's folder"
    return Cause(CauseKind.JOB_LOST, message, lines=lines)


def _failed_nodes(slurm: Slurm, allocation: Allocation, log: str) -> tuple[tuple[str, ...], Cause]:
    """Return the job's nodes that Slurm or srun says have failed, and the cause."""
    try:
        reasons = {node.name: node.reason for node in slurm.nodes() if not node.usable}
    except CouldNotAsk:
        reasons = {}
    # A node may be back already, but srun has named it.
    named = {*reasons, *re.findall(r"Node failure on (\S+)", log)}
    failed = tuple(node for node in allocation.nodes if node in named)
    if not failed:
        return (), Cause(CauseKind.NODE_FAILURE, f"one of {', '.join(allocation.nodes)} failed")
    why = f": {reasons[failed[0]]}" if reasons.get(failed[0]) else ""
    return failed, Cause(CauseKind.NODE_FAILURE, f"node {', '.join(failed)} failed{why}", failed[0])


def _last_sign_of_life(folder: RunFolder, attempt: int, allocation: Allocation) -> float:
    progress = folder.progress_file(attempt)
    return progress.stat().st_mtime if progress.exists() else allocation.started or time.time()

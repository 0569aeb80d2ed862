"""Follows a run to its end, and submits again after a node's fault. Safe to repeat."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gate.allocation.node import scratch
from gate.allocation.wire import Order
from gate.judging.conclusion import conclude
from gate.judging.ledger import Ledger, read_ledger
from gate.model.errors import GateError, storage_fault
from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Finished, Progress, Submission
from gate.model.result import Result
from gate.model.storage import save
from gate.records.home import Home
from gate.running.explaining import explained
from gate.running.submitting import submit
from gate.running.waiting import LOCAL, REMOTE, Observer, Waiter
from gate.slurm.backend import CouldNotAsk, Slurm
from gate.slurm.connect import connect

_WORTH_ANOTHER_ATTEMPT = ("node_failure", "preempted")
_UNSUBMITTED = Cause("cancelled", "the run was stopped before it was submitted")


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


def attach(folder: RunFolder, home: Home, observe: Observer, cancel: bool = False) -> Result:
    if not folder.finished_file.exists():
        plan = folder.plan()
        with connect(plan.slurm, home.path) as slurm, _cancelling(folder, slurm):
            return _cancelled(folder, slurm) if cancel else _followed(folder, slurm, observe)
    return folder.result() or conclude(read_ledger(folder))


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
                raise GateError("cluster", message) from error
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
        ledger = _ended_attempt(folder, slurm, observe)
        result = conclude(ledger)
        if not again or folder.pruned_file.exists() or not _worth_another(ledger, result):
            return _finished(folder, result)
        last = ledger.allocations[-1]
        faulty = [node for allocation in ledger.allocations for node in allocation.faulty_nodes]
        without = f" without {', '.join(faulty)}" if faulty else ""
        line = f"{last.cause.message if last.cause else ''}; submitting again{without}"
        observe(Progress("submitting again", finished=(line,)))
        try:
            submit(folder, slurm, last.attempt + 1, faulty)
        except GateError as error:
            return _finished(folder, _warned(result, f"could not submit again: {error}"))


def _unsubmitted(folder: RunFolder, cause: Cause) -> Ledger:
    folder.reserve.unlink(missing_ok=True)
    ledger = read_ledger(folder)
    return replace(ledger, allocations=[*ledger.allocations, Allocation(0, cause=cause)])


def _ended_attempt(folder: RunFolder, slurm: Slurm, observe: Observer) -> Ledger:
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
        if allocation.cause and allocation.cause.kind == "job_lost":
            # That is why the job left no result.
            fault = storage_fault(error)
            allocation = replace(allocation, cause=Cause(fault.kind, str(fault)))
    ledger = read_ledger(folder)
    earlier = [other for other in ledger.allocations if other.attempt < allocation.attempt]
    return replace(ledger, allocations=[*earlier, allocation])


def _tidy(folder: RunFolder, submission: Submission) -> None:
    folder.reserve.unlink(missing_ok=True)
    plan = folder.plan()
    if plan.slurm.local:
        scratch.remove_job(Order(submission.name, plan.site))


def _worth_another(ledger: Ledger, result: Result) -> bool:
    plan, cause = ledger.plan, ledger.allocations[-1].cause
    if cause is None or cause.kind not in _WORTH_ANOTHER_ATTEMPT:
        return False
    unsettled = cause in (result.cause, *(variant.cause for variant in result.variants))
    failed = sum(a.cause is not None and a.cause.kind != "time_limit" for a in ledger.allocations)
    left = plan.created + plan.budget.total - time.time() if plan.budget.total else None
    return (
        unsettled and failed < plan.budget.attempts and (left is None or left > plan.budget.least)
    )


def _finished(folder: RunFolder, result: Result) -> Result:
    try:
        save(folder.result_file, result)
        save(folder.finished_file, Finished(time.time()))
    except OSError as error:
        return _warned(result, f"the run's record is incomplete: {storage_fault(error)}")
    return result


def _warned(result: Result, warning: str) -> Result:
    return replace(result, warnings=(*result.warnings, warning))

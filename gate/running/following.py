"""Follows a run to its end, and submits again after a node's fault. Safe to repeat."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gate.allocation.node import scratch
from gate.allocation.wire import Order
from gate.judging.conclusion import conclude
from gate.judging.ledger import Ledger, read_ledger
from gate.model.errors import storage_fault
from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Finished, Progress, Submission
from gate.model.result import Result
from gate.model.storage import save
from gate.records.home import Home
from gate.running.explaining import explained
from gate.running.submitting import submit
from gate.running.waiting import LOCAL, REMOTE, Observer, Waiter
from gate.slurm.backend import Slurm
from gate.slurm.connect import connect

_WORTH_ANOTHER_ATTEMPT = ("node_failure", "preempted")


def start(folder: RunFolder, home: Home, observe: Observer, detach: bool = False) -> Result | None:
    """Submits the run's next attempt and, unless it is detached, follows it."""
    with connect(folder.plan().slurm, home.path) as slurm, _cancelled_on_interrupt(folder, slurm):
        for notice in slurm.notices:
            observe(Progress("submitting", finished=(notice,)))
        attempt = len(folder.submissions()) + 1
        submit(folder, slurm, attempt)
        if not detach or folder.allocation_file(attempt).exists():
            return _followed(folder, slurm, observe)
    return folder.result() if folder.finished_file.exists() else None


def attach(folder: RunFolder, home: Home, observe: Observer, cancel: bool = False) -> Result:
    if not folder.finished_file.exists():
        plan = folder.plan()
        with connect(plan.slurm, home.path) as slurm, _cancelled_on_interrupt(folder, slurm):
            return _cancelled(folder, slurm) if cancel else _followed(folder, slurm, observe)
    return folder.result() or conclude(read_ledger(folder))


@contextmanager
def _cancelled_on_interrupt(folder: RunFolder, slurm: Slurm) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _cancelled(folder, slurm)


def _cancelled(folder: RunFolder, slurm: Slurm) -> Result:
    for submission in folder.submissions()[-1:]:
        slurm.cancel(submission.name, submission.job_id)
    return _followed(folder, slurm, lambda progress: None, again=False)


def _followed(folder: RunFolder, slurm: Slurm, observe: Observer, again: bool = True) -> Result:
    while True:
        ledger = _ended_attempt(folder, slurm, observe)
        result = conclude(ledger)
        if not again or not _worth_another(ledger, result):
            return _finished(folder, result)
        last = ledger.allocations[-1]
        faulty = [node for allocation in ledger.allocations for node in allocation.faulty_nodes]
        without = f" without {', '.join(faulty)}" if faulty else ""
        line = f"{last.cause.message if last.cause else ''}; submitting again{without}"
        observe(Progress("submitting again", finished=(line,)))
        submit(folder, slurm, last.attempt + 1, faulty)


def _ended_attempt(folder: RunFolder, slurm: Slurm, observe: Observer) -> Ledger:
    plan, submissions = folder.plan(), folder.submissions()
    if not submissions:
        cause = Cause("cancelled", "the run was stopped before it was submitted")
        return Ledger(plan, [Allocation(0, cause=cause)], [])
    submission = submissions[-1]
    waiter = Waiter(folder, plan, slurm, submission, LOCAL if plan.slurm.local else REMOTE)
    given = waiter.wait(observe)
    allocation = explained(folder, slurm, submission, waiter.job, given)
    _tidy(folder, submission)
    with suppress(OSError):  # the result says so, when it cannot be saved either
        save(folder.allocation_file(submission.attempt), allocation)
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
        warning = f"this result is not saved: {storage_fault(error)}"
        return replace(result, warnings=(*result.warnings, warning))
    return result

"""Completes an attempt's record with what Slurm knows of how its job ended."""

from __future__ import annotations

import re
import time
from dataclasses import replace

from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Submission
from gate.model.storage import load_if_present
from gate.slurm.backend import CouldNotAsk, Slurm
from gate.slurm.jobs import Job
from gate.slurm.script import LOG_NAME

_ENDINGS = {
    "cancelled": "the job was cancelled",
    "time_limit": "Slurm ended the job at its time limit",
    "preempted": "the job was preempted",
    "out_of_memory": "Slurm ended the job, which ran out of memory",
}
# What the loop sees when Slurm takes its job or its nodes away.
_SYMPTOMS = ("interrupted", "cluster", "node_failure")


def explained(
    folder: RunFolder, slurm: Slurm, submission: Submission, job: Job | None, given: Cause | None
) -> Allocation:
    """`given` is the cause where the gate itself gave the job up."""
    number = submission.attempt
    allocation = load_if_present(folder.allocation_file(number), Allocation) or Allocation(
        number, job.id if job else submission.job_id, job.nodes if job else ()
    )
    unexplained = allocation.job_id and allocation.cause and allocation.cause.kind in _SYMPTOMS
    if allocation.ended is not None and not unexplained:
        return allocation
    log = _job_log(folder, number)
    kind = job.cause_kind if job else None
    cause, faulty = given or allocation.cause, allocation.faulty_nodes
    if kind == "node_failure" and not faulty and not given:
        faulty, cause = _failed_nodes(slurm, allocation, log)
    elif kind in _ENDINGS and not given:
        cause, faulty = Cause(kind, _ENDINGS[kind]), ()
    cause = cause or _lost(allocation, job, log)
    ended = allocation.ended or _last_sign(folder, number, allocation)
    return replace(allocation, ended=ended, cause=cause, faulty_nodes=faulty)


def _lost(allocation: Allocation, job: Job | None, log: str) -> Cause:
    lines = tuple(log.splitlines()[-5:])
    if "No space left on device" in log or "Disk quota exceeded" in log:
        return Cause("disk_full", "the disk is full", lines=lines)
    if allocation.job_id is None and not log:
        return Cause("job_lost", "the job never reached Slurm")
    state = f"ended as {job.state}" if job and job.phase == "ended" else "is gone from Slurm"
    message = f"the job {state} and left no result"
    if allocation.started is None and job and job.state == "FAILED":
        message += "; check that its nodes have the cluster's `python`, and see the run's folder"
    return Cause("job_lost", message, lines=lines)


def _job_log(folder: RunFolder, attempt: int) -> str:
    file = folder.attempt(attempt) / LOG_NAME
    return file.read_text(errors="replace") if file.exists() else ""


def _failed_nodes(slurm: Slurm, allocation: Allocation, log: str) -> tuple[tuple[str, ...], Cause]:
    try:
        reasons = {node.name: node.reason for node in slurm.nodes() if not node.usable}
    except CouldNotAsk:
        reasons = {}
    # A node may be back already, but srun has named it.
    named = {*reasons, *re.findall(r"Node failure on (\S+)", log)}
    failed = tuple(node for node in allocation.nodes if node in named)
    if not failed:
        return (), Cause("node_failure", f"one of {', '.join(allocation.nodes)} failed")
    why = f": {reasons[failed[0]]}" if reasons.get(failed[0]) else ""
    return failed, Cause("node_failure", f"node {', '.join(failed)} failed{why}", failed[0])


def _last_sign(folder: RunFolder, attempt: int, allocation: Allocation) -> float:
    progress = folder.progress_file(attempt)
    return progress.stat().st_mtime if progress.exists() else allocation.started or time.time()

"""The job: it measures, and leaves a result whatever happens."""

from __future__ import annotations

import math
import os
import signal
import time
from dataclasses import replace

from gate.allocation import slurm_facts
from gate.allocation.attempt import Attempt
from gate.allocation.measuring import measure
from gate.allocation.node import scratch
from gate.allocation.nodes import NodeFault, Nodes
from gate.judging.conclusion import conclude
from gate.judging.ledger import read_ledger
from gate.model.errors import GateError, storage_fault
from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Submission
from gate.model.storage import load, save

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run_attempt(folder: RunFolder, number: int) -> None:
    if _given_up(folder, number):
        return
    started, ledger = time.time(), read_ledger(folder)
    plan, names = ledger.plan, slurm_facts.job_nodes()
    budget_end = load(folder.submission_file(number), Submission).deadline or math.inf
    stop_by = min(slurm_facts.granted_end(plan.job), budget_end) - plan.deadlines.closing
    nodes = Nodes(plan, os.environ["SLURM_JOB_NAME"], names, stop_by)
    ledger.allocations.append(Allocation(number, os.environ["SLURM_JOB_ID"], names, started))
    attempt = Attempt(folder, ledger, nodes)
    fault = _measured(attempt)
    try:
        if not _given_up(folder, number):
            _conclude(attempt, fault)
    finally:
        if not fault or fault.kind not in ("interrupted", "cluster"):
            nodes.stop_by += plan.deadlines.closing
            nodes.clean_up()
        scratch.remove_job(nodes.order)


def _given_up(folder: RunFolder, number: int) -> bool:
    """By the submit host, whose `scancel` may not have got through."""
    return folder.finished_file.exists() or folder.attempt(number + 1).exists()


def _conclude(attempt: Attempt, fault: GateError | None) -> None:
    attempt.folder.reserve.unlink(missing_ok=True)
    cause = Cause(fault.kind, str(fault), fault.node) if fault else None
    faulty = fault.nodes if isinstance(fault, NodeFault) else ()
    attempt.record(replace(attempt.allocation, ended=time.time(), cause=cause, faulty_nodes=faulty))
    save(attempt.folder.result_file, conclude(attempt.ledger))


def _measured(attempt: Attempt) -> GateError | None:
    try:
        _on_ending_signals(_interrupt)
        attempt.record(attempt.allocation)
        measure(attempt)
    except GateError as error:
        return error
    except OSError as error:
        return storage_fault(error)
    finally:
        _on_ending_signals(_ignore)
    return None


def _on_ending_signals(handler: signal._HANDLER) -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, handler)


def _interrupt(number: int, frame: object) -> None:
    """The signal does not say why; the finish step asks Slurm."""
    _on_ending_signals(_ignore)
    raise GateError("interrupted", "Slurm ended the job")


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, this is not inherited by srun."""

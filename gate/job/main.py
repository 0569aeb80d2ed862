"""The batch script's process: it runs the loop, and leaves a result whatever happens."""

from __future__ import annotations

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gate.core.enums import CauseKind
from gate.core.errors import GateError, as_gate_error, internal_error
from gate.core.records import Allocation, Submission
from gate.core.rundir import RunFolder, load, save
from gate.core.team import share
from gate.core.tracing import declare_secrets, start_tracing
from gate.diagnosis.explain import explain_or_fail
from gate.job.allocation import forget_step_options, granted_end, job_nodes, warn_of_partial_nodes
from gate.job.command import remove_job_folder
from gate.job.loop import Attempt, measure
from gate.job.monitor import SrunLauncher
from gate.job.nodes import NodeFault
from gate.job.traced_launches import plan_traces, trace_both_sides
from gate.verdict.variants import RunState, load_run_state


def main(run_folder: str, attempt_number: str) -> None:
    """Run one attempt on this job's nodes, write result.json, and clear up."""
    folder, number, started = RunFolder(Path(run_folder)), int(attempt_number), time.time()
    if _was_given_up(folder, number):
        return
    share(folder.attempt(number))  # Slurm has made the log
    state = load_run_state(folder)
    try:
        _run_attempt(folder, state, number, started)
    except (GateError, OSError):
        raise  # the submit host finds these in the job's log
    except Exception as error:  # noqa: BLE001  # before the loop, or in clearing up
        cause = internal_error(error).cause
        if not folder.result_file.exists():
            failed = Allocation(number, os.environ["SLURM_JOB_ID"], ended=time.time(), cause=cause)
            state.allocations[:] = [*(a for a in state.allocations if a.attempt < number), failed]
            save(folder.allocation_file(number), failed)
            save(folder.result_file, explain_or_fail(folder, state))


def _run_attempt(folder: RunFolder, state: RunState, number: int, started: float) -> None:
    plan = state.plan
    declare_secrets(plan.site.secrets)
    start_tracing("job")
    forget_step_options()
    nodes = job_nodes()[: plan.job.nodes]  # a site may grant more
    budget_end = load(folder.submission_file(number), Submission).deadline or math.inf
    stop_by = min(granted_end(plan.job), budget_end) - plan.deadlines.closing
    launcher = SrunLauncher(plan, os.environ["SLURM_JOB_NAME"], nodes, stop_by)
    job_id, warnings = os.environ["SLURM_JOB_ID"], warn_of_partial_nodes(plan.job, nodes)
    state.allocations.append(Allocation(number, job_id, nodes, started, warnings=warnings))
    attempt = Attempt(folder, state, launcher)
    error = _work_until_signal(partial(measure, attempt))
    try:
        if not _was_given_up(folder, number):
            error = close_attempt(attempt, error)
    finally:
        if not error or error.kind not in (CauseKind.INTERRUPTED, CauseKind.CLUSTER):
            launcher.stop_by += plan.deadlines.closing
            launcher.clean_up()
        remove_job_folder(launcher.order)


def close_attempt(attempt: Attempt, error: GateError | None) -> GateError | None:
    """Record the attempt's end and write result.json; after a new slowdown, trace and do so again.

    It takes the error that cut the measuring short, and returns that or the tracing's.
    """
    attempt.folder.reserve.unlink(missing_ok=True)
    cause = error.cause if error else None
    faulty = error.nodes if isinstance(error, NodeFault) else ()
    recipe = None
    with suppress(Exception):  # what cannot be judged is for the result to report
        recipe = None if error else plan_traces(attempt)
    _save_result(attempt, cause=cause, faulty_nodes=faulty, tracing=recipe is not None)
    if recipe:
        error = _work_until_signal(partial(trace_both_sides, attempt, recipe))
        if not _was_given_up(attempt.folder, attempt.allocation.attempt):
            _save_result(attempt, tracing=False)
    return error


def _save_result(attempt: Attempt, **changes: Any) -> None:
    attempt.record(replace(attempt.allocation, ended=time.time(), **changes))
    share(attempt.folder.attempt(attempt.allocation.attempt))
    save(attempt.folder.result_file, explain_or_fail(attempt.folder, attempt.state))


def _was_given_up(folder: RunFolder, number: int) -> bool:
    """Tell whether the submit host has given this job up; its `scancel` may not have arrived."""
    return folder.finished_file.exists() or folder.attempt(number + 1).exists()


def _work_until_signal(work: Callable[[], None]) -> GateError | None:
    """Do the work, and return the error or signal that cut it short."""
    try:
        _handle_signals(_interrupt)
        work()
    except (GateError, OSError) as error:
        return as_gate_error(error)
    except Exception as error:  # noqa: BLE001  # what was measured until then still counts
        return internal_error(error)
    finally:
        _handle_signals(_ignore)
    return None


def _handle_signals(handler: signal._HANDLER) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, handler)


def _interrupt(number: int, frame: object) -> None:
    """Stop the loop. The signal does not say why, so the submit host asks Slurm later."""
    _handle_signals(_ignore)
    raise GateError(CauseKind.INTERRUPTED, "Slurm ended the job")


def _ignore(number: int, frame: object) -> None:
    """Do nothing. Unlike SIG_IGN, this is not inherited by srun."""

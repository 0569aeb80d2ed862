"""What `gate attach` and `gate cancel` do with another account's run that is still open.

Only its owner supervises a run: a new job would get this account's secrets, quota and bill.
"""

import os
import time

from gate.core.enums import CauseKind
from gate.core.errors import GateError, input_error
from gate.core.records import Progress, Result
from gate.core.rundir import RunFolder, load_if_present
from gate.run.manage import ask_status
from gate.run.waiting import LOCAL, REMOTE, OnProgress
from gate.store.accounts import read_owner
from gate.store.home import Home

_WAITING = "waiting for its job"


def watch_run(folder: RunFolder, home: Home, on_progress: OnProgress) -> Result:
    """Wait for the run's result, and change nothing: Ctrl-C only stops the watching."""
    run, owner = folder.path.name, read_owner(folder)
    intervals = LOCAL if folder.plan().slurm.local else REMOTE
    notice = f"This is {owner}'s run, so it is only watched: Ctrl-C leaves it running."
    on_progress(Progress(_WAITING, finished=(notice,)))
    last_seen = time.monotonic()
    while not folder.finished_file.exists():
        if ask_status(home, folder).state != "lost":
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > intervals.late_files:
            break  # no process of its owner's has finished it, or submitted it again
        progress = load_if_present(folder.progress_file(len(folder.submissions())), Progress)
        on_progress(progress or Progress(_WAITING))
        time.sleep(intervals.ask)
    if result := folder.result():
        return result
    message = (
        f"the job of {run} has ended with no result; {owner} can take it up with `gate attach`, "
        f"and `gate cancel {run}` closes it"
    )
    raise GateError(CauseKind.JOB_LOST, message)


def check_may_cancel(folder: RunFolder, home: Home) -> None:
    """Raise InputError if the run's job may still be there, and Slurm would not cancel it."""
    # Each account has a local cluster of its own, which not even root's gate talks to.
    is_local = folder.plan().slurm.local
    if os.getuid() == 0 and not is_local:
        return
    status, owner = ask_status(home, folder), read_owner(folder)
    if status.state != "lost":
        cause = f"{status.run} is {owner}'s run, and only its owner can cancel it"
        operator = "" if is_local else f", or an operator to run `scancel {status.job_id}`"
        raise input_error("run", cause, f"ask {owner} to run `gate cancel {status.run}`{operator}")

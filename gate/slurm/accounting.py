"""What Slurm's accounting knows. Many clusters keep none, so no answer is an empty one."""

from __future__ import annotations

import os
import pwd

from gate.model.errors import GateError
from gate.slurm.clients import Clients
from gate.slurm.inventory import Account, listed
from gate.slurm.jobs import Job, read_job


def past_jobs(clients: Clients, job_id: str | None) -> list[Job]:
    """Ended jobs, from the database or else from the completion file."""
    which = ["--allusers", f"--jobs={job_id}"] if job_id else ["--starttime=now-7days"]
    command = ["sacct", *which, "--format=JobID,State,NodeList,JobName"]
    rows = _rows(clients, [*command, "--allocations", "--duplicates"], 4)
    rows = rows or _rows(clients, [*command, "--completion"], 4)
    jobs = (read_job(number, state, nodes, "", "", "", name) for number, state, nodes, name in rows)
    # The database lags, and may call a job running that the controller has forgotten.
    return [job for job in jobs if job.phase == "ended"]


def accounts(clients: Clients) -> list[Account]:
    user = pwd.getpwuid(os.getuid()).pw_name
    command = ["sacctmgr", "show", "associations", f"user={user}", "format=Account,QOS"]
    qos: dict[str, set[str]] = {}
    for account, allowed in _rows(clients, command, 2):
        qos.setdefault(account, set()).update(listed(allowed))
    return [Account(account, tuple(sorted(allowed))) for account, allowed in qos.items()]


def _rows(clients: Clients, command: list[str], width: int) -> list[list[str]]:
    try:
        return clients.rows([command[0], "--noheader", "--parsable2", *command[1:]], width, "|")
    except GateError:
        return []

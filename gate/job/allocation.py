"""What Slurm tells a job about itself: its nodes, their addresses, and when it ends."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Sequence

from gate.core.durations import parse_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import JobRequest
from gate.core.processes import NoAnswer, run_command


def _ask_slurm(*command: str) -> str | None:
    """Return a Slurm command's output, or None where it gives none."""
    try:
        done = run_command(command)
    except NoAnswer:
        return None
    return None if done.returncode else done.stdout.strip() or None


def job_nodes() -> tuple[str, ...]:
    """Return the names of this job's nodes."""
    names = _ask_slurm("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
    if names is None:
        raise GateError(CauseKind.CLUSTER, "scontrol does not work on the job's first node")
    return tuple(names.split())


def granted_end(request: JobRequest) -> float:
    """Return when Slurm ends this job. With `--time-min` that may be early: unasked, assume so."""
    left = _ask_slurm("squeue", "--noheader", "--format=%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
    try:
        return time.time() + parse_duration(left or "")
    except ValueError:
        return time.time() + parse_duration(request.time_min or request.time_limit)


def job_has_ended() -> bool:
    """Ask Slurm whether it has ended this job: on a node that it gave up, nobody is told."""
    job = f"--jobs={os.environ['SLURM_JOB_ID']}"
    state = _ask_slurm("squeue", "--noheader", "--states=all", "--format=%T", job)
    return state in ("COMPLETING", "CANCELLED", "NODE_FAIL", "PREEMPTED", "TIMEOUT", "FAILED")


def live_jobs() -> tuple[str, ...] | None:
    """Return the names of this user's jobs. This job is one, so an empty answer is no answer."""
    names = _ask_slurm("squeue", "--noheader", "--all", "--format=%j", f"--user={os.getuid()}")
    return None if names is None else tuple(names.splitlines())


def resolve_addresses(nodes: Sequence[str]) -> dict[str, str] | None:
    """Return each node's address, by its NodeAddr: its name need not be in DNS.

    It is None where that is needed and Slurm does not answer, which is no fault of the node's.
    """
    rows = _ask_slurm(
        "sinfo", "--noheader", "--Node", "--format=%N %o", f"--nodes={','.join(nodes)}"
    )
    hosts = dict(row.partition(" ")[::2] for row in (rows or "").splitlines())
    addresses = {node: _resolve_host(hosts.get(node, node)) for node in nodes}
    return addresses if rows or all(addresses.values()) else None


def _resolve_host(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError:
        return ""

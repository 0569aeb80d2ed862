"""What Slurm tells a job about itself."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from collections.abc import Sequence

from gate.model.durations import parse_duration
from gate.model.errors import GateError
from gate.model.job import JobRequest


def _ask(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip() or None


def job_nodes() -> tuple[str, ...]:
    names = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
    if names is None:
        raise GateError("cluster", "scontrol does not work on the job's first node")
    return tuple(names.split())


def granted_end(request: JobRequest) -> float:
    """With `--time-min`, Slurm may grant less than the limit. Unasked, assume the least."""
    left = _ask("squeue", "--noheader", "--format=%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
    try:
        return time.time() + parse_duration(left or "")
    except ValueError:
        return time.time() + parse_duration(request.time_min or request.time_limit)


def job_has_ended() -> bool:
    """On a node that Slurm has given up, the batch script is never told."""
    job = f"--jobs={os.environ['SLURM_JOB_ID']}"
    state = _ask("squeue", "--noheader", "--states=all", "--format=%T", job)
    return state in ("COMPLETING", "CANCELLED", "NODE_FAIL", "PREEMPTED", "TIMEOUT", "FAILED")


def live_jobs() -> tuple[str, ...] | None:
    """The names of this user's jobs. This job is one, so an empty answer is no answer."""
    names = _ask("squeue", "--noheader", "--all", "--format=%j", f"--user={os.getuid()}")
    return None if names is None else tuple(names.splitlines())


def resolved_addresses(nodes: Sequence[str]) -> dict[str, str] | None:
    """A node's name need not be in DNS: Slurm reaches it by its NodeAddr.

    None where that is needed and Slurm does not answer, which is no fault of the node's.
    """
    rows = _ask("sinfo", "--noheader", "--Node", "--format=%N %o", f"--nodes={','.join(nodes)}")
    hosts = dict(row.partition(" ")[::2] for row in (rows or "").splitlines())
    addresses = {node: _resolved(hosts.get(node, node)) for node in nodes}
    return addresses if rows or all(addresses.values()) else None


def _resolved(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError:
        return ""

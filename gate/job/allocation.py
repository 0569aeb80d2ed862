"""What Slurm tells a job about itself: its nodes, their addresses, its memory, and when it ends."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gate.core.durations import parse_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import JobRequest
from gate.core.processes import NoAnswer, run_command

# srun takes these for options. They come from the job's own request, or from the enclosing step.
SHAPE_A_STEP = re.compile(
    r"SRUN_\w+|SLURM_(N?TASKS\w*|NPROCS|NNODES|JOB_NUM_NODES|CPUS_PER_\w+|TRES_\w+|GPUS\w*|GRES\w*"
    r"|MEM_\w+|\w+_BIND\w*|DISTRIBUTION|DIST_\w+|OVERCOMMIT|MPI_TYPE|STEP\w+|SRUN_\w+)"
)
_AMPLE_MEMORY = 512 << 30


def forget_step_options() -> None:
    """Unset what would give the gate's job steps only a part of each node."""
    for name in list(filter(SHAPE_A_STEP.fullmatch, os.environ)):
        del os.environ[name]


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
    """Return when Slurm ends this job. With `--time-min` that may be early: unasked, assume so.

    An allocation of the user's may last much longer than the run is to take.
    """
    left = _ask_slurm("squeue", "--noheader", "--format=%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
    try:
        return time.time() + min(parse_duration(left or ""), parse_duration(request.time_limit))
    except ValueError:
        return time.time() + parse_duration(request.time_min or request.time_limit)


def job_has_ended() -> bool:
    """Ask Slurm whether it has ended this job: on a node that it gave up, nobody is told."""
    job = f"--jobs={os.environ['SLURM_JOB_ID']}"
    state = _ask_slurm("squeue", "--noheader", "--states=all", "--format=%T", job)
    return state in ("COMPLETING", "CANCELLED", "NODE_FAIL", "PREEMPTED", "TIMEOUT", "FAILED")


def live_jobs() -> tuple[str, ...] | None:
    """Return the names of this user's jobs. This job is one, so an empty answer is no answer.

    Job steps count too, since a run in the user's own allocation is one.
    """
    command = ("squeue", "--noheader", "--all", "--format=%j", f"--user={os.getuid()}")
    if (jobs := _ask_slurm(*command)) is None:
        return None
    return (*jobs.splitlines(), *(_ask_slurm(*command, "--steps") or "").splitlines())


def resolve_addresses(nodes: Sequence[str]) -> dict[str, str] | None:
    """Return each node's address, by its NodeAddr: its name need not be in DNS.

    It is None where that is needed and Slurm does not answer, which is no fault of the node's.
    """
    rows = _ask_slurm(
        "sinfo", "--noheader", "--Node", "--format=%N %o", f"--nodes={','.join(nodes)}"
    )
    hosts = dict(row.partition(" ")[::2] for row in (rows or "").splitlines())
    addresses = {node: _resolve_host(hosts.get(node, node)) for node in nodes}
    if rows or all(addresses.values()):
        return addresses
    hosts = _ask_host_names(nodes)
    return (
        {node: _resolve_host(hosts[node]) for node in nodes} if hosts.keys() >= {*nodes} else None
    )


def _ask_host_names(nodes: Sequence[str]) -> dict[str, str]:
    """Ask each node for its host name, for a site whose `PrivateData` hides the nodes' records."""
    step = [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", f"--nodelist={','.join(nodes)}"]
    script = 'echo "$SLURMD_NODENAME $(uname -n)"'
    rows = _ask_slurm("srun", *step, "--overlap", "--mpi=none", "/bin/sh", "-c", script)
    return dict(row.partition(" ")[::2] for row in (rows or "").splitlines())


def _resolve_host(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError:
        return ""


# How much of each node the job has.


class Memory(NamedTuple):
    """What a job step may use of a node's memory, in bytes."""

    granted: int
    total: int
    limited_by: str = ""

    @property
    def is_scarce(self) -> bool:
        return self.granted < min(self.total / 2, _AMPLE_MEMORY)

    def __str__(self) -> str:
        granted, total = (f"{size / (1 << 30):,.1f} GiB" for size in self[:2])
        if self.granted >= self.total:
            return f"a step gets all of the node's {total}"
        return f"a step gets {granted} of the node's {total}, by {self.limited_by}"


def measure_memory(node: str, root: Path = Path("/")) -> Memory:
    """Return the tighter of Slurm's grant to this job and the limit of this process's cgroup."""
    listed = _ask_slurm("sinfo", "--noheader", "--Node", "--format=%m", f"--nodes={node}") or ""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Slurm's default for a node's memory is 1 MB, where the site states none.
    total = next((int(n) << 20 for n in listed.split() if n.isdigit() and int(n) > 1), physical)
    limits = [Memory(total, total)]
    job = _describe_job()
    granted = re.findall(r"\b(?:Alloc)?TRES=\S*mem=([\d.]+)([MGT]),node=(\d+)", job)
    if granted and not re.search(r"MinMemoryNode=0\s(?!.*MemPerTres)", job, re.DOTALL):
        size, unit, nodes = granted[-1]
        each = float(size) * 1024 ** (2 + "MGT".index(unit)) / int(nodes)
        limits.append(Memory(round(each), total, "Slurm's grant"))
    limits += [Memory(limit, total, "its cgroup") for limit in _cgroup_limits(root)]
    return min(limits, key=lambda memory: memory.granted)


def _cgroup_limits(root: Path) -> list[int]:
    """Return the memory limits of this process's cgroup and those above it, in v1 and v2."""
    limits = []
    groups = (root / "proc/self/cgroup").read_text()
    for v1, group in re.findall(r"^\d+:(memory|):/(.*)$", groups, re.MULTILINE):
        name = "memory.limit_in_bytes" if v1 else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # it has no such file, or says "max"
                limits.append(int((root / "sys/fs/cgroup" / v1 / folder / name).read_text()))
    return limits


def _describe_job() -> str:
    return _ask_slurm("scontrol", "show", "job", os.environ["SLURM_JOB_ID"]) or ""


def warn_of_partial_nodes(request: JobRequest, nodes: Sequence[str]) -> tuple[str, ...]:
    """Return warnings where the job has little of its nodes' memory, or has to share them."""
    warnings = []
    if (memory := measure_memory(nodes[0])).is_scarce:
        warnings.append(f"{memory}; --mem=0 asks for all of it")
    if not request.held_job:
        return tuple(warnings)
    if re.search(r"OverSubscribe=(OK|YES|USER|MCS)", _describe_job()):
        warnings.append(
            f"the allocation {request.held_job} is not --exclusive, so other jobs may have "
            "disturbed the figures"
        )
    where = (f"--jobs={request.held_job}", f"--nodelist={','.join(nodes)}")
    steps = _ask_slurm("squeue", "--noheader", "--all", "--steps", "--format=%i %j", *where)
    for step, name in re.findall(r"^(\S+\.\d+) (.*)$", steps or "", re.MULTILINE):
        if name != os.environ["SLURM_JOB_NAME"]:
            warnings.append(f"your step {step} ({name}) ran on the same nodes as the launches")
    return tuple(warnings)

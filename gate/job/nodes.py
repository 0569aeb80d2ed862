"""The job's nodes as a group: checking them, and getting a build ready on them."""

from __future__ import annotations

import math
import os
import socket
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from gate.containers.library_swap import StagedBuild
from gate.core.durations import parse_duration
from gate.core.enums import CauseKind, Fault
from gate.core.errors import GateError
from gate.core.plan import Build, JobRequest, Plan
from gate.core.processes import NoAnswer, run_command
from gate.job.protocol import NodeStep, Order, Preflight, Reply, Staging

_PREFLIGHT_SECONDS = 180
_ALONE_SECONDS = 15


class NodeFault(GateError):
    """Another set of nodes may work."""

    def __init__(self, faults: dict[str, str]) -> None:
        message = "; ".join(f"node {node} {fault}" for node, fault in faults.items())
        super().__init__(CauseKind.NODE_FAILURE, message, next(iter(faults)))
        self.nodes = tuple(faults)


@dataclass
class Nodes:
    plan: Plan
    job: str
    names: tuple[str, ...]
    stop_by: float  # epoch seconds
    addresses: dict[str, str] = field(default_factory=dict)
    complaint: str = ""  # srun's, at the last step

    @property
    def order(self) -> Order:
        return Order(self.job, self.plan.site)

    def ask(
        self, order: Order, names: Sequence[str], to_start: float, to_finish: float
    ) -> dict[str, Reply]:
        """The replies of those that finish in time."""
        began = time.time()
        with closing(NodeStep(order, names)) as step:
            while step.running:
                patience = to_start if step.lacking("hello") else to_start + to_finish
                if step.replies["hello"] and step.lacking("hello"):
                    to_start = patience = min(to_start, time.time() - began + _ALONE_SECONDS)
                if time.time() - began > patience:
                    break
                self.require_time()
                step.poll()
            self.complaint = step.complaint
            return {step.tasks[rank]: reply for rank, reply in step.replies["done"].items()}

    def require_time(self) -> None:
        if time.time() > self.stop_by:
            raise GateError(
                CauseKind.TIME_LIMIT, "the run stopped itself before the job's time limit"
            )

    def preflight(self) -> list[str]:
        """Raises where a node is unfit. Returns warnings."""
        replies = self._preflight_replies()
        faults = {node: "does not answer" for node in self.names if node not in replies}
        failed = {node: reply.faults for node, reply in replies.items() if reply.faults}
        for node, (cause, *_) in failed.items():
            faults[node] = f"fails the check `{cause.kind}`: {cause.message}"
        if sum(causes[0].kind == "disk" for causes in failed.values()) == len(self.names):
            raise GateError(
                CauseKind.DISK_FULL, f"on every node, {failed[self.names[0]][0].message}"
            )
        if faults:
            raise NodeFault({node: faults[node] for node in self.names if node in faults})
        self.addresses = {node: replies[node].address or node for node in self.names}
        return [warning for reply in replies.values() for warning in reply.warnings]

    def _preflight_replies(self) -> dict[str, Reply]:
        deadline = time.time() + self.plan.deadlines.controller
        while not (replies := self._preflight_once(max(deadline - time.time(), _ALONE_SECONDS))):
            self.require_time()
            if time.time() > deadline:
                raise GateError(
                    CauseKind.CLUSTER, f"Slurm starts no step: {self.complaint or 'no answer'}"
                )
            time.sleep(1)
        return replies

    def _preflight_once(self, to_start: float) -> dict[str, Reply]:
        """Empty where it is Slurm that does not answer."""
        addresses = resolved_addresses(self.names)
        if addresses is None:
            return {}
        order = replace(self.order, preflight=self._preflight_order(addresses))
        replies = self.ask(order, self.names, to_start, _PREFLIGHT_SECONDS)
        if len(replies) == len(self.names):
            return replies
        if job_has_ended():
            raise GateError(CauseKind.INTERRUPTED, "Slurm ended the job")
        return self._asked_alone(order, replies)

    def _asked_alone(self, order: Order, replies: dict[str, Reply]) -> dict[str, Reply]:
        """One dead node fails the whole step, and so does a controller that is away.

        A node is to blame only if another one still answers after it did not.
        """
        replies = dict(replies)
        for node in (node for node in self.names if node not in replies):
            replies.update(self.ask(order, [node], _ALONE_SECONDS, _PREFLIGHT_SECONDS))
            if not replies and node != self.names[0]:
                return {}
        for node in (node for node in self.names if node not in replies):
            replies.update(self.ask(order, [node], _ALONE_SECONDS, _PREFLIGHT_SECONDS))
        witness = list(replies)[:1]
        alive = witness and self.ask(order, witness, _ALONE_SECONDS, _PREFLIGHT_SECONDS)
        return replies if alive else {}

    def _preflight_order(self, addresses: dict[str, str]) -> Preflight:
        launcher = self.plan.launcher
        containers = any(build.image for build in self.plan.builds)
        paths = (
            *(mount.source for mount in launcher.container.mounts),
            *launcher.container.devices,
        )
        live = live_jobs()
        return Preflight(
            addresses=addresses,
            gpus=launcher.gpus_per_node,
            paths=paths if containers else (),
            containers=containers,
            waived=tuple(self.plan.rules.waivers),
            # Between launches, a container of this job's is one whose agent was killed.
            live_jobs=live and tuple(job for job in live if job != self.job),
        )

    def stage(self, build: Build, tools: str) -> dict[str, StagedBuild]:
        """The first node pins the image and fills the shared cache; the others follow it."""
        variables = tuple(sorted({name for recipe in self.plan.recipes for name in recipe.env}))
        staged = self._staged(Staging(build, tools, True, variables), self.names[:1])
        leader = staged[self.names[0]]
        if build.image and len(self.names) > 1:
            pinned = replace(build, image=replace(build.image, digest=leader.digest))
            staged.update(self._staged(Staging(pinned, tools, False, variables), self.names[1:]))
        others = [node for node in self.names if staged[node].image_id != leader.image_id]
        if others:
            raise NodeFault(dict.fromkeys(others, f"holds another image than {self.names[0]}"))
        return staged

    def _staged(self, staging: Staging, names: Sequence[str]) -> dict[str, StagedBuild]:
        order = replace(self.order, staging=staging)
        replies = self.ask(order, names, self.plan.deadlines.controller, math.inf)
        faults = {node: reply.faults[0] for node, reply in replies.items() if reply.faults}
        if len(replies) < len(names):
            self.preflight()
            raise GateError(
                CauseKind.CLUSTER, f"the step that pulls the image failed: {self.complaint}"
            )
        for node, fault in faults.items():
            if staging.leader and fault.kind.fault is Fault.DELIVERY:
                raise GateError(fault.kind, fault.message, node)
        if faults:
            raise NodeFault(
                {n: f"cannot prepare the build: {f.message}" for n, f in faults.items()}
            )
        return {node: reply.staged for node, reply in replies.items() if reply.staged}

    def clean_up(self) -> None:
        with suppress(GateError):
            self.ask(self.order, self.names, _ALONE_SECONDS, _ALONE_SECONDS)


# What Slurm tells a job about itself.


def _ask(*command: str) -> str | None:
    try:
        done = run_command(command)
    except NoAnswer:
        return None
    return None if done.returncode else done.stdout.strip() or None


def job_nodes() -> tuple[str, ...]:
    names = _ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
    if names is None:
        raise GateError(CauseKind.CLUSTER, "scontrol does not work on the job's first node")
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

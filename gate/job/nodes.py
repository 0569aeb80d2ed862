"""The job's nodes as a group: checks them, and prepares builds on them."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from gate.containers.cache import IN_USE_SECONDS
from gate.containers.library_swap import StagedBuild
from gate.core.enums import CauseKind, Fault
from gate.core.errors import GateError
from gate.core.plan import Build, NodeSite, Plan
from gate.core.records import Cause
from gate.job.allocation import job_has_ended, live_jobs, resolve_addresses
from gate.job.protocol import JobStep, Order, Preflight, Reply, Staging

_PREFLIGHT_SECONDS = 180
_ALONE_SECONDS = 15


class NodeFault(GateError):
    """Some nodes are unfit, so another set may work."""

    def __init__(self, faults: dict[str, str]) -> None:
        message = "; ".join(f"node {node} {fault}" for node, fault in faults.items())
        super().__init__(CauseKind.NODE_FAILURE, message, next(iter(faults)))
        self.nodes = tuple(faults)


@dataclass
class Nodes:
    """The nodes of one job, reached through agents."""

    plan: Plan
    job: str
    names: tuple[str, ...]
    stop_by: float  # epoch seconds
    addresses: dict[str, str] = field(default_factory=dict)
    last_errors: str = ""  # srun's, at the last step
    # The builds that the nodes hold, pinned, each with the time at which they last got it ready.
    _held: list[tuple[Build, float]] = field(default_factory=list, init=False)

    @property
    def order(self) -> Order:
        return Order(self.job, self.plan.site)

    def ask(
        self, order: Order, names: Sequence[str], to_start: float, to_finish: float
    ) -> dict[str, Reply]:
        """Give these nodes an order, and return the replies of those that finish in time."""
        began = time.time()
        with closing(JobStep(order, names)) as job_step:
            while job_step.running:
                timeout = to_start if job_step.lacking("hello") else to_start + to_finish
                if job_step.replies["hello"] and job_step.lacking("hello"):
                    to_start = timeout = min(to_start, time.time() - began + _ALONE_SECONDS)
                if time.time() - began > timeout:
                    break
                self.require_time()
                job_step.poll()
            self.last_errors = job_step.last_errors
            return {job_step.tasks[rank]: reply for rank, reply in job_step.replies["done"].items()}

    def require_time(self) -> None:
        """Raise once the job must stop, to close before its time limit."""
        if time.time() > self.stop_by:
            raise GateError(
                CauseKind.TIME_LIMIT, "the run stopped itself before the job's time limit"
            )

    def preflight(self) -> list[str]:
        """Check every node, and return warnings. It raises NodeFault for those that are unfit."""
        replies = self._collect_preflight()
        faults = {node: "does not answer" for node in self.names if node not in replies}
        failed = {node: reply.failed for node, reply in replies.items() if reply.failed}
        for node, (check, *_) in failed.items():
            faults[node] = f"fails the check `{check.name}`: {check.message}"
        for node, reply in replies.items():
            if reply.error:
                faults[node] = f"cannot be checked: {reply.error.message}"
        if sum(checks[0].name == "disk" for checks in failed.values()) == len(self.names):
            raise GateError(
                CauseKind.DISK_FULL, f"on every node, {failed[self.names[0]][0].message}"
            )
        if faults:
            raise NodeFault({node: faults[node] for node in self.names if node in faults})
        self.addresses = {node: replies[node].address or node for node in self.names}
        return [warning for reply in replies.values() for warning in reply.warnings]

    def _collect_preflight(self) -> dict[str, Reply]:
        """Ask the nodes, again and again while it is Slurm that does not answer."""
        deadline = time.time() + self.plan.deadlines.controller
        while not (replies := self._preflight_once(max(deadline - time.time(), _ALONE_SECONDS))):
            self.require_time()
            if time.time() > deadline:
                raise GateError(
                    CauseKind.CLUSTER,
                    f"Slurm starts no job step: {self.last_errors or 'no answer'}",
                )
            time.sleep(1)
        return replies

    def _preflight_once(self, to_start: float) -> dict[str, Reply]:
        """Return the nodes' replies, or none where it is Slurm that does not answer."""
        addresses = resolve_addresses(self.names)
        if addresses is None:
            return {}
        order = replace(self.order, preflight=self._preflight_order(addresses))
        replies = self.ask(order, self.names, to_start, _PREFLIGHT_SECONDS)
        if len(replies) == len(self.names):
            return replies
        if job_has_ended():
            raise GateError(CauseKind.INTERRUPTED, "Slurm ended the job")
        return self._ask_one_by_one(order, replies)

    def _ask_one_by_one(self, order: Order, replies: dict[str, Reply]) -> dict[str, Reply]:
        """Ask the silent nodes singly: one dead node fails a whole job step.

        So does a controller that is away. A node is to blame only if another one still answers
        after it did not.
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
        """Get a build ready on every node. The first node's record has all nodes' warnings."""
        # Staging removes images that seem unused, which in a very long job its own would.
        for number, (earlier, since) in enumerate(self._held):
            if time.time() - since > IN_USE_SECONDS / 2:
                self._stage_everywhere(earlier, tools)
                self._held[number] = (earlier, time.time())
        staged = self._stage_everywhere(build, tools)
        leader = staged[self.names[0]]
        self._held.append((build.with_digest(leader.digest), time.time()))
        warnings = dict.fromkeys(text for each in staged.values() for text in each.warnings)
        return {**staged, self.names[0]: replace(leader, warnings=tuple(warnings))}

    def _stage_everywhere(self, build: Build, tools: str) -> dict[str, StagedBuild]:
        """Have the first node pin the image and fill the shared cache, and the others follow."""
        variables = tuple(sorted({name for recipe in self.plan.recipes for name in recipe.env}))
        site, first, others = self.plan.site, self.names[0], self.names[1:]
        images = [each.image for each in self.plan.builds if each.image]
        differ = (
            len({(image.digest or image.reference, repr(image.recipe)) for image in images}) > 1
        )
        staged = self._stage_on([first], site, Staging(build, tools, True, variables, differ))
        leader = staged[first]
        if build.image and others:
            # With nothing in the cache, each node does for itself what the first one did.
            alone = not leader.shared
            staging = Staging(build.with_digest(leader.digest), tools, alone, variables)
            staged |= self._stage_on(
                others, replace(site, shared_cache="") if alone else site, staging
            )
        differing = [
            node
            for node, held in staged.items()
            if held.digest != leader.digest or (leader.shared and held.image_id != leader.image_id)
        ]
        if differing:
            raise NodeFault(dict.fromkeys(differing, f"holds another image than {first}"))
        return staged

    def _stage_on(
        self, names: Sequence[str], site: NodeSite, staging: Staging
    ) -> dict[str, StagedBuild]:
        order = replace(self.order, site=site, staging=staging)
        replies = self.ask(order, names, self.plan.deadlines.controller, math.inf)
        if len(replies) < len(names):
            self.preflight()
            raise GateError(
                CauseKind.CLUSTER, f"the job step that pulls the image failed: {self.last_errors}"
            )
        if faults := {node: reply.error for node, reply in replies.items() if reply.error}:
            raise self._blame(faults)
        return {node: reply.staged for node, reply in replies.items() if reply.staged}

    def _blame(self, faults: dict[str, Cause]) -> GateError:
        """Return the error for a build that these nodes could not get ready.

        Nodes are blamed, and so left out of the next attempt, only where others may do better.
        """
        for fault in faults.values():
            if fault.kind == CauseKind.REGISTRY:
                return GateError(fault.kind, fault.message)
        node, fault = next(iter(faults.items()))
        if node == self.names[0] and fault.kind.fault is Fault.DELIVERY:
            return GateError(fault.kind, fault.message, node)
        alike = all(each.kind == fault.kind != CauseKind.NODE_FAILURE for each in faults.values())
        if alike and len(faults) == len(self.names) - 1 > 1:
            return GateError(fault.kind, f"on every node but the first, {fault.message}")
        return NodeFault({n: f"cannot prepare the build: {f.message}" for n, f in faults.items()})

    def clean_up(self) -> None:
        """Remove the job's folders from the nodes' disks, if there is time."""
        with suppress(GateError):
            self.ask(self.order, self.names, _ALONE_SECONDS, _ALONE_SECONDS)

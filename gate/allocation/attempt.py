"""One allocation at work: it runs single launches, and keeps the record of them."""

from __future__ import annotations

import random
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.allocation.commands import launch_order
from gate.allocation.containers.folders import discard
from gate.allocation.containers.staging import Staged
from gate.allocation.nodes import Nodes
from gate.allocation.redacting import redact_files, secret_values
from gate.allocation.watch import Watch
from gate.judging.assessment import assess, last_step
from gate.judging.blame import BUILD_FAULTS, UNSTARTED
from gate.judging.ledger import Ledger
from gate.judging.wording import launch_line, launch_title
from gate.model.durations import spoken
from gate.model.errors import GateError
from gate.model.folder import RunFolder
from gate.model.launch import Allocation, Cause, Launch, Loaded, Progress
from gate.model.plan import Recipe
from gate.model.reading import Reading
from gate.model.storage import save

_MOST_LOST_STEPS = 3
_STANDSTILL_SECONDS = 10


@dataclass
class Attempt:
    folder: RunFolder
    ledger: Ledger  # its last allocation is this one
    nodes: Nodes
    staged: dict[int, dict[str, Staged]] = field(default_factory=dict)
    progress: Progress = field(default_factory=lambda: Progress(""))

    @property
    def allocation(self) -> Allocation:
        return self.ledger.allocations[-1]

    @property
    def launches(self) -> list[Launch]:
        return [x for x in self.ledger.launches if x.attempt == self.allocation.attempt]

    def launches_of(self, candidate: int, recipe: Recipe) -> list[Launch]:
        return [x for x in self.launches if (x.candidate, x.recipe) == (candidate, recipe.name)]

    def abandon(self, candidate: int, cause: Cause) -> None:
        abandoned = {**self.allocation.abandoned, str(candidate): cause}
        self.record(replace(self.allocation, abandoned=abandoned))

    def record(self, allocation: Allocation) -> None:
        self.ledger.allocations[-1] = allocation
        save(self.folder.allocation_file(allocation.attempt), allocation)

    def warn(self, *warnings: str) -> None:
        known = self.allocation.warnings
        if set(warnings) - set(known):
            self.record(replace(self.allocation, warnings=tuple(dict.fromkeys(known + warnings))))

    def show(self, progress: Progress) -> None:
        if progress != self.progress:
            self.progress = progress
            save(self.folder.progress_file(self.allocation.attempt), progress)

    def announce(self, activity: str) -> None:
        self.show(Progress(activity, finished=self.progress.finished))

    def preflight(self) -> None:
        self.announce("checking the nodes")
        self.warn(*self.nodes.preflight())

    def stage(self, index: int) -> None:
        build = self.ledger.plan.builds[index]
        if index in self.staged or not build.image:
            return
        self.announce(f"preparing {build.label}")
        known = [
            self.allocation.loaded[str(other)].digest
            for other in self.staged
            if self.ledger.plan.builds[other].image == build.image
        ]
        if known:
            # A tag is pinned once: it may move between two pulls.
            build = replace(build, image=replace(build.image, digest=known[0]))
        staged = self.staged[index] = self.nodes.stage(build, str(self.folder.tools))
        first = staged[self.nodes.names[0]]
        hashes = {node: on_node.hashes for node, on_node in staged.items()}
        loaded = Loaded(first.digest, first.image_id, hashes, first.version, first.commit)
        self.record(replace(self.allocation, loaded={**self.allocation.loaded, str(index): loaded}))
        self.warn(*first.warnings)

    def launch(self, recipe: Recipe, side: str, candidate: int) -> None:
        number = len(self.launches) + 1
        launch = Launch(self.allocation.attempt, number, recipe.name, side, candidate, time.time())
        self.folder.output(launch).mkdir(parents=True)
        self.ledger.launches.append(launch)
        self._keep(replace(launch, stopped=UNSTARTED))
        try:
            launch = self._watched(recipe, launch)
            if launch.failure and launch.failure.kind != "proof":
                # Until the nodes are known to be sound, the failure is nobody's.
                self.preflight()
        except GateError as error:
            cause = Cause(error.kind, f"was cut short: {error}", error.node)
            stopped = self.ledger.launches[-1].stopped if launch.ended is None else launch.stopped
            stopped = stopped if stopped == UNSTARTED else cause
            self._keep(replace(launch, ended=time.time(), stopped=stopped, failure=cause))
            raise
        self._keep(launch)
        if launch.counts and launch.stopped:
            self.warn(f"the {side} reached its last step, and then {launch.stopped.message}")
        if launch.counts and launch.steps and any(launch.exits.values()):
            self.warn(f"the {side} reached its last step, but its command did not exit 0")
        if launch.failure and launch.failure.kind == "cluster":
            self.warn(f"launch {number} does not count: {launch.failure.message}")
        lost = [x.failure for x in self.launches if x.failure and x.failure.kind == "cluster"]
        if len(lost) >= _MOST_LOST_STEPS:
            raise GateError("cluster", lost[-1].message, lost[-1].node)

    def _keep(self, launch: Launch) -> None:
        self.ledger.launches[-1] = launch
        save(self.folder.launch_file(launch), launch)
        if launch.ended:
            line = launch_line(self.ledger.plan, launch)
            self.show(Progress("comparing", finished=(*self.progress.finished, line)))

    def _watched(self, recipe: Recipe, launch: Launch) -> Launch:
        plan, title = self.ledger.plan, launch_title(self.ledger.plan, launch)

        def on_progress(reading: Reading) -> None:
            if self.ledger.launches[-1].stopped:
                self._keep(launch)  # it has started
            if reading.steps:
                reached, last = reading.steps[-1].step, last_step(plan.launcher, reading)
                self.show(Progress(title, reached, last, self.progress.finished))

        self.announce(title)
        addresses = list(self.nodes.addresses.values())
        staged = self.staged.get(launch.build, {})
        order = launch_order(plan, self.folder, recipe, launch, addresses, _free_port(), staged)
        watch = Watch(self.nodes, self.folder, launch, on_progress)
        try:
            if order.shared:
                Path(order.shared).mkdir(parents=True)
                # On root-squashed NFS, a container's root is nobody.
                Path(order.shared).chmod(0o777)
            launch = watch.run(order)
        finally:
            if order.shared:
                discard(Path(order.shared))
            if not staged:
                # With no container, GATE_OUTPUT is this folder itself: no agent copied it.
                secrets = secret_values(plan.site.secrets)
                redact_files(Path(order.output), secrets, plan.launcher.log_cap)
        readings = {node: reader.reading() for node, reader in watch.readers.items()}
        launch = assess(plan, self.folder, self.allocation, launch, readings, self.launches[:-1])
        if watch.clock.longest_gap > _STANDSTILL_SECONDS:
            return self._excused(launch, watch.clock.longest_gap)
        return launch

    def _excused(self, launch: Launch, seconds: float) -> Launch:
        """Collectives time out in a job that was suspended, and that is not the build's fault."""
        message = f"the job stood still for {spoken(seconds)} (suspended, or its storage stalled)"
        if launch.failure and launch.failure.kind in BUILD_FAULTS:
            cause = Cause("cluster", message)
            return replace(launch, stopped=cause, failure=cause)
        self.warn(f"in launch {launch.number}, {message}")
        return launch


def _free_port() -> str:
    """A new one for each launch, below those that the kernel hands out itself."""
    while True:
        port = random.randrange(24000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return str(port)

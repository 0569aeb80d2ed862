"""The job: it measures, and leaves a result whatever happens."""

from __future__ import annotations

import math
import os
import random
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.containers.library_swap import StagedBuild
from gate.core.durations import format_duration
from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.errors import GateError, as_gate_error
from gate.core.files import remove_folder
from gate.core.plan import Recipe
from gate.core.records import (
    Allocation,
    Cause,
    Launch,
    PreparedBuild,
    Progress,
    Reading,
    Submission,
)
from gate.core.rundir import RunFolder, load, save
from gate.core.tracing import secret_values
from gate.job.command import launch_order, remove_job
from gate.job.monitor import Watch
from gate.job.nodes import NodeFault, Nodes, granted_end, job_nodes
from gate.job.protocol import redact_files
from gate.verdict.launch_check import check_launch, last_step
from gate.verdict.metrics import launch_line, launch_title
from gate.verdict.result import conclude, recipes_for, search
from gate.verdict.variants import (
    UNSTARTED,
    RunState,
    blame,
    count_pairs,
    load_run_state,
    next_side,
    valid_launches,
)

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run_attempt(folder: RunFolder, number: int) -> None:
    if _given_up(folder, number):
        return
    started, state = time.time(), load_run_state(folder)
    plan, names = state.plan, job_nodes()
    budget_end = load(folder.submission_file(number), Submission).deadline or math.inf
    stop_by = min(granted_end(plan.job), budget_end) - plan.deadlines.closing
    nodes = Nodes(plan, os.environ["SLURM_JOB_NAME"], names, stop_by)
    state.allocations.append(Allocation(number, os.environ["SLURM_JOB_ID"], names, started))
    attempt = Attempt(folder, state, nodes)
    fault = _measured(attempt)
    try:
        if not _given_up(folder, number):
            _conclude(attempt, fault)
    finally:
        if not fault or fault.kind not in (CauseKind.INTERRUPTED, CauseKind.CLUSTER):
            nodes.stop_by += plan.deadlines.closing
            nodes.clean_up()
        remove_job(nodes.order)


def _given_up(folder: RunFolder, number: int) -> bool:
    """By the submit host, whose `scancel` may not have got through."""
    return folder.finished_file.exists() or folder.attempt(number + 1).exists()


def _conclude(attempt: Attempt, fault: GateError | None) -> None:
    attempt.folder.reserve.unlink(missing_ok=True)
    cause = Cause(fault.kind, str(fault), fault.node) if fault else None
    faulty = fault.nodes if isinstance(fault, NodeFault) else ()
    attempt.record(replace(attempt.allocation, ended=time.time(), cause=cause, faulty_nodes=faulty))
    save(attempt.folder.result_file, conclude(attempt.state))


def _measured(attempt: Attempt) -> GateError | None:
    try:
        _on_ending_signals(_interrupt)
        attempt.record(attempt.allocation)
        measure(attempt)
    except GateError as error:
        return error
    except OSError as error:
        return as_gate_error(error)
    finally:
        _on_ending_signals(_ignore)
    return None


def _on_ending_signals(handler: signal._HANDLER) -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, handler)


def _interrupt(number: int, frame: object) -> None:
    """The signal does not say why; the finish step asks Slurm."""
    _on_ending_signals(_ignore)
    raise GateError(CauseKind.INTERRUPTED, "Slurm ended the job")


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, this is not inherited by srun."""


# Which launch comes next, until every variant is settled or the time is up.


def measure(attempt: Attempt) -> None:
    attempt.preflight()
    attempt.stage(0)
    if not attempt.state.plan.bisect:
        _compare(attempt, 1)
        return
    while (build := search(attempt.state)[1]) is not None:
        _compare(attempt, build)


def _compare(attempt: Attempt, candidate: int) -> None:
    if not _prepared(attempt, candidate):
        return
    while recipes := _open_recipes(attempt, candidate):
        in_time = [recipe for recipe in recipes if _pair_fits(attempt, recipe)]
        if not in_time:
            raise GateError(
                CauseKind.TIME_LIMIT, "the job's time limit leaves no room for another pair"
            )
        # Every variant gets its first pair before any gets a second.
        recipe = min(
            in_time, key=lambda recipe: count_pairs(attempt.launches_of(candidate, recipe))
        )
        _measure_pair(attempt, candidate, recipe)


def _prepared(attempt: Attempt, candidate: int) -> bool:
    try:
        attempt.stage(candidate)
    except GateError as error:
        if error.kind.fault is not Fault.DELIVERY:
            raise
        cause = Cause(error.kind, f"the candidate cannot be prepared: {error}", error.node)
        attempt.abandon(candidate, cause)
        return False
    return True


def _open_recipes(attempt: Attempt, candidate: int) -> list[Recipe]:
    state = attempt.state
    recipes = recipes_for(state, candidate) if state.plan.bisect else state.plan.recipes
    return [recipe for recipe in recipes if state.wants_more(candidate, recipe)]


def _pair_fits(attempt: Attempt, recipe: Recipe) -> bool:
    """By the last launch that counted, since the first one also warmed the caches."""
    alike = [x for x in attempt.launches if x.recipe == recipe.name and x.counts]
    seconds = (alike[-1].ended or 0) - alike[-1].started if alike else recipe.seconds or 0
    return time.time() + 2 * seconds < attempt.nodes.stop_by


def _measure_pair(attempt: Attempt, candidate: int, recipe: Recipe) -> None:
    wanted = count_pairs(attempt.launches_of(candidate, recipe)) + 1
    while count_pairs(launches := attempt.launches_of(candidate, recipe)) < wanted:
        blamed = blame(launches)
        if blamed:
            _give_up_if_hopeless(attempt, candidate, recipe, *blamed)
            return
        attempt.launch(recipe, next_side(launches), candidate)


def _give_up_if_hopeless(
    attempt: Attempt, candidate: int, recipe: Recipe, verdict: Verdict, cause: Cause
) -> None:
    launches = attempt.launches_of(candidate, recipe)
    if (
        attempt.state.plan.bisect
        and verdict == Verdict.ERROR
        and not valid_launches(launches, Side.BASELINE)
    ):
        raise GateError(cause.kind, cause.message, cause.node)
    hung = [x for x in launches if x.failure and x.failure.kind == CauseKind.HANG]
    if sum(not x.steps and not x.points for x in hung) > 1:
        # Each further variant would sit through the same wait twice.
        skipped = Cause(CauseKind.SKIPPED, f"skipped, since {recipe.name} hung twice at start-up")
        attempt.abandon(candidate, skipped)


# One allocation at work: it runs single launches, and keeps the record of them.

_MOST_LOST_STEPS = 3
_STANDSTILL_SECONDS = 10


@dataclass
class Attempt:
    folder: RunFolder
    state: RunState  # its last allocation is this one
    nodes: Nodes
    staged: dict[int, dict[str, StagedBuild]] = field(default_factory=dict)
    progress: Progress = field(default_factory=lambda: Progress(""))

    @property
    def allocation(self) -> Allocation:
        return self.state.allocations[-1]

    @property
    def launches(self) -> list[Launch]:
        return [x for x in self.state.launches if x.attempt == self.allocation.attempt]

    def launches_of(self, candidate: int, recipe: Recipe) -> list[Launch]:
        return [x for x in self.launches if (x.candidate, x.recipe) == (candidate, recipe.name)]

    def abandon(self, candidate: int, cause: Cause) -> None:
        abandoned = {**self.allocation.abandoned, str(candidate): cause}
        self.record(replace(self.allocation, abandoned=abandoned))

    def record(self, allocation: Allocation) -> None:
        self.state.allocations[-1] = allocation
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
        build = self.state.plan.builds[index]
        if index in self.staged or not build.image:
            return
        self.announce(f"preparing {build.label}")
        known = [
            self.allocation.loaded[str(other)].digest
            for other in self.staged
            if self.state.plan.builds[other].image == build.image
        ]
        if known:
            # A tag is pinned once: it may move between two pulls.
            build = replace(build, image=replace(build.image, digest=known[0]))
        staged = self.staged[index] = self.nodes.stage(build, str(self.folder.tools))
        first = staged[self.nodes.names[0]]
        hashes = {node: on_node.hashes for node, on_node in staged.items()}
        loaded = PreparedBuild(first.digest, first.image_id, hashes, first.version, first.commit)
        self.record(replace(self.allocation, loaded={**self.allocation.loaded, str(index): loaded}))
        self.warn(*first.warnings)

    def launch(self, recipe: Recipe, side: Side, candidate: int) -> None:
        number = len(self.launches) + 1
        launch = Launch(self.allocation.attempt, number, recipe.name, side, candidate, time.time())
        self.folder.output(launch).mkdir(parents=True)
        self.state.launches.append(launch)
        self._keep(replace(launch, stopped=UNSTARTED))
        try:
            launch = self._watched(recipe, launch)
            if launch.failure and launch.failure.kind != CauseKind.PROOF:
                # Until the nodes are known to be sound, the failure is nobody's.
                self.preflight()
        except GateError as error:
            cause = Cause(error.kind, f"was cut short: {error}", error.node)
            stopped = self.state.launches[-1].stopped if launch.ended is None else launch.stopped
            stopped = stopped if stopped == UNSTARTED else cause
            self._keep(replace(launch, ended=time.time(), stopped=stopped, failure=cause))
            raise
        self._keep(launch)
        if launch.counts and launch.stopped:
            self.warn(f"the {side} reached its last step, and then {launch.stopped.message}")
        if launch.counts and launch.steps and any(launch.exits.values()):
            self.warn(f"the {side} reached its last step, but its command did not exit 0")
        if launch.failure and launch.failure.kind == CauseKind.CLUSTER:
            self.warn(f"launch {number} does not count: {launch.failure.message}")
        lost = [
            x.failure for x in self.launches if x.failure and x.failure.kind == CauseKind.CLUSTER
        ]
        if len(lost) >= _MOST_LOST_STEPS:
            raise GateError(CauseKind.CLUSTER, lost[-1].message, lost[-1].node)

    def _keep(self, launch: Launch) -> None:
        self.state.launches[-1] = launch
        save(self.folder.launch_file(launch), launch)
        if launch.ended:
            line = launch_line(self.state.plan, launch)
            self.show(Progress("comparing", finished=(*self.progress.finished, line)))

    def _watched(self, recipe: Recipe, launch: Launch) -> Launch:
        plan, title = self.state.plan, launch_title(self.state.plan, launch)

        def on_progress(reading: Reading) -> None:
            if self.state.launches[-1].stopped:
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
                remove_folder(Path(order.shared))
            if not staged:
                # With no container, GATE_OUTPUT is this folder itself: no agent copied it.
                secrets = secret_values(plan.site.secrets)
                redact_files(Path(order.output), secrets, plan.launcher.log_cap)
        readings = {node: reader.reading() for node, reader in watch.readers.items()}
        launch = check_launch(
            plan, self.folder, self.allocation, launch, readings, self.launches[:-1]
        )
        if watch.clock.longest_gap > _STANDSTILL_SECONDS:
            return self._excused(launch, watch.clock.longest_gap)
        return launch

    def _excused(self, launch: Launch, seconds: float) -> Launch:
        """Collectives time out in a job that was suspended, and that is not the build's fault."""
        message = f"the job stood still for {format_duration(seconds)}"
        message += " (suspended, or its storage stalled)"
        if launch.failure and launch.failure.kind.fault is Fault.BUILD:
            cause = Cause(CauseKind.CLUSTER, message)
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

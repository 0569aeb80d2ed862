"""The loop inside the job: it chooses each launch, until every variant has its verdict.

A launch is one side running once on all nodes. It is valid if it reaches its end, and no proof (a
check that it ran what was planned) speaks against it. A pair is one valid launch of each side. A
variant is one thing that is scored, such as BF16, and a recipe is one command, which scores one or
more variants. Builds go by their index in the plan: 0 is the baseline, and 1 the candidate; a
bisect or a sweep has further candidates.

`verdict/blame.py` says which side goes next, and after each pair `verdict/variants.py` says whether
another is needed. A `Launcher` does the work on the nodes: see `job/monitor.py`. `job/main.py`
calls `measure`, writes result.json, and only then may trace: see `job/traced_launches.py`.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from gate.containers.library_swap import StagedBuild
from gate.core.durations import format_duration
from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.errors import GateError
from gate.core.plan import Build, Recipe
from gate.core.records import Allocation, Cause, Launch, PreparedBuild, Progress, Reading
from gate.core.rundir import RunFolder, save
from gate.core.tracing import log
from gate.job.before_launch import weigh_failures
from gate.job.nodes import NodeFault
from gate.verdict.bisect import recipes_for, search
from gate.verdict.blame import blame, count_pairs, met_hardware_fault, next_side, valid_launches
from gate.verdict.launch_check import judge_launch, last_step
from gate.verdict.metrics import launch_line, launch_title
from gate.verdict.shared_baseline import SHARED
from gate.verdict.shortfalls import hold_against_baseline
from gate.verdict.sweep import open_candidates, order_launches
from gate.verdict.variants import UNSTARTED, RunState

_MOST_LOST_LAUNCHES = 3
_STANDSTILL_SECONDS = 10
_NO_ROOM = Cause(CauseKind.TIME_LIMIT, "the job's time limit leaves no room for another pair")


def measure(attempt: Attempt) -> None:
    """Check the nodes, then measure the candidate, a sweep's, or those that a bisect asks for.

    It raises a GateError where the cluster, the storage or the time limit cuts it short.
    """
    attempt.record(attempt.allocation)
    attempt.preflight()
    attempt.stage(0)
    if attempt.state.plan.sweep:
        _measure_sweep(attempt)
    elif attempt.state.plan.bisect:
        while (candidate := search(attempt.state)[1]) is not None:
            _measure_candidate(attempt, candidate)
    else:
        _measure_candidate(attempt, 1)


def _prepare(attempt: Attempt, candidate: int) -> bool:
    """Get the candidate ready on the nodes, or else give it up and return False."""
    try:
        attempt.stage(candidate)
    except GateError as error:
        if error.kind.fault is not Fault.DELIVERY:
            raise
        message = f"the candidate cannot be prepared: {error}"
        attempt.abandon(candidate, replace(error.cause, message=message))
        return False
    return True


def _measure_sweep(attempt: Attempt) -> None:
    """Launch the builds that `verdict/sweep.py` chooses, one recipe after the other."""
    state = attempt.state
    for recipe in state.plan.recipes:
        for build in order_launches(state, recipe, partial(_count_room, attempt, recipe)):
            if build == SHARED:
                attempt.launch(recipe, Side.BASELINE, SHARED)
            elif _prepare(attempt, build):
                attempt.launch(recipe, Side.CANDIDATE, build)
                if blamed := blame(attempt.launches_of(build, recipe), state.plan.rules):
                    _give_up_if_hopeless(attempt, build, recipe, *blamed)
    for recipe in state.plan.recipes:
        if open_candidates(state, recipe):
            blamed = blame(attempt.launches_of(SHARED, recipe), state.plan.rules)
            cause = blamed[1] if blamed else _NO_ROOM
            raise GateError(cause.kind, cause.message, cause.node)


def _measure_candidate(attempt: Attempt, candidate: int) -> None:
    """Prepare the candidate on the nodes, and run pairs until no variant needs another."""
    if not _prepare(attempt, candidate):
        return
    while recipes := _open_recipes(attempt.state, candidate):
        in_time = [recipe for recipe in recipes if pair_fits(attempt, recipe)]
        if not in_time:
            raise GateError(_NO_ROOM.kind, _NO_ROOM.message)
        # Every variant gets its first pair before any gets a second.
        recipe = min(in_time, key=lambda each: count_pairs(attempt.launches_of(candidate, each)))
        _measure_pair(attempt, candidate, recipe)


def _open_recipes(state: RunState, candidate: int) -> list[Recipe]:
    """Return the recipes that need another pair, and may have one."""
    recipes = recipes_for(state, candidate) if state.plan.bisect else state.plan.recipes
    return [recipe for recipe in recipes if state.wants_more(candidate, recipe)]


def pair_fits(attempt: Attempt, recipe: Recipe) -> bool:
    """Tell whether two launches fit the time left."""
    return _count_room(attempt, recipe) > 2


def _count_room(attempt: Attempt, recipe: Recipe) -> float:
    """Estimate how many launches fit the time left."""
    # The latest launch is the best guide: the first one also filled the caches.
    earlier = [each for each in attempt.launches if each.recipe == recipe.name and each.counts]
    seconds = earlier[-1].seconds if earlier else recipe.seconds or 0
    return (attempt.launcher.stop_by - time.time()) / max(seconds, 1e-3)


def _measure_pair(attempt: Attempt, candidate: int, recipe: Recipe) -> None:
    """Launch until there is one more pair, or until failures have settled the verdict."""
    rules, wanted = (
        attempt.state.plan.rules,
        count_pairs(attempt.launches_of(candidate, recipe)) + 1,
    )
    # After a node has failed, only a baseline that runs can show that the candidate breaks nodes.
    first = rules.first if attempt.allocation.attempt == 1 else Side.BASELINE
    while count_pairs(launches := attempt.launches_of(candidate, recipe)) < wanted:
        if blamed := blame(launches, rules):
            _give_up_if_hopeless(attempt, candidate, recipe, *blamed)
            return
        attempt.launch(recipe, next_side(launches, first), candidate)


def _give_up_if_hopeless(
    attempt: Attempt, candidate: int, recipe: Recipe, verdict: Verdict, cause: Cause
) -> None:
    """End a bisect whose baseline does not run, and skip what follows hangs at start-up."""
    launches = attempt.launches_of(candidate, recipe)
    baseline_ran = valid_launches(launches, Side.BASELINE)
    if attempt.state.plan.bisect and verdict == Verdict.ERROR and not baseline_ran:
        raise GateError(cause.kind, cause.message, cause.node)
    hung = [each for each in launches if each.failed_with(CauseKind.HANG)]
    if sum(not each.steps and not each.points for each in hung) > 1:
        # Each further variant would sit through the same waits.
        message = f"skipped, since {recipe.name} keeps hanging at start-up"
        attempt.abandon(candidate, Cause(CauseKind.SKIPPED, message))


@dataclass(frozen=True)
class Observed:
    """What a launcher saw of one launch."""

    launch: Launch  # with when and how it ended
    readings: dict[str, Reading]  # by node, the steps and failures in its output
    longest_pause: float = 0  # seconds for which the job itself stood still


class Launcher(Protocol):
    """Does the loop's work on the nodes: through srun in a job, and in-process in tests."""

    stop_by: float  # epoch seconds; no work may go on beyond it

    def preflight(self) -> list[str]:
        """Check that every node is fit, and return warnings. It raises if one is not."""

    def stage(self, build: Build, tools: str) -> dict[str, StagedBuild]:
        """Get a build's image and library ready on every node."""

    def before_launch(self) -> dict[str, str]:
        """Run the cluster's command on every node, and return how it failed where it did."""

    def launch(
        self,
        folder: RunFolder,
        launch: Launch,
        staged: dict[str, StagedBuild],
        on_progress: Callable[[Reading], None],
    ) -> Observed:
        """Run one launch to its end, and save its logs in the run's folder.

        `on_progress` gets the recent steps, in any thread, but never after this has returned.
        """


@dataclass
class Attempt:
    """One allocation at work. It runs single launches, and saves each record as it changes."""

    folder: RunFolder
    state: RunState  # its last allocation is this one
    launcher: Launcher
    staged: dict[int, dict[str, StagedBuild]] = field(default_factory=dict)  # by build and node
    _progress: Progress = field(default_factory=lambda: Progress(""))

    @property
    def allocation(self) -> Allocation:
        return self.state.allocations[-1]

    @property
    def launches(self) -> list[Launch]:
        return [each for each in self.state.launches if each.attempt == self.allocation.attempt]

    def launches_of(self, candidate: int, recipe: Recipe) -> list[Launch]:
        """Return this attempt's. `RunState` has those of an earlier one, until this one has any."""
        return self.state.select([x for x in self.launches if x.recipe == recipe.name], candidate)

    def preflight(self) -> None:
        """Check the nodes. An unfit one ends the attempt, and the run is submitted without it."""
        self.announce("checking the nodes")
        self._warn(*self.launcher.preflight())

    def stage(self, index: int) -> None:
        """Get a build ready on the nodes once, and record what they hold, for the proofs."""
        builds, loaded = self.state.plan.builds, self.allocation.loaded
        build = builds[index]
        if index in self.staged or not build.image:
            return
        self.announce(f"preparing {build.label}")
        for other in self.staged:
            if builds[other].image == builds[index].image:
                # A tag is pinned once: it may move between two pulls.
                build = build.with_digest(loaded[str(other)].digest)
        staged = self.staged[index] = self.launcher.stage(build, str(self.folder.tools))
        first = staged[self.allocation.nodes[0]]
        hashes = {node: on_node.hashes for node, on_node in staged.items()}
        prepared = PreparedBuild(
            first.digest, first.image_id, hashes, first.version, first.commit, first.packages
        )
        self.record(replace(self.allocation, loaded={**loaded, str(index): prepared}))
        self._warn(*first.warnings)

    def launch(self, recipe: Recipe, side: Side, candidate: int) -> None:
        """Run one launch, judge it from its logs, and record it."""
        number = len(self.launches) + 1
        launch = Launch(self.allocation.attempt, number, recipe.name, side, candidate, time.time())
        self.folder.output(launch).mkdir(parents=True)
        self.state.launches.append(launch)
        self._save_launch(replace(launch, stopped=UNSTARTED))
        try:
            self._run_before_launch()
            launch = self._run_and_judge(launch)
            own = self.launches_of(candidate, recipe)[:-1]
            failure = hold_against_baseline([*own, launch])[-1].failure
            if failure and failure.kind != CauseKind.PROOF and not met_hardware_fault(launch):
                # Until the nodes are known to be fit, the failure is nobody's.
                self.preflight()
        except GateError as error:
            latest = self.state.launches[-1] if launch.ended is None else launch
            cause = replace(error.cause, message=f"was cut short: {error}")
            stopped = UNSTARTED if latest.stopped == UNSTARTED else cause
            self._save_launch(replace(launch, ended=time.time(), stopped=stopped, failure=cause))
            raise
        self._save_launch(launch)
        if launch.failure and launch.failure.kind.fault is Fault.CLUSTER:
            self._note_lost_launch(launch, launch.failure)

    def _note_lost_launch(self, launch: Launch, failure: Cause) -> None:
        """Warn of a launch that the cluster spoiled. It raises where these nodes are of no use."""
        if failure.node and met_hardware_fault(launch):
            # A preflight may well pass on a GPU whose memory fails only under load.
            raise NodeFault({failure.node: f"has a hardware fault: {failure.lines[0]}"})
        self._warn(f"launch {launch.number} does not count: {failure.message}")
        failures = (each.failure for each in self.launches if each.failure)
        lost = [each for each in failures if each.kind.fault is Fault.CLUSTER]
        if len(lost) >= _MOST_LOST_LAUNCHES:
            # What a log stated is worded to follow a subject: "was preempted".
            subject = "" if failure.kind == CauseKind.CLUSTER else "a launch "
            raise GateError(CauseKind.CLUSTER, subject + failure.message, failure.node)

    def abandon(self, candidate: int, cause: Cause) -> None:
        """Measure this candidate no further. What is still open becomes an error."""
        abandoned = {**self.allocation.abandoned, str(candidate): cause}
        self.record(replace(self.allocation, abandoned=abandoned))

    def record(self, allocation: Allocation) -> None:
        """Replace this allocation's record, in memory and on disk."""
        self.state.allocations[-1] = allocation
        save(self.folder.allocation_file(allocation.attempt), allocation)

    def _run_before_launch(self) -> None:
        """Run the cluster's command. The launch is UNSTARTED meanwhile, so no build is blamed."""
        plan = self.state.plan
        if plan.site.before_launch:
            self.announce("running `before_launch` on the nodes")
            failures = self.launcher.before_launch()
            self._warn(*weigh_failures(failures, self.state.allocations, plan.rules.waivers))

    def _run_and_judge(self, launch: Launch) -> Launch:
        plan, title = self.state.plan, launch_title(self.state.plan, launch)

        def on_progress(reading: Reading) -> None:
            if self.state.launches[-1].stopped:
                self._save_launch(launch)  # it has started, so it is no longer UNSTARTED
            if reading.steps:
                reached, last = reading.steps[-1].step, last_step(plan.launcher, reading)
                self._show(Progress(title, reached, last, self._progress.finished))

        self.announce(title)
        staged = self.staged.get(launch.build, {})
        seen = self.launcher.launch(self.folder, launch, staged, on_progress)
        earlier = self.launches[:-1]
        judged = judge_launch(
            plan, self.folder, self.allocation, seen.launch, seen.readings, earlier
        )
        judged = replace(judged, checksums=self.folder.checksums(judged))
        if seen.longest_pause > _STANDSTILL_SECONDS:
            return self._excuse_standstill(judged, seen.longest_pause)
        return judged

    def _excuse_standstill(self, launch: Launch, seconds: float) -> Launch:
        """Put a failure down to the cluster: collectives time out in a job that was suspended."""
        took = format_duration(seconds)
        message = f"the job stood still for {took} (suspended, or its storage stalled)"
        if launch.failure and launch.failure.kind.fault is Fault.BUILD:
            cause = Cause(CauseKind.CLUSTER, message)
            return replace(launch, stopped=cause, failure=cause)
        self._warn(f"in launch {launch.number}, {message}")
        return launch

    def _warn(self, *warnings: str) -> None:
        known = self.allocation.warnings
        if set(warnings) - set(known):
            self.record(replace(self.allocation, warnings=tuple(dict.fromkeys(known + warnings))))

    def _save_launch(self, launch: Launch) -> None:
        self.state.launches[-1] = launch
        save(self.folder.launch_file(launch), launch)
        if launch.ended:
            line = launch_line(self.state.plan, launch)
            log.info("%s", line)
            self._show(Progress("comparing", finished=(*self._progress.finished, line)))

    def announce(self, activity: str) -> None:
        log.info("%s", activity)
        self._show(Progress(activity, finished=self._progress.finished))

    def _show(self, progress: Progress) -> None:
        """Write progress.json, which the submit host shows to whoever follows the run."""
        if progress != self._progress:
            self._progress = progress
            save(self.folder.progress_file(self.allocation.attempt), progress)

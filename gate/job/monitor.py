"""Follows one launch: saves and reads its output, and ends it when there is no use in waiting."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.plan import Plan
from gate.core.records import Cause, Launch, Reading
from gate.core.rundir import RunFolder
from gate.job.command import tasks_and_mpi
from gate.job.nodes import Nodes
from gate.job.protocol import (
    EVIDENCE,
    HANG,
    ON_HANG,
    OUTPUT,
    STOP,
    Chunk,
    LaunchOrder,
    NodeStep,
    WorkingClock,
)
from gate.logs.dedup import DedupedLog
from gate.logs.formats import FORMATS
from gate.logs.reader import LogReader, merge_readings
from gate.verdict.launch_check import has_steps, last_step
from gate.verdict.variants import UNSTARTED

# One node may exit, even badly, a moment before another prints the last step.
_LAST_WORDS_SECONDS = 2.0
_JUDGE_EVERY = 0.1
_FILES_APPEAR_SECONDS = 90


@dataclass
class Watch:
    nodes: Nodes
    folder: RunFolder
    launch: Launch
    on_progress: Callable[[Reading], None]
    readers: dict[str, LogReader] = field(default_factory=dict)
    clock: WorkingClock = field(default_factory=WorkingClock)
    _logs: dict[Path, DedupedLog] = field(default_factory=dict)
    _files: ExitStack = field(default_factory=ExitStack)

    def run(self, order: LaunchOrder) -> Launch:
        """The launch with what was seen of it: when and how it ended."""
        plan = self.nodes.plan
        if plan.launcher.log_format in FORMATS:
            self.readers = {node: LogReader(plan.launcher.log_format) for node in self.nodes.names}
        step = NodeStep(
            replace(self.nodes.order, launch=order), self.nodes.names, *tasks_and_mpi(plan)
        )
        with self._files, closing(step):
            stopped = self._follow(step)
            exits = self._exits(step)
            self._wind_down(step, hung=stopped is not None and stopped.kind == CauseKind.HANG)
        for reader in self.readers.values():
            reader.close()
        _wait_for([Path(p) for reply in step.replies["done"].values() for p in reply.outputs])
        lost = _lost(step, mpi=plan.launcher.task_per_gpu)
        return replace(self.launch, ended=time.time(), exits=exits, stopped=lost or stopped)

    def _follow(self, step: NodeStep) -> Cause | None:
        plan = self.nodes.plan
        watchdog = Watchdog(plan)
        started_at = judged_at = 0.0
        doomed_at = None
        while step.running and step.lacking("exited"):
            self._save(step.poll())
            now = self.clock.now()
            if now - judged_at < _JUDGE_EVERY:
                continue
            judged_at = now
            self.nodes.require_time()
            if step.lacking("hello"):
                started_at = now
                if now > plan.deadlines.controller:
                    return UNSTARTED
                continue
            reading = merge_readings(reader.reading() for reader in self.readers.values())
            self.on_progress(reading)
            if doomed_at is None and self._doomed(step, reading):
                doomed_at = now
            if reading.spoiled or (doomed_at and now - doomed_at > _LAST_WORDS_SECONDS):
                return None
            waiting = step.lacking("exited")
            printing = (self.readers[node].reading().points for node in waiting)
            hang = watchdog.hang(reading, now - started_at, reading.complete and not any(printing))
            if hang and not doomed_at:
                return replace(hang, node=waiting[0] if len(waiting) == 1 else None)
        return None

    def _doomed(self, step: NodeStep, reading: Reading) -> bool:
        """A node's command has died. MAD's scripts exit 0 even then, so its log counts too."""
        if step.replies["done"].keys() - step.replies["exited"].keys():
            return True
        if not self.readers:
            return False  # a suite exits 1 whenever a test fails
        last = last_step(self.nodes.plan.launcher, reading) if reading.steps else None
        finished = last is not None and reading.steps[-1].step >= last
        return any(
            reply.status or (not finished and self.readers[step.tasks[rank]].reading().failure)
            for rank, reply in step.replies["exited"].items()
        )

    def _exits(self, step: NodeStep) -> dict[str, int]:
        exits: dict[str, int] = {}
        for rank, reply in step.replies["exited"].items():
            exits[step.tasks[rank]] = exits.get(step.tasks[rank]) or reply.status
        return exits

    def _wind_down(self, step: NodeStep, hung: bool) -> None:
        site, deadlines = self.nodes.plan.site, self.nodes.plan.deadlines
        step.tell(HANG if hung else STOP)
        patience = deadlines.teardown + (site.on_hang_seconds if hung and site.on_hang else 0)
        clock = WorkingClock()
        while step.running and step.replies["hello"] and clock.now() < patience:
            self._save(step.poll())

    def _save(self, chunks: list[Chunk]) -> None:
        for node, channel, data in chunks:
            if channel == OUTPUT and self.readers:
                self.readers[node].feed(data)
            path = {
                OUTPUT: self.folder.log(self.launch, node),
                EVIDENCE: self.folder.evidence(self.launch, node),
                ON_HANG: self.folder.launch(self.launch) / f"{node}.on-hang.log",
            }[channel]
            if path not in self._logs:
                log = DedupedLog(path, self.nodes.plan.launcher.log_cap)
                self._logs[path] = self._files.enter_context(closing(log))
            self._logs[path].write(data)


def _lost(step: NodeStep, mpi: bool) -> Cause | None:
    """A task that failed for reasons other than its command's."""
    if step.lacking("hello"):
        return UNSTARTED
    silent = step.lacking("done")
    node = silent[0] if len(silent) == 1 else None
    if silent and mpi:
        # Slurm's PMIx plugin kills the whole step when a rank dies. Preflight clears the nodes.
        return Cause(CauseKind.CRASH, "lost an MPI rank, and Slurm ended the step", node)
    for rank, reply in step.replies["done"].items():
        if reply.faults:
            return Cause(CauseKind.CLUSTER, reply.faults[0].message, step.tasks[rank])
    if not silent:
        return None
    return Cause(CauseKind.CLUSTER, f"Slurm lost the step: {step.complaint or 'no answer'}", node)


def _wait_for(paths: list[Path]) -> None:
    """NFS can show another node's files late."""
    deadline = time.monotonic() + _FILES_APPEAR_SECONDS
    while not all(path.exists() for path in paths) and time.monotonic() < deadline:
        time.sleep(0.5)


# Decides when a launch is hung. It goes by steps, not by output: a hung job can be chatty.

_STALL_STEPS = 10
_WARM_STEPS = 3  # with fewer, the median is that of compiling


class Watchdog:
    """Times are seconds since the launch started on all nodes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._records = 0
        self._progress_at = 0.0
        self._gaps: list[float] = []

    def hang(self, reading: Reading, now: float, all_printed: bool = False) -> Cause | None:
        """`all_printed`: the figures are complete, and the nodes that gave them have exited."""
        records = len(reading.steps) + len(reading.points)
        if records > self._records:
            self._gaps += [now - self._progress_at] if self._records else []
            self._records, self._progress_at = records, now
        if has_steps(self._plan.launcher.log_format):
            limit, doing = self._step_limit(reading)
        else:
            limit, doing = (
                self._teardown_limit() if all_printed else self._point_limit(reading, now)
            )
        if now - self._progress_at <= limit:
            return None
        return Cause(CauseKind.HANG, f"hung {doing}")

    def _step_limit(self, reading: Reading) -> tuple[float, str]:
        deadlines = self._plan.deadlines
        if not reading.steps:
            return (
                deadlines.startup,
                f"at start-up: no step in {format_duration(deadlines.startup)}",
            )
        # A log need not print every step, so the time between its records counts too.
        printed = [step.seconds for step in reading.steps if step.seconds]
        usual = max(median(printed or [0]), median(self._gaps or [0]))
        allowed = _STALL_STEPS * usual
        if len(reading.steps) < _WARM_STEPS:
            allowed = min(allowed, deadlines.startup)
        limit = deadlines.stall or max(allowed, deadlines.stall_floor)
        reached = reading.steps[-1].step
        last = max(last_step(self._plan.launcher, reading) or 0, reading.final_step or 0)
        if last and reached >= last:
            return self._teardown_limit()
        return limit, f"after step {reached}: no further step in {format_duration(limit)}"

    def _teardown_limit(self) -> tuple[float, str]:
        teardown = self._plan.deadlines.teardown
        return teardown, f"at teardown, for {format_duration(teardown)}"

    def _point_limit(self, reading: Reading, now: float) -> tuple[float, str]:
        deadlines = self._plan.deadlines
        if deadlines.launch and now > deadlines.launch:
            return -1, f"and had not ended after {format_duration(deadlines.launch)}"
        if reading.points and deadlines.stall:
            return deadlines.stall, f"with no further figure in {format_duration(deadlines.stall)}"
        return math.inf, ""

"""Follows one launch: saves and reads its output, and ends it when there is no use in waiting."""

from __future__ import annotations

import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable

from gate.allocation import wire
from gate.allocation.clock import WorkingClock
from gate.allocation.commands import tasks_and_mpi
from gate.allocation.nodes import Nodes
from gate.allocation.srun import Chunk, NodeStep
from gate.allocation.watchdog import Watchdog
from gate.allocation.wire import LaunchOrder
from gate.judging.assessment import last_step
from gate.judging.blame import UNSTARTED
from gate.logs.folding import FoldedLog
from gate.logs.formats import FORMATS
from gate.logs.reader import LogReader, merge
from gate.model.folder import RunFolder
from gate.model.launch import Cause, Launch
from gate.model.reading import Reading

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
    _logs: dict[Path, FoldedLog] = field(default_factory=dict)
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
            self._wind_down(step, hung=stopped is not None and stopped.kind == "hang")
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
            reading = merge(reader.reading() for reader in self.readers.values())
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
        step.tell(wire.HANG if hung else wire.STOP)
        patience = deadlines.teardown + (site.on_hang_seconds if hung and site.on_hang else 0)
        clock = WorkingClock()
        while step.running and step.replies["hello"] and clock.now() < patience:
            self._save(step.poll())

    def _save(self, chunks: list[Chunk]) -> None:
        for node, channel, data in chunks:
            if channel == wire.OUTPUT and self.readers:
                self.readers[node].feed(data)
            path = {
                wire.OUTPUT: self.folder.log(self.launch, node),
                wire.EVIDENCE: self.folder.evidence(self.launch, node),
                wire.ON_HANG: self.folder.launch(self.launch) / f"{node}.on-hang.log",
            }[channel]
            if path not in self._logs:
                log = FoldedLog(path, self.nodes.plan.launcher.log_cap)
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
        return Cause("crash", "lost an MPI rank, and Slurm ended the step", node)
    for rank, reply in step.replies["done"].items():
        if reply.faults:
            return Cause("cluster", reply.faults[0].message, step.tasks[rank])
    if not silent:
        return None
    return Cause("cluster", f"Slurm lost the step: {step.complaint or 'no answer'}", node)


def _wait_for(paths: list[Path]) -> None:
    """NFS can show another node's files late."""
    deadline = time.monotonic() + _FILES_APPEAR_SECONDS
    while not all(path.exists() for path in paths) and time.monotonic() < deadline:
        time.sleep(0.5)

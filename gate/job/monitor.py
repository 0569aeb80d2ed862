"""Runs one launch through srun: saves and reads its output, and ends it when waiting is no use.

The launch is one Slurm job step, with an agent (`job/agent.py`) in each task. Each agent replies
`hello` when it is up, `exited` when its command has ended, and `done` when it has cleared up.
Between these it streams the command's output, and then the evidence that it collected.
"""

from __future__ import annotations

import math
import random
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from gate.containers.library_swap import StagedBuild
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.files import remove_folder, write_bytes
from gate.core.plan import Plan
from gate.core.processes import wait_until
from gate.core.records import Cause, Launch, Reading
from gate.core.rundir import RunFolder
from gate.core.tracing import redact, secret_values
from gate.job.command import launch_order, tasks_and_mpi
from gate.job.loop import Observed
from gate.job.nodes import Nodes
from gate.job.protocol import HANG, OUTPUT, STOP, Chunk, JobStep, LaunchOrder, WorkingClock
from gate.logs.dedup import DedupedLog
from gate.logs.formats import FORMATS
from gate.logs.reader import LogReader, merge_readings
from gate.verdict.launch_check import has_steps, last_step
from gate.verdict.variants import UNSTARTED

# One node may exit, even badly, a moment before another prints the last step.
_GRACE_SECONDS = 2.0
_CHECK_EVERY_SECONDS = 0.1
_LATE_FILES_SECONDS = 90  # NFS can show another node's files late
_STALL_STEPS = 10  # a launch is hung after this many usual step times with no step
_WARM_STEPS = 3  # with fewer, the median is that of compiling


class SrunLauncher(Nodes):
    """The loop's `Launcher` in a real job. `Nodes` gives it `preflight` and `stage`."""

    def launch(
        self,
        folder: RunFolder,
        launch: Launch,
        staged: dict[str, StagedBuild],
        on_progress: Callable[[Reading], None],
    ) -> Observed:
        """Run one launch on all nodes to its end, and save its logs in the run's folder."""
        addresses = list(self.addresses.values())
        order = launch_order(self.plan, folder, launch, addresses, _free_port(), staged)
        try:
            if order.shared:
                Path(order.shared).mkdir(parents=True)
                # On root-squashed NFS, a container's root is nobody.
                Path(order.shared).chmod(0o777)
            return _Monitor(self, folder, launch).run(order, on_progress)
        finally:
            if order.shared:
                remove_folder(Path(order.shared))
            if not staged:
                # With no container, GATE_OUTPUT is this folder itself: no agent copied it.
                _redact_files(Path(order.output), self.plan)


class _Monitor:
    """Follows one launch."""

    def __init__(self, nodes: Nodes, folder: RunFolder, launch: Launch) -> None:
        self._nodes, self._plan, self._folder, self._launch = nodes, nodes.plan, folder, launch
        log_format = nodes.plan.launcher.log_format
        # A test suite has no readers: its results are XML files.
        readable = nodes.names if log_format in FORMATS else ()
        self._readers = {node: LogReader(log_format) for node in readable}
        self._clock = WorkingClock()
        self._logs: dict[Path, DedupedLog] = {}
        self._open_files = ExitStack()

    def run(self, order: LaunchOrder, on_progress: Callable[[Reading], None]) -> Observed:
        """Start the job step, follow it, stop it, and return what was seen."""
        nodes = self._nodes
        job_step = JobStep(
            replace(nodes.order, launch=order), nodes.names, *tasks_and_mpi(self._plan)
        )
        with self._open_files, closing(job_step):
            stopped = self._follow(job_step, on_progress)
            exits = _exit_statuses(job_step)
            self._stop(job_step, hung=stopped is not None and stopped.kind == CauseKind.HANG)
        for reader in self._readers.values():
            reader.close()
        outputs = [
            Path(file) for done in job_step.replies["done"].values() for file in done.outputs
        ]
        wait_until(lambda: all(map(Path.exists, outputs)), _LATE_FILES_SECONDS, pause=0.5)
        lost = _lost_task(job_step, mpi=self._plan.launcher.task_per_gpu)
        launch = replace(self._launch, ended=time.time(), exits=exits, stopped=lost or stopped)
        readings = {node: reader.reading() for node, reader in self._readers.items()}
        return Observed(launch, readings, self._clock.longest_gap)

    def _follow(self, job_step: JobStep, on_progress: Callable[[Reading], None]) -> Cause | None:
        """Read the output until every command has exited, one has died, or the launch hangs.

        It returns the cause where the launch hung or never started. The logs tell the rest.
        """
        watchdog = Watchdog(self._plan)
        started_at = checked_at = 0.0
        died_at = None
        while job_step.running and job_step.lacking("exited"):
            self._save(job_step.poll())
            now = self._clock.now()
            if now - checked_at < _CHECK_EVERY_SECONDS:
                continue
            checked_at = now
            self._nodes.require_time()
            if job_step.lacking("hello"):
                started_at = now
                if now > self._plan.deadlines.controller:
                    return UNSTARTED
                continue
            reading = merge_readings(reader.reading() for reader in self._readers.values())
            on_progress(reading)
            if died_at is None and self._has_dead_task(job_step, reading):
                died_at = now
            wrong_result = reading.spoiled  # such as a loss that is not finite
            if wrong_result or (died_at and now - died_at > _GRACE_SECONDS):
                return None
            waiting = job_step.lacking("exited")
            printing = (self._readers[node].reading().points for node in waiting)
            all_printed = reading.complete and not any(printing)
            hang = watchdog.find_hang(reading, now - started_at, all_printed)
            if hang and not died_at:
                return replace(hang, node=waiting[0] if len(waiting) == 1 else None)
        return None

    def _has_dead_task(self, job_step: JobStep, reading: Reading) -> bool:
        """Tell whether a node's command has died, by its log too: some scripts always exit 0."""
        exited = job_step.replies["exited"]
        if job_step.replies["done"].keys() - exited.keys():
            return True
        if not self._readers:
            return False  # a suite exits 1 whenever a test fails
        last = last_step(self._plan.launcher, reading) if reading.steps else None
        finished = last is not None and reading.steps[-1].step >= last
        return any(
            reply.status or (not finished and self._readers[job_step.tasks[rank]].reading().failure)
            for rank, reply in exited.items()
        )

    def _stop(self, job_step: JobStep, hung: bool) -> None:
        """Tell the agents to end their commands, and save their last output and evidence."""
        site = self._plan.site
        job_step.send(HANG if hung else STOP)
        timeout = self._plan.deadlines.teardown
        if hung and site.on_hang:
            timeout += site.on_hang_seconds
        clock = WorkingClock()
        while job_step.running and job_step.replies["hello"] and clock.now() < timeout:
            self._save(job_step.poll())

    def _save(self, chunks: list[Chunk]) -> None:
        """Append each chunk to its node's log or evidence, and read the output for steps."""
        for node, channel, data in chunks:
            if channel != OUTPUT:
                path = self._folder.evidence(self._launch, node, collector=channel)
            else:
                path = self._folder.log(self._launch, node)
                if self._readers:
                    self._readers[node].feed(data)
            if path not in self._logs:
                saved = DedupedLog(path, self._plan.launcher.log_cap)
                self._logs[path] = self._open_files.enter_context(closing(saved))
            self._logs[path].write(data)


class Watchdog:
    """Decides when a launch is hung. It goes by steps, not by output: a hung job can be chatty.

    A log has either steps (training) or points (a bandwidth, a serving figure). Times are seconds
    since the launch started on all nodes.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._records = 0
        self._progress_at = 0.0
        self._gaps: list[float] = []

    def find_hang(self, reading: Reading, now: float, all_printed: bool = False) -> Cause | None:
        """Note any progress in the log, and return a cause if there has been none for too long.

        With `all_printed`, the figures are complete, and the nodes that gave them have exited.
        """
        records = len(reading.steps) + len(reading.points)
        if records > self._records:
            if self._records:
                self._gaps.append(now - self._progress_at)
            self._records, self._progress_at = records, now
        if has_steps(self._plan.launcher.log_format):
            limit, where = self._step_limit(reading)
        elif all_printed:
            limit, where = self._teardown_limit()
        else:
            limit, where = self._point_limit(reading, now)
        return Cause(CauseKind.HANG, f"hung {where}") if now - self._progress_at > limit else None

    # Each of these returns the seconds allowed with no progress, and the words for passing them.

    def _step_limit(self, reading: Reading) -> tuple[float, str]:
        deadlines = self._plan.deadlines
        if not reading.steps:
            startup = deadlines.startup
            return startup, f"at start-up: no step in {format_duration(startup)}"
        reached = reading.steps[-1].step
        last = max(last_step(self._plan.launcher, reading) or 0, reading.final_step or 0)
        if last and reached >= last:
            return self._teardown_limit()
        # A log need not print every step, so the time between its records counts too.
        printed = [step.seconds for step in reading.steps if step.seconds]
        allowed = _STALL_STEPS * max(median(printed or [0]), median(self._gaps or [0]))
        if len(reading.steps) < _WARM_STEPS:
            allowed = min(allowed, deadlines.startup)
        limit = deadlines.stall or max(allowed, deadlines.stall_floor)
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


def _exit_statuses(job_step: JobStep) -> dict[str, int]:
    """Return each node's first bad exit status, or 0, in the order in which they ended."""
    exits: dict[str, int] = {}
    for rank, reply in job_step.replies["exited"].items():
        node = job_step.tasks[rank]
        exits[node] = exits.get(node) or reply.status
    return exits


def _lost_task(job_step: JobStep, mpi: bool) -> Cause | None:
    """Return the cause where a task failed for reasons other than its command's."""
    if job_step.lacking("hello"):
        return UNSTARTED
    silent = job_step.lacking("done")
    node = silent[0] if len(silent) == 1 else None
    if silent and mpi:
        # Slurm's PMIx plugin kills the whole job step when a rank dies. The preflight that follows
        # rules out a node's fault.
        return Cause(CauseKind.CRASH, "lost an MPI rank, and Slurm ended the step", node)
    for rank, reply in job_step.replies["done"].items():
        if reply.error:
            return Cause(CauseKind.CLUSTER, reply.error.message, job_step.tasks[rank])
    if silent:
        said = job_step.last_errors or "no answer"
        return Cause(CauseKind.CLUSTER, f"Slurm lost the step: {said}", node)
    return None


def _free_port() -> str:
    """Pick a new port for the rendezvous, below those that the kernel hands out itself."""
    while True:
        port = random.randrange(24000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return str(port)


def _redact_files(folder: Path, plan: Plan) -> None:
    """Blank the secrets in each file that the command wrote, up to the size of a log."""
    secrets = secret_values(plan.site.secrets)
    for file in list(folder.rglob("*")) if secrets else []:
        if (
            file.is_file()
            and not file.is_symlink()
            and file.stat().st_size <= plan.launcher.log_cap
        ):
            content = file.read_bytes()
            if (clean := redact(content, secrets)) != content:
                write_bytes(file, clean)

"""Runs one launch through srun: saves its logs, and ends it when waiting is no use.

The launch is one Slurm job step, with an agent (`job/agent.py`) in each task. Each agent replies
`hello` when it is up, `exited` when its command has ended, and `done` when it has cleared up.
Each node reads its own output (`job/scribe.py`), and sends reports of its steps and pieces of its
finished log. The loop shares a node with a trainer, so it looks at none of the lines itself.
"""

from __future__ import annotations

import json
import random
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gate.containers.library_swap import StagedBuild
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.files import remove_folder
from gate.core.processes import wait_until
from gate.core.records import Cause, Launch, Reading
from gate.core.rundir import RunFolder, decode
from gate.core.secrets import find_secrets, redact_files
from gate.core.team import share
from gate.core.tracing import print_trace
from gate.diagnosis import COLLECTORS
from gate.job.archive import Archive
from gate.job.before_launch import run_on_all_nodes
from gate.job.command import launch_order, plan_for_launch, scratch_root, tasks_and_mpi
from gate.job.departures import Departures, Roles, is_finished
from gate.job.live import LiveReading
from gate.job.loop import Observed
from gate.job.nodes import Nodes
from gate.job.protocol import (
    HANG,
    OUTPUT,
    REPORT,
    STOP,
    WHO_WAITS,
    JobStep,
    LaunchOrder,
    Piece,
    Report,
    WorkingClock,
)
from gate.job.watchdog import Watchdog
from gate.logs.formats import FORMATS
from gate.logs.reader import read_logs
from gate.verdict.launch_check import last_step
from gate.verdict.variants import UNSTARTED

# One node may exit, even badly, a moment before another prints the last step.
_GRACE_SECONDS = 2.0
_CHECK_EVERY_SECONDS = 0.1
_ASK_EVERY_SECONDS = 5
_LATE_FILES_SECONDS = 90  # NFS can show another node's files late
# With so much unwritten, the nodes are told to keep their logs, and srun is no longer read.
_HOLD_BYTES, _DEAF_BYTES = 4 << 20, 48 << 20
_LONGEST_LAG = 900  # seconds; a scribe that is further behind is stuck
_SILENT_SECONDS = 10  # scribes report every second


@dataclass
class SrunLauncher(Nodes):
    """The loop's `Launcher` in a real job. `Nodes` gives it `preflight` and `stage`."""

    roles: dict[str, Roles] = field(default_factory=lambda: defaultdict(Roles))  # by recipe

    def before_launch(self) -> dict[str, str]:
        """Run the cluster's command on every node, and return how it failed where it did."""
        return run_on_all_nodes(self)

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
                site = self.plan.site
                redact_files(Path(order.output), find_secrets(site.secrets, site.secret_files))
            share(folder.launch(launch))  # outputs come with their own modes


class _Monitor:
    """Follows one launch."""

    def __init__(self, nodes: SrunLauncher, folder: RunFolder, launch: Launch) -> None:
        plan = plan_for_launch(nodes.plan, launch)
        self._nodes, self._plan, self._folder, self._launch = nodes, plan, folder, launch
        # A test suite has no reading: its results are XML files.
        self._is_read = plan.launcher.log_format in FORMATS
        self._live = LiveReading()
        self._watchdog = Watchdog(plan)
        self._departures = Departures(plan, launch, nodes.roles[launch.recipe])
        self._archive = Archive(scratch_root(plan.site))
        self._clock = WorkingClock()
        self._started_at = 0.0  # on all nodes
        self._read_to = 0.0  # the seconds of the launch whose output every node has read
        self._heard_at = 0.0  # any node's report
        self._ask_at = 0.0  # who waits for a node that has left
        self._busy_at = 0.0  # when output was last on its way

    def run(self, order: LaunchOrder, on_progress: Callable[[Reading], None]) -> Observed:
        """Start the job step, follow it, stop it, and return what was seen."""
        nodes, archive = self._nodes, self._archive
        job_step = JobStep(
            replace(nodes.order, launch=order), nodes.names, *tasks_and_mpi(self._plan)
        )
        job_step.print_line = lambda line: archive.do(partial(print_trace, line))
        with closing(archive), closing(job_step):
            stopped = self._follow(job_step, on_progress)
            exits = _exit_statuses(job_step)
            self._stop(job_step, hung=stopped is not None and stopped.kind == CauseKind.HANG)
        outputs = [
            Path(file) for done in job_step.replies["done"].values() for file in done.outputs
        ]
        wait_until(lambda: all(map(Path.exists, outputs)), _LATE_FILES_SECONDS, pause=0.5)
        lost = _lost_task(job_step, mpi=self._plan.launcher.task_per_gpu)
        stopped = lost or stopped or self._lost_output()
        if self._is_read and not stopped and is_finished(self._plan, self._live.reading()):
            self._departures.learn(nodes.names, self._live.printing())
        launch = replace(self._launch, ended=time.time(), exits=exits, stopped=stopped)
        launch = replace(launch, spared=self._departures.spared)
        readings = {node: self._whole_reading(node) for node in nodes.names if self._is_read}
        return Observed(launch, readings, max(self._clock.longest_gap, archive.longest_stall))

    def _follow(self, job_step: JobStep, on_progress: Callable[[Reading], None]) -> Cause | None:
        """Listen until every command has exited, one has died, or no more figures will come.

        It returns the cause where the launch hung, was deserted or never started. The logs tell
        the rest.
        """
        checked_at, died_at = 0.0, None
        shown: Reading | None = None
        showing: Future[None] | None = None
        while job_step.running and job_step.lacking("exited"):
            self._receive(job_step)
            now = self._clock.now()
            if now - checked_at < _CHECK_EVERY_SECONDS:
                continue
            checked_at = now
            self._nodes.require_time()
            if job_step.lacking("hello"):
                self._started_at = now
                if now > self._plan.deadlines.controller:
                    return UNSTARTED
                continue
            reading = self._live.reading()
            if reading is not shown and (showing is None or showing.done()):
                shown, showing = reading, self._archive.do(partial(on_progress, reading))
            if died_at is None and self._has_dead_task(job_step, reading):
                died_at = now
            wrong_result = reading.spoiled  # such as a loss that is not finite
            if wrong_result or (died_at and now - died_at > _GRACE_SECONDS):
                return None
            if not died_at and (cause := self._find_standstill(job_step, reading, now)):
                return cause
        return None

    def _receive(self, job_step: JobStep) -> None:
        """Note the nodes' reports, and have the pieces of their logs saved."""
        backlog = self._archive.backlog()
        job_step.hold(backlog > _HOLD_BYTES)
        messages = job_step.poll(read=backlog < _DEAF_BYTES)
        now, records = self._clock.now(), self._live.records if messages else 0
        if backlog > _HOLD_BYTES:
            self._busy_at = now
        for node, channel, data in messages:
            if channel == REPORT:
                self._take_report(node, decode(Report, json.loads(data)), now)
            else:
                self._archive.add(self._log_file(node, channel), Piece.unpack(data))
                self._busy_at = now
        if messages and self._live.records > records:
            self._departures.note_progress(now - self._started_at - self._live.lag)

    def _take_report(self, node: str, report: Report, now: float) -> None:
        self._live.add(node, report)
        self._heard_at = now
        if 0 < report.lag < _LONGEST_LAG:
            self._busy_at = now
        if report.final:
            self._departures.note_last_lines(node, report.last_lines)

    def _log_file(self, node: str, channel: str) -> Path:
        if channel == OUTPUT:
            return self._folder.log(self._launch, node)
        return self._folder.evidence(self._launch, node, collector=channel)

    def _has_dead_task(self, job_step: JobStep, reading: Reading) -> bool:
        """Tell whether a node's command has died, by its log too: some scripts always exit 0."""
        exited = job_step.replies["exited"]
        if job_step.replies["gave_up"] or job_step.replies["done"].keys() - exited.keys():
            return True
        if not self._is_read:
            return False  # a suite exits 1 whenever a test fails
        last = last_step(self._plan.launcher, reading) if reading.steps else None
        finished = last is not None and reading.steps[-1].step >= last
        return any(
            reply.status or (not finished and self._ends_on_failure(job_step.tasks[rank]))
            for rank, reply in exited.items()
        )

    def _ends_on_failure(self, node: str) -> bool:
        report = self._live.reports.get(node)
        if report is None or not report.reading.failure:
            return False
        # A log that ranks share is not final while any of them runs.
        return report.final or (self._plan.launcher.task_per_gpu and not report.lag)

    def _find_standstill(self, job_step: JobStep, reading: Reading, now: float) -> Cause | None:
        """Return a cause if the launch hangs, or waits for a node that has left."""
        live, waiting = self._live, job_step.lacking("exited")
        # A step may be in the output that a node has yet to read.
        elapsed = now - self._started_at
        self._read_to = max(self._read_to, elapsed - min(live.lag, _LONGEST_LAG))
        if self._is_read:
            self._note_departures(job_step, reading, elapsed)
        all_printed = reading.complete and live.printing().isdisjoint(waiting)
        hang = self._watchdog.find_hang(reading, self._read_to, all_printed, live.records)
        cause = hang or self._departures.find_desertion(reading, self._read_to)
        if cause and now - max(self._heard_at, self._started_at) > _SILENT_SECONDS:
            return _silence(now - max(self._heard_at, self._started_at), waiting)
        return self._departures.explain_hang(hang, reading, waiting) if hang else cause

    def _note_departures(self, job_step: JobStep, reading: Reading, elapsed: float) -> None:
        """Note the nodes that have left, and ask the others now and then whether they need them."""
        waiting = job_step.lacking("exited")
        for node in _exit_statuses(job_step):
            if node not in waiting:
                self._departures.note_exit(node, elapsed)
        if job_step.replies["waits"]:
            self._departures.note_rendezvous()
        elif elapsed >= self._ask_at and self._departures.is_in_doubt(reading):
            self._ask_at = elapsed + _ASK_EVERY_SECONDS
            job_step.send(WHO_WAITS)

    def _stop(self, job_step: JobStep, hung: bool) -> None:
        """Tell the agents to end their commands, and save their last output and evidence."""
        site = self._plan.site
        job_step.send(HANG if hung else STOP)
        timeout = self._plan.deadlines.teardown
        if hung:
            timeout += sum(collector.hang_seconds(site) for collector in COLLECTORS)
        stopped_at = self._clock.now()
        while job_step.running and job_step.replies["hello"]:
            # Output that is still on its way is waited for, as long as the job has time.
            if self._launch.traced:  # its nodes are reducing traces, and it has a deadline
                self._nodes.require_time()
            elif self._clock.now() - stopped_at > timeout:
                if self._clock.now() - self._busy_at > timeout:
                    return
                self._nodes.require_time()
            self._receive(job_step)

    def _lost_output(self) -> Cause | None:
        """Return a cause that blames no build if steps may have been dropped."""
        for node, report in self._live.reports.items():
            if report.lost:
                message = f"printed faster than it could be read, and {report.lost} bytes were lost"
                return Cause(CauseKind.CLUSTER, message, node)
        return None

    def _whole_reading(self, node: str) -> Reading:
        """Return the node's own reading or, if it died before giving it, that of its saved log."""
        report, log = self._live.reports.get(node), self._folder.log(self._launch, node)
        if report and report.final:
            return report.reading
        launcher = self._plan.launcher
        return (
            read_logs([log], launcher.log_format, launcher.metrics) if log.exists() else Reading()
        )


def _silence(seconds: float, waiting: Sequence[str]) -> Cause:
    """Return the cause where it is the reports that have stopped, and perhaps not the steps."""
    message = f"no node was heard for {format_duration(seconds)}: srun or the network stalled"
    return Cause(CauseKind.CLUSTER, message, waiting[0] if len(waiting) == 1 else None)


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
        return Cause(CauseKind.CRASH, "lost an MPI rank, and Slurm ended the job step", node)
    for rank, reply in job_step.replies["done"].items():
        if reply.error:
            return Cause(CauseKind.CLUSTER, reply.error.message, job_step.tasks[rank])
    if silent:
        said = job_step.last_errors or "no answer"
        return Cause(CauseKind.CLUSTER, f"Slurm lost the job step: {said}", node)
    return None


def _free_port() -> str:
    """Pick a new port for the rendezvous, below those that the kernel hands out itself."""
    while True:
        port = random.randrange(24000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return str(port)

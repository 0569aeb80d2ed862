"""The whole gate in the test's own process, with no daemon.

`call_gate` runs a command line. On the local cluster, `sbatch` becomes a call of the real loop, and
`InProcessLauncher` starts each node's command itself. Planning, the order of launches, blame,
bisect and the records are the product's; srun, the agents and the watchdog are left out.
"""

import gc
import io
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import pytest

from gate.cli import main
from gate.core.errors import GateError
from gate.core.records import Allocation
from gate.core.rundir import RunFolder
from gate.core.tracing import log
from gate.job.before_launch import run_on_this_node
from gate.job.command import RUN_DIRECTORY, launch_order, task_env
from gate.job.loop import Attempt, Observed, measure
from gate.job.mad_results import collecting_results
from gate.job.main import close_attempt
from gate.logs.formats import FORMATS
from gate.logs.reader import read_logs
from gate.run import new_run, supervisor
from gate.run.new_run import write_loop
from gate.slurm.client import connect
from gate.slurm.types import Job
from gate.verdict.variants import load_run_state

NODES = ("n1", "n2", "n3", "n4")


@dataclass
class InProcessLauncher:
    plan: object
    nodes: tuple
    env: dict
    stop_by: float = math.inf

    def preflight(self):
        return []

    def stage(self, build, tools):
        raise AssertionError("a test with images needs the mark `slurm`")

    def before_launch(self):
        failures = {}
        for node in self.nodes:
            command = ["env", f"SLURMD_NODENAME={node}", *self.plan.site.before_launch]
            failures[node] = run_on_this_node(command)
        return {node: failure for node, failure in failures.items() if failure}

    def launch(self, folder, launch, staged, on_progress):
        order = launch_order(self.plan, folder, launch, ["127.0.0.1"] * len(self.nodes), "0", {})
        logs = {node: folder.log(launch, node) for node in self.nodes}
        with tempfile.TemporaryDirectory() as scratch:
            works = {node: Path(scratch, node) for node in self.nodes}
            with ExitStack() as stack:
                tasks = {}
                for rank, (node, work) in enumerate(works.items()):
                    shutil.copytree(order.files, work / RUN_DIRECTORY, symlinks=True)
                    stack.enter_context(collecting_results(order.launcher, work))
                    tasks[node] = self._start(order, rank, work / RUN_DIRECTORY, logs[node])
                exits = self._wait(tasks)
            for node, work in works.items():
                if (work / "output").exists():
                    shutil.copytree(work / "output", Path(order.output, node), dirs_exist_ok=True)
        log_format, metrics = self.plan.launcher.log_format, self.plan.launcher.metrics
        readable = logs if log_format in FORMATS else {}
        readings = {node: read_logs([file], log_format, metrics) for node, file in readable.items()}
        return Observed(replace(launch, ended=time.time(), exits=exits), readings)

    def _start(self, order, rank, work, log_file):
        env = self.env | task_env(order, rank, order.output, str(work))
        with log_file.open("wb") as output:
            return subprocess.Popen(
                order.command,
                cwd=work,
                env=env | {"SLURMD_NODENAME": self.nodes[rank]},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _wait(self, tasks):
        """Until all have exited or, as in a job, a moment after a trainer has exited badly."""
        exits, deadline = {}, time.monotonic() + 60
        while len(exits) < len(tasks) and time.monotonic() < deadline:
            exits |= {n: task.returncode for n, task in tasks.items() if task.poll() is not None}
            if any(exits.values()) and self.plan.launcher.log_format in FORMATS:
                deadline = min(deadline, time.monotonic() + 0.3)
            time.sleep(0.002)
        for node in tasks.keys() - exits.keys():
            with suppress(ProcessLookupError):
                os.killpg(tasks[node].pid, signal.SIGKILL)
            tasks[node].wait()
        return exits


@dataclass
class InProcessSlurm:
    """Each job runs to its end inside `submit`."""

    notices: tuple = ()
    jobs: dict = field(default_factory=dict)

    def fit(self, request, faulty):
        return request

    def submit(self, script, name, env):
        folder = RunFolder(script.parents[1])
        state, job_id = load_run_state(folder), str(len(self.jobs) + 1)
        nodes = NODES[: state.plan.job.nodes]
        state.allocations.append(
            Allocation(folder.submissions()[-1].attempt, job_id, nodes, time.time())
        )
        attempt = Attempt(folder, state, InProcessLauncher(state.plan, nodes, dict(env)))
        try:
            measure(attempt)
        except GateError as error:
            close_attempt(attempt, error)
        else:
            close_attempt(attempt, None)
        self.jobs[name] = Job(job_id, name, "COMPLETED", nodes=nodes)
        return job_id

    def job(self, name, job_id):
        return self.jobs.get(name)

    def cancel(self, name, job_id):
        """Every job has ended already."""


def call_gate(arguments, cwd, env):
    """Run `gate` with these arguments, and return its status, output and error output."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2)]
    slurm = InProcessSlurm()

    def connect_in_process(access, home):
        return nullcontext(slurm) if access.local else connect(access, home)

    with pytest.MonkeyPatch.context() as patch, _process_state_restored():
        patch.chdir(cwd)
        for name in os.environ.keys() - env.keys():
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, str(value))
        patch.setattr(sys, "argv", ["gate", *map(str, arguments)])
        patch.setattr(sys, "stdout", streams[0])
        patch.setattr(sys, "stderr", streams[1])
        patch.setattr(supervisor, "connect", connect_in_process)
        patch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
        patch.setattr(new_run, "write_loop", lambda file: file.write_bytes(packed_loop()))
        with pytest.raises(SystemExit) as ending:
            main()
    for stream in streams:
        stream.flush()
    return ending.value.code, *(stream.buffer.getvalue().decode() for stream in streams)


@cache
def packed_loop():
    """Pack the nodes' code once: that takes longer than a whole scripted run."""
    with tempfile.TemporaryDirectory() as folder:
        write_loop(Path(folder, "loop"))
        return Path(folder, "loop").read_bytes()


@contextmanager
def _process_state_restored():
    on_term, handlers = signal.getsignal(signal.SIGTERM), log.handlers
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, on_term)
        log.handlers = handlers
        gc.enable()

"""`gate shell`: an interactive shell on a node, with what one side's launches had."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate.builds.libraries import install_tools
from gate.core.durations import parse_duration, slurm_time
from gate.core.enums import CauseKind, Side
from gate.core.errors import GateError, input_error, storage_errors
from gate.core.files import temporary_folder
from gate.core.plan import JobRequest, Plan
from gate.core.processes import Child
from gate.core.records import Launch
from gate.core.rundir import RunFolder, save
from gate.core.team import share
from gate.core.tracing import declare_secrets
from gate.job.command import launch_order
from gate.job.protocol import Order, Staging
from gate.job.shell import ENDED, ORDER, STARTED
from gate.plan.request import SlurmChoices, choose_job
from gate.run.changes import choose_recipes
from gate.run.new_run import write_loop
from gate.run.stored_run import find_suspects, locate_library, read_pinned_plan
from gate.run.supervisor import environment_for
from gate.slurm.client import Slurm, connect
from gate.slurm.held import slurm_for
from gate.slurm.script import one_task_command
from gate.store.home import Home

_SHELL = ("/bin/sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi")
_SECONDS = 3600  # a forgotten shell holds a whole node
_CLOSING_SECONDS = 40
_HEARTBEAT_SECONDS = 8  # what a container outlasts a step that Slurm kills
_PORT = "29500"  # PyTorch's own


@dataclass(frozen=True)
class ShellRequest:
    source: RunFolder
    side: Side
    variant: str | None  # by default the first that was not green
    slurm: SlurmChoices
    command: Sequence[str] = ()  # instead of a shell


def open_shell(home: Home, request: ShellRequest, say: Callable[[str], None]) -> int:
    """Run the shell through srun on this process's own streams, and return its exit status."""
    source = request.source
    plan = read_pinned_plan(source)
    declare_secrets(plan.site.secrets)
    job = _request_node(plan.job, request.slurm)
    with storage_errors(), temporary_folder(home.path) as path:
        session = RunFolder(path)
        order = _write_order(plan, request, session, home, say)
        with connect(plan.slurm, home.path, start=not job.held_job) as cluster:
            slurm = slurm_for(cluster, job)
            srun = one_task_command(_fit(slurm, job), order.job, terminal=os.isatty(0))
            words = [*srun, plan.site.python, "-I", str(session.loop), str(path)]
            term = {"TERM": os.environ["TERM"]} if "TERM" in os.environ else {}
            status = _attend(words, environment_for(plan) | term | dict(slurm.env), slurm, order)
        if order.launch:
            share(Path(order.launch.output))
        # srun's own status does not tell: with a terminal, it may be 0 for a job that was killed.
        marks = {file.name for file in path.iterdir()}
    if STARTED not in marks:
        raise GateError(CauseKind.CLUSTER, f"Slurm started no shell: srun exited with {status}")
    if ENDED not in marks:
        raise GateError(CauseKind.CLUSTER, "Slurm ended the shell: it was cancelled, or timed out")
    return status


def _request_node(job: JobRequest, choices: SlurmChoices) -> JobRequest:
    """Return the run's request, for one node and a shorter time, with the user's choices."""
    limit = slurm_time(min(parse_duration(job.time_limit), _SECONDS))
    return choose_job(replace(job, nodes=1, time_limit=limit, time_min=None), choices)


def _fit(slurm: Slurm, job: JobRequest) -> JobRequest:
    try:
        # Any time that the partition allows is enough to start with.
        fitted = slurm.fit(replace(job, time_min=job.time_min or slurm_time(60)), ())
    except GateError as error:
        if error.kind != CauseKind.REJECTED:
            raise
        fix = "name a running allocation of yours with a free node, or leave --jobid out"
        raise input_error("jobid", str(error), fix) from error
    return replace(fitted, time_min=job.time_min)


def _write_order(
    plan: Plan, request: ShellRequest, session: RunFolder, home: Home, say: Callable[[str], None]
) -> Order:
    """Fill the session's folder with what the node needs, and say what the user will find."""
    source, mark = request.source, os.urandom(3).hex()
    candidate, recipes = find_suspects(plan, source)
    if request.variant is not None:
        recipes = choose_recipes(plan, [request.variant], source)
    launch = Launch(0, 0, recipes[0].name, request.side, candidate, started=0)
    build = locate_library(plan.builds[launch.build], source, home)
    recipe = replace(recipes[0], command=tuple(request.command) or _SHELL)
    task = launch_order(replace(plan, recipes=(recipe,)), source, launch, ["127.0.0.1"], _PORT, {})
    order = Order(
        f"gate-{plan.run}-shell-{mark}",
        replace(plan.site, single_node=True, heartbeat_seconds=_HEARTBEAT_SECONDS),
        staging=Staging(build, str(session.tools), True, ()),
        launch=replace(task, name="shell", output=str(source.path / f"shell-{mark}")),
    )
    write_loop(session.loop, main="job/shell.py")
    if build.library:
        install_tools(session.tools)
    save(session.path / ORDER, order)
    if not request.command:
        where = "in its container" if build.image else "which has no container"
        say(f"The {request.side} of {plan.run}, {where}: {build.label}")
        say(f"{recipe.name} was launched with: {shlex.join(recipes[0].command)}")
        say("This is one node, with NNODES=1. Only what you put in $GATE_OUTPUT is kept.")
    return order


def _attend(command: list[str], env: dict[str, str], slurm: Slurm, order: Order) -> int:
    """Run srun to its end. If this process is told to end first, it cancels the job."""
    try:
        srun = Child(command, env=env)
    except OSError as error:
        raise GateError(CauseKind.CLUSTER, f"cannot start srun: {error.strerror}") from error
    before = signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        status: int = srun.wait()
    except KeyboardInterrupt:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)  # a second one must not leave the job running
        with suppress(GateError, subprocess.TimeoutExpired):
            # Cancelled at once, srun would kill its task before that has cleared up.
            if slurm.warn(order.job):
                srun.wait(_CLOSING_SECONDS)
        slurm.cancel(order.job, None)
        raise
    finally:
        signal.signal(signal.SIGHUP, before)
        srun.terminate()
        srun.log_end()
    if status < 0:  # srun was killed, and has not given its node back
        slurm.cancel(order.job, None)
    return status if status >= 0 else 128 - status

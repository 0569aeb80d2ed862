"""The node's end of `gate shell`: gets one side's build ready, and runs a command attached to it.

It is the `__main__` of its own copy of the nodes' code.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gate.containers.launch import command_line, prepare_container, remove_container
from gate.containers.library_swap import StagedBuild, stage_build
from gate.core.errors import GateError, as_gate_error
from gate.core.files import link_tree
from gate.core.plan import Build
from gate.core.processes import find_descendants, list_processes, send_signal
from gate.core.rundir import RunFolder, load
from gate.core.secrets import find_secrets, redact_files
from gate.job import command
from gate.job.protocol import LaunchOrder, Order

ORDER, STARTED, ENDED = "order.json", "started", "ended"  # in the session's folder
_NO_VERDICT, _CANNOT_EXECUTE = 3, 127
_STOP_SECONDS = 5


def main(session: Path) -> int:
    """Carry out the session's order, leave nothing on the node, and return the exit status."""
    (session / STARTED).touch()
    order = load(session / ORDER, Order)
    assert order.launch
    assert order.staging
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        command.claim_scratch(order.site)
        staged = _stage(order, order.staging.build, RunFolder(session))
        status = _run_attached(order, order.launch, staged)
    except KeyboardInterrupt:
        return 128 + signal.SIGTERM
    except (GateError, OSError) as error:
        print(f"error: {as_gate_error(error)}", file=sys.stderr)
        status = _NO_VERDICT
    finally:
        command.remove_job_folder(order)
    (session / ENDED).touch()
    return status


def _stage(order: Order, build: Build, session: RunFolder) -> StagedBuild | None:
    if not build.image:
        return None
    print(f"Getting {build.image.reference} ready...", file=sys.stderr)
    folder = command.job_folder(order) / "builds"
    staged = stage_build(order.site, build, folder, session.tools, leader=True)
    for warning in staged.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    command.prepare_kernel_cache(order.site, staged.image_id)
    return staged


def _run_attached(order: Order, launch: LaunchOrder, staged: StagedBuild | None) -> int:
    """Run the command on this process's own streams, as an agent runs a launch's."""
    site, folder = order.site, command.task_folder(order, launch, 0)
    control, work, container = folder / "control", folder / "work", None
    for made in (control / "debug", work / "output", folder / "shared"):
        made.mkdir(parents=True)
    notes = command.copy_workload(site, launch, work / command.RUN_DIRECTORY)
    sys.stderr.write(os.fsdecode(b"".join(notes)))
    if staged:
        alone = replace(launch, shared=str(folder / "shared"))
        run = command.container_run(order, alone, staged, 0, os.environ)
        passed = (*run.passed, "TERM") if "TERM" in os.environ else run.passed
        run = replace(run, attached=True, terminal=os.isatty(0), passed=passed)
        words, env, container = command_line(site, run), prepare_container(site, run), run.name
    else:
        words = list(launch.command)
        env = command.task_env(launch, 0, str(work / "output"), str(control))
    try:
        child = subprocess.Popen(words, cwd=work / command.RUN_DIRECTORY, env={**os.environ, **env})
    except OSError as error:
        print(f"error: cannot start {words[0]}: {error.strerror}", file=sys.stderr)
        return _CANNOT_EXECUTE
    try:
        _beat_until_end(child, control / "heartbeat")
    finally:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        _end_command(order, child, container, control / "heartbeat")
        _keep_output(order, work / "output", Path(launch.output))
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _beat_until_end(child: subprocess.Popen[bytes], heartbeat: Path) -> None:
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_IGN)  # the keys are meant for the command
    while child.poll() is None:
        heartbeat.write_text(str(time.monotonic()))
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)


def _end_command(
    order: Order, child: subprocess.Popen[bytes], container: str | None, heartbeat: Path
) -> None:
    """End a command that Slurm has cut short, first as a closed terminal would."""
    if child.poll() is None:
        heartbeat.write_text("stop")
        if not container:
            send_signal(find_descendants([os.getpid()], list_processes()), signal.SIGHUP)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_STOP_SECONDS)
    if container and child.poll() != 0:
        remove_container(order.site, container)
    send_signal(find_descendants([os.getpid()], list_processes()), signal.SIGKILL)
    child.wait()


def _keep_output(order: Order, output: Path, target: Path) -> None:
    if output.is_dir() and any(output.iterdir()):
        redact_files(output, find_secrets(order.site.secrets, order.site.secret_files))
        link_tree(output, target)
        print(f"$GATE_OUTPUT is kept in {target}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

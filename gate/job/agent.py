"""The agent: srun starts one for each task, and it carries out one order from the loop.

For a launch it copies the launch script's folder to the node's own disk, starts the command or its
container there, and has the output read on the node (`job/output.py`). Afterwards it ends whatever
the command left running, and sends back evidence and files, with no secret in them.
"""

from __future__ import annotations

import ctypes
import gzip
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from gate.containers.inventory import list_packages
from gate.containers.launch import command_line, prepare_container, remove_container
from gate.containers.library_swap import stage_build
from gate.core.enums import CauseKind
from gate.core.errors import GateError, as_gate_error
from gate.core.files import list_tree, remove_folder, write_by_rename
from gate.core.processes import Child, find_descendants, list_processes, send_signal
from gate.core.records import Cause
from gate.core.secrets import redact, redact_files
from gate.diagnosis import COLLECTORS
from gate.diagnosis.base import Task, read_lines
from gate.job.command import (
    RUN_DIRECTORY,
    container_run,
    copy_workload,
    job_folder,
    prepare_kernel_cache,
    remove_job_folder,
    task_env,
    task_folder,
)
from gate.job.link import Link
from gate.job.mad_results import collecting_results
from gate.job.output import TaskOutput, task_output
from gate.job.preflight import preflight
from gate.job.protocol import HANG, OUTPUT, LaunchOrder, Reply
from gate.job.rendezvous import awaits_all_nodes
from gate.logs.base import NOTE
from gate.verdict.own_figures import find_result_files

_CANNOT_EXECUTE = 127
_GRACE_SECONDS = 1.0
_EXIT_NOTICED_SECONDS = 0.03
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36  # for prctl(2)


def main() -> None:
    """Read one order from standard input, carry it out, and reply on standard output."""
    link = Link()
    link.reply(Reply("hello"))
    try:
        link.reply(_carry_out(link))
    except (GateError, OSError) as error:
        link.reply(Reply("done", error=as_gate_error(error).cause))
    link.await_receipt()


def _carry_out(link: Link) -> Reply:
    order = link.order
    if order.preflight:
        return preflight(order.site, order.preflight, link.node)
    if order.staging:
        job, folder = order.staging, job_folder(order) / "builds"
        build = stage_build(
            order.site, job.build, folder, Path(job.tools), job.leader, job.variables
        )
        if job.with_packages:
            build = replace(build, packages=list_packages(order.site, build.image, folder))
        return Reply("done", staged=build)
    if order.launch:
        return _launch(link, order.launch)
    if order.before_launch:
        from gate.job.before_launch import run_on_this_node

        failure = run_on_this_node(order.site.before_launch)
        return Reply("done", error=Cause(CauseKind.NODE_FAILURE, failure) if failure else None)
    if order.examination:
        from gate.job.doctor import examine_node

        return examine_node(order, order.examination, link.node)
    remove_job_folder(order)
    return Reply("done")


def _launch(link: Link, order: LaunchOrder) -> Reply:
    """Run this node's task of a launch in a fresh folder, and send back what it left."""
    link.survive_signals()
    if not order.staged:
        _guard_descendants()  # it forks, so it comes before any thread
    folder = task_folder(link.order, order, link.rank)
    try:
        with task_output(link, order) as output:
            (folder / "control" / "debug").mkdir(parents=True)
            (folder / "work" / "output").mkdir(parents=True)
            notes = copy_workload(link.order.site, order, folder / "work" / RUN_DIRECTORY)
            output.hand_in(OUTPUT, notes)
            with collecting_results(order.launcher, folder / "work"):
                _run_command(link, order, folder, output)
            if order.shared and order.launcher.results and link.rank == 0:
                # This workload prints its figures to a file.
                output.hand_in(OUTPUT, read_lines(Path(order.shared).glob(order.launcher.results)))
            _copy_back(link, order, folder / "work", output)
    finally:
        remove_folder(folder)
    if link.signalled:
        raise GateError(CauseKind.CLUSTER, "the job step was ended from outside")
    results = find_result_files(order.launcher, Path(order.output)).values()
    return Reply(
        "done", outputs=tuple(map(str, chain(Path(order.output).rglob("*.xml"), *results)))
    )


def _run_command(link: Link, order: LaunchOrder, folder: Path, output: TaskOutput) -> None:
    """Start the command, wait for it, end all of it, and send the collectors' evidence."""
    site, control, container = link.order.site, folder / "control", None
    if order.staged:
        staged = order.staged[link.node]
        prepare_kernel_cache(site, staged.image_id)
        run = container_run(link.order, order, staged, link.rank, os.environ)
        command, env, container = command_line(site, run), prepare_container(site, run), run.name
    else:
        # Traces are reduced on their node, and so must stay off the shared file system.
        written = str(folder / "work" / "output") if order.profiling else order.output
        command, env = list(order.command), task_env(order, link.rank, written, str(control))
    try:
        child = Child(
            command,
            cwd=folder / "work" / RUN_DIRECTORY,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=output.pipe,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        output.hand_in(OUTPUT, [f"gate: cannot start {command[0]}: {error.strerror}\n".encode()])
        link.reply(Reply("exited", _CANNOT_EXECUTE))
        return
    task = Task(
        link.rank,
        link.node,
        site,
        order.launcher,
        folder=control / "debug",
        shared=Path(order.shared) if order.shared else None,
        pid=child.pid,
        container=container,
        output=folder / "work" / "output",
        keep=partial(_keep, link, Path(order.output).parent),
    )
    heartbeat = control / "heartbeat"
    try:
        if _follow(link, order, child, heartbeat) == HANG:
            _beat_during(heartbeat, lambda: _hand_in_evidence(output, order, task, hung=True))
    finally:
        try:
            if container and child.poll() != 0:
                remove_container(site, container)
        finally:
            _end_descendants()
            child.log_end()
            if link.is_cut_off and not order.staged:
                redact_files(Path(order.output), link.secrets)  # otherwise the loop does
    output.ended_well = child.returncode == 0
    _hand_in_evidence(output, order, task, hung=False)


def _follow(link: Link, order: LaunchOrder, child: Child, heartbeat: Path) -> bytes | None:
    """Wait until the command exits or the loop says STOP or HANG, and return that word.

    It renews `heartbeat` each second. A container ends itself when that stops, since Slurm
    cannot reach one that belongs to Docker's daemon.
    """
    beat = None
    while child.poll() is None:
        if link.signalled or link.stop_word:
            return None if link.signalled else link.stop_word
        if beat != int(time.monotonic()):
            beat = int(time.monotonic())
            heartbeat.write_text(str(beat))
        if link.asked_who_waits:
            link.asked_who_waits = False
            if awaits_all_nodes(order.env):
                link.reply(Reply("waits"))
        link.listen(_EXIT_NOTICED_SECONDS)
    link.reply(Reply("exited", child.returncode))
    return None


def _hand_in_evidence(output: TaskOutput, order: LaunchOrder, task: Task, hung: bool) -> None:
    """Pass on what each collector gathers, of a hung command or of one that has ended."""
    for collector in COLLECTORS:
        if collector.name in order.collectors:
            gather = collector.gather_on_hang if hung else collector.gather
            try:
                output.hand_in(collector.name, gather(task))
            except Exception as error:  # odd evidence must not cost the launch
                if collector.for_proofs:
                    raise
                output.hand_in(OUTPUT, [f"{NOTE}no `{collector.name}`: {error!r}]\n".encode()])


def _keep(link: Link, folder: Path, name: str, blocks: Iterable[bytes]) -> None:
    """Save a file in the launch's folder, gzipped and with no secret, if the disk has room."""
    with suppress(OSError), write_by_rename(folder / name) as draft, gzip.open(draft, "wb") as file:
        file.writelines(redact(block, link.secrets) for block in blocks)


def _beat_during(heartbeat: Path, work: Callable[[], None]) -> None:
    """Do the work and renew the heartbeat file, without which the container ends itself."""
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        heartbeat.write_text(str(time.monotonic()))
        thread.join(1)


def _copy_back(link: Link, order: LaunchOrder, work: Path, output: TaskOutput) -> None:
    """Copy the files that the command wrote into the run's folder, as the job's user."""
    name = f"{link.node}-{link.rank}" if order.launcher.task_per_gpu else link.node
    written = [file for file in list_tree(work) if _is_new(file, work, Path(order.files))]
    outputs = [file for file in written if file.is_relative_to(work / "output")]
    others = [file for file in written if not file.is_relative_to(work / "output")]
    room = order.launcher.log_cap
    left = _copy(link, outputs, work / "output", Path(order.output) / name, room)
    left += _copy(link, others, work, Path(order.leftovers) / name, room)
    output.hand_in(OUTPUT, (f"[gate: {x.name} is too large to keep]\n".encode() for x in left))


def _is_new(file: Path, work: Path, originals: Path) -> bool:
    if file.is_symlink() or not file.is_file() or "__pycache__" in file.parts:
        return False
    if not file.is_relative_to(work / RUN_DIRECTORY):
        return True
    return not (originals / file.relative_to(work / RUN_DIRECTORY)).exists()


def _copy(link: Link, files: list[Path], source: Path, target: Path, room: int) -> list[Path]:
    """Copy up to `room` bytes, small files first, and return the files that are left.

    Checkpoints and traces would fill the quota.
    """
    left = []
    for file in sorted(files, key=lambda file: file.stat().st_size):
        room -= file.stat().st_size
        if room < 0:
            left.append(file)
            continue
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(redact(file.read_bytes(), link.secrets))
    return left


def _guard_descendants() -> None:
    """Fork, and go on in the child. Whichever of the two is killed, the other ends the command.

    Both adopt orphans, so a process that leaves its session, as torchrun's workers do, is found.
    """
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if worker := os.fork():
        status = os.waitpid(worker, 0)[1]
        if status:
            _end_descendants()
        os._exit(bool(status))
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)


def _end_descendants() -> None:
    """End every process that this one started, first politely."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            left = find_descendants([os.getpid()], list_processes())
            if not left:
                return
            send_signal(left, number)
            time.sleep(0.05)

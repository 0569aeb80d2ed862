"""Takes one order and replies."""

from __future__ import annotations

import ctypes
import os
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from gate.containers.launch import command_line, prepare_container, remove_container
from gate.containers.library_swap import stage_build
from gate.core.enums import CauseKind
from gate.core.errors import GateError, as_gate_error
from gate.core.files import remove_folder
from gate.core.processes import run_command
from gate.core.records import Cause
from gate.core.tracing import redact
from gate.job.command import (
    CACHE_LOCKS,
    RUN_DIRECTORY,
    cache_folder,
    container_run,
    job_folder,
    remove_job,
    task_env,
    task_folder,
)
from gate.job.preflight import preflight
from gate.job.protocol import (
    EVIDENCE,
    HANG,
    ON_HANG,
    OUTPUT,
    STDIN,
    STOP,
    LaunchOrder,
    Link,
    Reply,
    WorkingClock,
)
from gate.logs.base import LineBuffer, read_chunks


def serve() -> None:
    link = Link()
    link.reply(Reply("hello"))
    try:
        link.reply(_carried_out(link))
    except (GateError, OSError) as error:
        fault = as_gate_error(error) if isinstance(error, OSError) else error
        link.reply(Reply("done", faults=(Cause(fault.kind, str(fault)),)))
    link.await_receipt()


def _carried_out(link: Link) -> Reply:
    order = link.order
    if order.preflight:
        return preflight(order.site, order.preflight, link.node)
    if order.launch:
        return launch(link, order.launch)
    if order.staging:
        task, folder = order.staging, job_folder(order) / "builds"
        staged = stage_build(
            order.site, task.build, folder, Path(task.tools), task.leader, task.variables
        )
        return Reply("done", staged=staged)
    remove_job(order)
    return Reply("done")


# One task of a launch: starts the command, passes on its output, and clears up after it.

_LOOP_SILENCE_SECONDS = 300
_CANNOT_EXECUTE = 127


def launch(link: Link, order: LaunchOrder) -> Reply:
    link.outlast_signals()
    folder = task_folder(link.order, order, link.rank)
    try:
        (folder / "control" / "debug").mkdir(parents=True)
        (folder / "work" / "output").mkdir(parents=True)
        shutil.copytree(order.files, folder / "work" / RUN_DIRECTORY, symlinks=True)
        _run(link, order, folder)
        outputs = collect(link, order, folder)
    finally:
        remove_folder(folder)
    if link.signalled:
        raise GateError(CauseKind.CLUSTER, "the step was ended from outside")
    return Reply("done", outputs=outputs)


def _run(link: Link, order: LaunchOrder, folder: Path) -> None:
    site, container = link.order.site, None
    if order.staged:
        staged = order.staged[link.node]
        cache = cache_folder(site, staged.image_id)
        cache.mkdir(parents=True, exist_ok=True)
        cache.touch()
        for lock in [file for pattern in CACHE_LOCKS for file in cache.glob(pattern)]:
            lock.unlink(missing_ok=True)
        run = container_run(link.order, order, staged, link.rank, os.environ)
        command, env, container = command_line(site, run), prepare_container(site, run), run.name
    else:
        guard_descendants()
        command = list(order.command)
        env = task_env(order, link.rank, order.output, str(folder / "control"))
    try:
        child = subprocess.Popen(
            command,
            cwd=folder / "work" / RUN_DIRECTORY,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        link.send(OUTPUT, f"gate: cannot start {command[0]}: {error.strerror}\n".encode())
        link.reply(Reply("exited", _CANNOT_EXECUTE))
        return
    relay, heartbeat = _Relay(link, child), folder / "control" / "heartbeat"
    try:
        if relay.follow(heartbeat) == HANG and site.on_hang:
            hung = {"GATE_PID": str(child.pid), "GATE_CONTAINER": container or ""}
            _beat_during(heartbeat, threading.Thread(target=_gather_evidence, args=(link, hung)))
    finally:
        try:
            if container and child.poll() != 0:
                remove_container(site, container)
        finally:
            end_descendants()
            child.poll()
    relay.drain()


def _beat_during(heartbeat: Path, work: threading.Thread) -> None:
    """Or the container would end itself while it is being examined."""
    work.start()
    while work.is_alive():
        heartbeat.write_text(str(time.monotonic()))
        work.join(1)


def _gather_evidence(link: Link, env: dict[str, str]) -> None:
    site = link.order.site
    if os.environ.get("SLURM_LOCALID", "0") != "0":
        return
    try:
        done = run_command(site.on_hang, site.on_hang_seconds, env=os.environ | env)
        link.send(ON_HANG, (done.stdout + done.stderr).encode())
    except GateError as error:
        link.send(ON_HANG, f"gate: {error}\n".encode())


class _Relay:
    """Whole lines only, so that tasks on one node do not splice and no secret is cut in two."""

    def __init__(self, link: Link, child: subprocess.Popen[bytes]) -> None:
        self._link, self._child = link, child
        self._output = cast("IO[bytes]", child.stdout).fileno()
        self._lines = LineBuffer()
        self._open = True

    def follow(self, heartbeat: Path) -> bytes | None:
        """Until the command exits, or until the word that ends it."""
        clock, heard_at, beats = WorkingClock(), 0.0, -1
        while self._child.poll() is None:
            now = clock.now()
            if self._link.signalled or now - heard_at > _LOOP_SILENCE_SECONDS:
                self._link.signalled = True
                return None
            if int(now) > beats:
                beats = int(now)
                heartbeat.write_text(str(beats))
            streams = [STDIN, self._output] if self._open else [STDIN]
            ready = select.select(streams, [], [], 0.2 if self._open else 0.01)[0]
            if self._output in ready:
                self._pass_on()
            if STDIN in ready:
                heard_at = now
                for word in self._link.words():
                    if word in (STOP, HANG):
                        return word
        self._pass_on_pending()
        self._link.reply(Reply("exited", self._child.returncode))
        return None

    def drain(self) -> None:
        self._pass_on_pending()
        # The command has ended, so its last line was not cut.
        last = self._lines.last_line()
        self._link.send(OUTPUT, last + b"\n" if last and self._child.returncode == 0 else last)

    def _pass_on_pending(self) -> None:
        """A few pipefuls at most: a process that the command left behind may write for ever."""
        for _ in range(16):
            if self._open and select.select([self._output], [], [], 0)[0]:
                self._pass_on()

    def _pass_on(self) -> None:
        data = os.read(self._output, 1 << 16)
        self._open = bool(data)
        self._link.send(OUTPUT, self._lines.whole_lines(data))


# Brings what a task wrote into the run's folder, as the user and without secrets.


def collect(link: Link, order: LaunchOrder, folder: Path) -> tuple[str, ...]:
    """Returns the result files that the loop will read."""
    launcher, work = order.launcher, folder / "work"
    _send(link, EVIDENCE, (folder / "control" / "debug").iterdir())
    if order.shared and launcher.evidence:
        _send(link, EVIDENCE, Path(order.shared).glob(launcher.evidence.format(rank=link.rank)))
    if order.shared and launcher.results and link.rank == 0:
        _send(link, OUTPUT, Path(order.shared).glob(launcher.results))
    task = f"{link.node}-{link.rank}" if launcher.task_per_gpu else link.node
    written = [file for file in sorted(work.rglob("*")) if _is_new(file, work, Path(order.files))]
    outputs = [file for file in written if file.is_relative_to(work / "output")]
    _copy(link, outputs, work / "output", Path(order.output) / task, launcher.log_cap)
    others = [file for file in written if not file.is_relative_to(work / "output")]
    _copy(link, others, work, Path(order.leftovers) / task, launcher.log_cap)
    return tuple(map(str, Path(order.output).rglob("*.xml")))


def _send(link: Link, channel: str, files: Iterable[Path]) -> None:
    for file in sorted(files):
        lines = LineBuffer()
        for chunk in read_chunks(file):
            link.send(channel, lines.whole_lines(chunk))
        link.send(channel, lines.last_line() + b"\n")


def _is_new(file: Path, work: Path, originals: Path) -> bool:
    if file.is_symlink() or not file.is_file() or "__pycache__" in file.parts:
        return False
    if not file.is_relative_to(work / RUN_DIRECTORY):
        return True
    return not (originals / file.relative_to(work / RUN_DIRECTORY)).exists()


def _copy(link: Link, files: list[Path], source: Path, target: Path, room: int) -> None:
    """Small files first: checkpoints and traces would fill the quota."""
    for file in sorted(files, key=lambda file: file.stat().st_size):
        room -= file.stat().st_size
        if room < 0:
            link.send(OUTPUT, f"gate: {file.name} is too large to keep\n".encode())
            continue
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(redact(file.read_bytes(), link.secrets))


# Ends a command together with everything that it started.

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 1.0


def guard_descendants() -> None:
    """Goes on in a child. Whichever of the two is killed, the other ends what was started.

    Both adopt orphans, so a process that leaves its session, as torchrun's workers do, is found.
    """
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if worker := os.fork():
        status = os.waitpid(worker, 0)[1]
        if status:
            end_descendants()
        os._exit(bool(status))
    prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(stat.parent.name))
    found = list(children.get(os.getpid(), []))
    for pid in found:
        found += children.get(pid, [])
    return found


def end_descendants() -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_SECONDS
        while (left := _descendants()) and time.monotonic() < deadline:
            for pid in left:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            time.sleep(0.05)

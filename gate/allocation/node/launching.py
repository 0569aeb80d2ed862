"""One task of a launch: starts the command, passes on its output, and clears up after it."""

from __future__ import annotations

import os
import select
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import IO, cast

from gate.allocation import wire
from gate.allocation.clock import WorkingClock
from gate.allocation.commands import CACHE_LOCKS, RUN_DIRECTORY, container_run, task_env
from gate.allocation.containers import runs
from gate.allocation.containers.interface import attempt
from gate.allocation.node import scratch
from gate.allocation.node.collecting import collect
from gate.allocation.node.link import STDIN, Link
from gate.allocation.node.processes import end_descendants, guard_descendants
from gate.allocation.wire import LaunchOrder, Reply
from gate.logs.lines import LineBuffer
from gate.model.errors import GateError

_LOOP_SILENCE_SECONDS = 300
_CANNOT_EXECUTE = 127


def launch(link: Link, order: LaunchOrder) -> Reply:
    link.outlast_signals()
    folder = scratch.task_folder(link.order, order, link.rank)
    try:
        (folder / "control" / "debug").mkdir(parents=True)
        (folder / "work" / "output").mkdir(parents=True)
        shutil.copytree(order.files, folder / "work" / RUN_DIRECTORY, symlinks=True)
        _run(link, order, folder)
        outputs = collect(link, order, folder)
    finally:
        runs.discard(folder)
    if link.signalled:
        raise GateError("cluster", "the step was ended from outside")
    return Reply("done", outputs=outputs)


def _run(link: Link, order: LaunchOrder, folder: Path) -> None:
    site, container = link.order.site, None
    if order.staged:
        staged = order.staged[link.node]
        cache = scratch.cache_folder(site, staged.image_id)
        cache.mkdir(parents=True, exist_ok=True)
        cache.touch()
        for lock in [file for pattern in CACHE_LOCKS for file in cache.glob(pattern)]:
            lock.unlink(missing_ok=True)
        run = container_run(link.order, order, staged, link.rank, os.environ)
        command, env, container = runs.command_line(site, run), runs.prepare(site, run), run.name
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
        link.send(wire.OUTPUT, f"gate: cannot start {command[0]}: {error.strerror}\n".encode())
        link.reply(Reply("exited", _CANNOT_EXECUTE))
        return
    relay, heartbeat = _Relay(link, child), folder / "control" / "heartbeat"
    try:
        if relay.follow(heartbeat) == wire.HANG and site.on_hang:
            hung = {"GATE_PID": str(child.pid), "GATE_CONTAINER": container or ""}
            _beat_during(heartbeat, threading.Thread(target=_gather_evidence, args=(link, hung)))
    finally:
        try:
            if container and child.poll() != 0:
                runs.remove(site, container)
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
        done = attempt(site.on_hang, site.on_hang_seconds, env)
        link.send(wire.ON_HANG, (done.stdout + done.stderr).encode())
    except GateError as error:
        link.send(wire.ON_HANG, f"gate: {error}\n".encode())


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
                    if word in (wire.STOP, wire.HANG):
                        return word
        self._pass_on_pending()
        self._link.reply(Reply("exited", self._child.returncode))
        return None

    def drain(self) -> None:
        self._pass_on_pending()
        # The command has ended, so its last line was not cut.
        last = self._lines.last_line()
        self._link.send(wire.OUTPUT, last + b"\n" if last and self._child.returncode == 0 else last)

    def _pass_on_pending(self) -> None:
        """A few pipefuls at most: a process that the command left behind may write for ever."""
        for _ in range(16):
            if self._open and select.select([self._output], [], [], 0)[0]:
                self._pass_on()

    def _pass_on(self) -> None:
        data = os.read(self._output, 1 << 16)
        self._open = bool(data)
        self._link.send(wire.OUTPUT, self._lines.whole_lines(data))

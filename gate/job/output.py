"""Takes in the output of a node's tasks as fast as they print it, on the node itself.

    command ─► pipe ─► intake ─► spool ─► scribe ─► the node's log ─► srun ─► the loop
    (one for each task)  (a thread)       (a thread, `job/scribe.py`)

The intake waits for nothing but the pipes, so no command is held up by its own output. A node's
first task runs both threads. The others, the further ranks of an MPI program, only print into
their pipes and leave their evidence in the node's folder.
"""

from __future__ import annotations

import fcntl
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import remove_folder, write_by_rename
from gate.core.secrets import redact
from gate.job.command import job_folder
from gate.job.link import Link
from gate.job.protocol import STOP, LaunchOrder, Reply
from gate.job.spool import Spool
from gate.logs.base import LineBuffer

_SCRIBES = "scribe"  # its part of the node's folder
_SET_PIPE_SIZE = 1031  # F_SETPIPE_SZ, which Python 3.9 does not name
_WRITE_NOW = os.O_WRONLY | os.O_NONBLOCK  # fails while the pipe has no reader
_PIPE_BYTES = 1 << 20
_TICK_SECONDS = 0.1
_TURN_SECONDS = 0.0005  # how long a busy scribe may keep the interpreter from the intake
_LAST_READS = 4  # a process that a command left may write for ever
_PARTING_SECONDS = 3  # to send the last lines, once the job step is being ended


class TaskOutput:
    """Where one task's output and evidence go."""

    def __init__(self, link: Link, folder: Path) -> None:
        self._link, self._folder, self._count = link, folder, 0
        self.pipe = -1  # for the command to print into
        self.ended_well = False  # if so, its last line is whole even with no newline

    def open(self) -> None:
        """Open the task's pipe, once the node's first task reads it."""
        wanted_at = time.monotonic()
        while self.pipe < 0:
            try:
                self.pipe = os.open(self._folder / _pipe_name(self._link.rank), _WRITE_NOW)
            except OSError as error:
                self._link.listen(0.005)
                if not self._link.stop_word and not self._link.signalled:
                    wanted_at = time.monotonic()
                elif time.monotonic() - wanted_at > _PARTING_SECONDS:
                    message = "the node's first task did not come to read the output"
                    raise GateError(CauseKind.CLUSTER, message) from error
        os.set_blocking(self.pipe, True)

    def hand_in(self, channel: str, blocks: Iterable[bytes]) -> None:
        """Add whole lines to a collector's evidence or, for OUTPUT, to the end of the log."""
        self._count += 1
        file = self._folder / _SCRIBES / f"{self._link.rank:06}-{self._count:06}.{channel}"
        with write_by_rename(file) as draft, draft.open("wb") as stream:
            stream.writelines(redact(block, self._link.secrets) for block in blocks)

    def close(self) -> None:
        """Tell the node's first task that this one has nothing more."""
        os.close(self.pipe)
        (self._folder / _end_name(self._link.rank, self.ended_well)).touch()


def _pipe_name(rank: int) -> str:
    return f"{rank}.pipe"


def _end_name(rank: int, well: bool) -> str:
    return f"{rank}.ended-well" if well else f"{rank}.ended"


@contextmanager
def task_output(link: Link, order: LaunchOrder) -> Iterator[TaskOutput]:
    """Yield this task's output. On a node's first task, the block ends once all of it is sent."""
    tasks = order.launcher.gpus_per_node if order.launcher.task_per_gpu else 1
    first = link.rank - link.rank % tasks
    folder = job_folder(link.order) / f"{order.name}-{first}-output"
    ranks = range(first, first + tasks) if link.rank == first else ()
    output = TaskOutput(link, folder)
    with link.sending_in_background(), _reading(link, order, folder, ranks) as intake:
        output.open()
        try:
            yield output
        except (GateError, OSError):
            # Its `done` may have to wait for the node's other tasks, which the loop must stop.
            link.reply(Reply("gave_up"))
            raise
        finally:
            output.close()
            if intake:
                intake.wake()


@contextmanager
def _reading(
    link: Link, order: LaunchOrder, folder: Path, ranks: Iterable[int]
) -> Iterator[_Intake | None]:
    """Read these tasks' output during the block, and after it until they have all ended."""
    if not ranks:
        yield None
        return
    from gate.job.scribe import Scribe  # its patterns are slow to compile, and few agents need it

    try:
        (folder / _SCRIBES).mkdir(parents=True)
        sys.setswitchinterval(_TURN_SECONDS)
        spool = Spool(folder)
        scribe = Scribe(link, order.launcher, folder / _SCRIBES, spool)
        intake = _Intake(folder, ranks, spool, scribe.report)
        work = [_start_thread(link, intake.run), _start_thread(link, scribe.run)]
        try:
            yield intake
        finally:
            _await(link, work)
    finally:
        remove_folder(folder)


def _start_thread(link: Link, work: Callable[[], None]) -> Future[None]:
    """Run a function in a thread that, unlike an executor's, does not keep the agent alive."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except Exception as error:  # noqa: BLE001 (`_await` raises it)
            future.set_exception(error)
            link.stop_word = STOP  # nobody would see the command's steps

    threading.Thread(target=run, daemon=True).start()
    return future


def _await(link: Link, work: list[Future[None]]) -> None:
    """Listen to the loop until the threads are done, and raise what they raised."""
    began = heard_at = time.monotonic()
    while True:
        ended = [each for each in work if each.done()]
        for each in ended:
            each.result()
        if len(ended) == len(work):
            return
        link.listen(0.002 if heard_at - began < 1 else 0.05)
        if not link.signalled:
            heard_at = time.monotonic()
        elif time.monotonic() - heard_at > _PARTING_SECONDS:
            return


class _Intake:
    """Empties the tasks' pipes into the spool, in whole lines, so that tasks do not splice."""

    def __init__(
        self, folder: Path, ranks: Iterable[int], spool: Spool, on_tick: Callable[[], None]
    ) -> None:
        self._folder, self._spool, self._on_tick = folder, spool, on_tick
        self._pipes = {rank: _make_pipe(folder / _pipe_name(rank)) for rank in ranks}
        self._lines = {pipe: LineBuffer() for pipe in self._pipes.values()}
        self._alarm, self._bell = os.pipe()

    def wake(self) -> None:
        """Have it look now for tasks that have ended."""
        os.write(self._bell, b".")

    def run(self) -> None:
        """Go on until every task has ended."""
        ticked_at = 0.0
        try:
            while self._pipes:
                ready = select.select([*self._lines, self._alarm], [], [], _TICK_SECONDS)[0]
                for pipe in ready:
                    if pipe == self._alarm:
                        os.read(pipe, 1)
                    else:
                        self._read(pipe)
                if self._alarm in ready or time.monotonic() - ticked_at >= _TICK_SECONDS:
                    ticked_at = time.monotonic()
                    self._finish_ended_tasks()
                    self._on_tick()
        finally:
            self._spool.close()

    def _read(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            self._spool.put(self._lines[pipe].take_whole_lines(os.read(pipe, _PIPE_BYTES)))

    def _finish_ended_tasks(self) -> None:
        for rank, pipe in list(self._pipes.items()):
            well = (self._folder / _end_name(rank, well=True)).exists()
            if well or (self._folder / _end_name(rank, well=False)).exists():
                for _ in range(_LAST_READS):
                    self._read(pipe)
                last = self._lines.pop(pipe).take_last_line()
                self._spool.put(last + b"\n" if last and well else last)
                os.close(self._pipes.pop(rank))


def _make_pipe(path: Path) -> int:
    """Create a named pipe, and open it."""
    os.mkfifo(path, 0o600)
    # For writing too, so that it does not read as ended whenever no command has it open.
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    with suppress(OSError):  # a user's pipes have a limit
        fcntl.fcntl(pipe, _SET_PIPE_SIZE, _PIPE_BYTES)
    return pipe

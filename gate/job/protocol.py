"""What the loop and the agents say to each other, through srun's standard streams.

Those streams need neither the controller nor the shared file system, which can show files late.
srun copies its input to every task: an `Order`, then single words. It keeps the tasks' output apart
only for lines of up to 1024 bytes, so agents send each message in short frames, on a named channel.
`JobStep` is the loop's end of the line, and `job/link.py` is an agent's.
"""

from __future__ import annotations

import base64
import json
import os
import select
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, NamedTuple, Optional, cast

from gate.containers.library_swap import StagedBuild
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import Build, Container, Image, LaunchSettings, NodeSite
from gate.core.processes import Child
from gate.core.profiling import Profiling
from gate.core.records import Cause, Reading
from gate.core.rundir import decode
from gate.core.tracing import print_trace

# The loop's words. HOLD is a beat that also says: send no more of the logs until the next BEAT.
BEAT, HOLD, STOP, HANG = b"beat\n", b"hold\n", b"stop\n", b"hang\n"
WHO_WAITS = b"who waits\n"  # for all the nodes; an agent whose command does replies `waits`
REPLY, TRACE, REPORT = "reply", "trace", "report"
OUTPUT = "output"  # carries a `Piece` of a log, as does any other channel: a collector's
AGENTS = "+agents"  # after the job's name in a job step's, to find one that outlives its loop
OK, FAILED, SKIPPED, WAIVED = "ok", "failed", "skipped", "waived"  # of a check
WARNING = "warning"  # of a check of the doctor's: some runs will not work, or not as expected
_MARK, _MORE = b"@gate", b"+"
_FRAME_BYTES = 960
_POLL_SECONDS = 0.25
_LONGEST_TICK = 2.0


@dataclass(frozen=True)
class Preflight:
    """Check that the node is fit for a launch."""

    addresses: dict[str, str]  # what each node's name resolves to; empty where it does not
    gpus: int
    paths: tuple[str, ...] = ()  # that launches mount
    containers: bool = False
    waived: tuple[str, ...] = ()
    live_jobs: Optional[tuple[str, ...]] = None  # None: Slurm could not be asked


@dataclass(frozen=True)
class Staging:
    """Get a build ready. The leader goes first and alone, and fills the shared cache."""

    build: Build
    tools: str
    leader: bool
    variables: tuple[str, ...]
    with_packages: bool = False  # the leader lists them


@dataclass(frozen=True)
class LaunchOrder:
    """Run the command once."""

    name: str
    launcher: LaunchSettings
    command: tuple[str, ...]
    env: dict[str, str]
    files: str  # the folder that each task works in a copy of
    output: str
    leftovers: str  # gets what else the command wrote
    shared: Optional[str] = None
    collectors: tuple[str, ...] = ()
    staged: dict[str, StagedBuild] = field(default_factory=dict)  # by node; empty with no image
    profiling: Optional[Profiling] = None  # of a traced launch


@dataclass(frozen=True)
class Examination:
    """Try, for `gate doctor`, all that a run will need of the node."""

    folder: str  # the doctor's, under GATE_HOME
    gpus: int
    container: Container  # as a launch asks for it
    shared: str  # a new folder, which every node's containers must be able to write
    has_fabric: bool
    runtime: bool  # whether to try the runtime at all
    image: Optional[Image] = None
    models: Optional[str] = None
    downloads: dict[str, str] = field(default_factory=dict)  # by name, what launches fetch from
    env: dict[str, str] = field(default_factory=dict)  # the cluster's, for every launch
    addresses: dict[str, str] = field(default_factory=dict)  # the job fills these in
    leader: bool = True


@dataclass(frozen=True)
class Order:
    """One piece of work for an agent. With none, it clears up after the job."""

    job: str
    site: NodeSite
    preflight: Optional[Preflight] = None
    staging: Optional[Staging] = None
    launch: Optional[LaunchOrder] = None
    examination: Optional[Examination] = None
    before_launch: bool = False  # run the site's command of that name


@dataclass(frozen=True)
class Check:
    """The outcome of one check of preflight or of `gate doctor`."""

    name: str
    status: str
    message: str
    node: Optional[str] = None  # None for the submit host and the job as a whole
    fix: str = ""


def run_check(name: str, check: Callable[[], str]) -> Check:
    """Run a function that returns what it found or raises, and return the outcome."""
    try:
        return Check(name, OK, check())
    except (GateError, OSError) as error:
        return Check(name, FAILED, str(error))


@dataclass(frozen=True)
class Reply:
    kind: str  # hello or done; in a launch also exited (its command), waits or gave_up
    status: int = 0
    error: Optional[Cause] = None  # why the order could not be carried out
    failed: tuple[Check, ...] = ()  # of a preflight
    checks: tuple[Check, ...] = ()  # of an examination
    warnings: tuple[str, ...] = ()
    address: Optional[str] = None  # at which the other nodes reach this one
    digest: Optional[str] = None  # of the examined image
    staged: Optional[StagedBuild] = None
    outputs: tuple[str, ...] = ()  # result files that the loop should wait to see


@dataclass(frozen=True)
class Report:
    """How far a node's log has come."""

    reading: Reading  # until the final report, with only its latest steps and points
    points: int = 0  # how many it has in all
    lag: float = 0  # the seconds for which the oldest output that is not yet read has waited
    final: bool = False  # the whole log is read and sent
    last_lines: tuple[str, ...] = ()
    lost: int = 0  # bytes of output for which the node had no room


class Piece(NamedTuple):
    """A part of a log on a node. Whatever was sent from its offset on is no longer in that log."""

    offset: int
    size: int  # of the whole log, at present
    data: bytes

    def pack(self) -> bytes:
        return b"%d %d %s" % self

    @staticmethod
    def unpack(message: bytes) -> Piece:
        offset, size, data = message.split(b" ", 2)
        return Piece(int(offset), int(size), data)


class Message(NamedTuple):
    node: str
    channel: str
    data: bytes


def srun_options(nodes: int, tasks_per_node: int, mpi: str) -> list[str]:
    return [
        f"--nodes={nodes}",
        f"--ntasks={nodes * tasks_per_node}",
        f"--ntasks-per-node={tasks_per_node}",
        "--distribution=block",
        f"--mpi={mpi}",
        "--cpu-bind=none",
        "--kill-on-bad-exit=1",
        # A site's WaitTime would end the job step soon after its first task.
        "--wait=0",
        # A job step that is stuck on a dead node must not block the next.
        "--overlap",
    ]


class JobStep:
    """One call of srun, with an agent in each task. Call `poll` while it is `running`."""

    def __init__(
        self, order: Order, nodes: Sequence[str], tasks_per_node: int = 1, mpi: str = "none"
    ) -> None:
        self.tasks = [node for node in nodes for _ in range(tasks_per_node)]  # each rank's node
        self.replies: dict[str, dict[int, Reply]] = defaultdict(dict)  # by kind, then by rank
        self.print_line: Callable[[str], object] = print_trace  # to the job's own log
        self._errors = b""
        self._received = b""
        self._frames: dict[bytes, list[bytes]] = defaultdict(list)  # by rank, of its next message
        self._unsent = json_line(order)
        self._beat, self._beat_at = BEAT, 0.0
        options = [*srun_options(len(nodes), tasks_per_node, mpi), f"--nodelist={','.join(nodes)}"]
        options.append(f"--job-name={order.job}{AGENTS}")
        agent = [order.site.python, "-I", sys.argv[0], "node"]
        pipe = subprocess.PIPE
        try:
            self._srun = Child(["srun", *options, *agent], stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise GateError(CauseKind.CLUSTER, f"cannot start srun: {error.strerror}") from error
        self._stdin, self._stdout, self._stderr = (
            cast("IO[bytes]", stream).fileno()
            for stream in (self._srun.stdin, self._srun.stdout, self._srun.stderr)
        )
        os.set_blocking(self._stdin, False)
        self._open = [self._stdout, self._stderr]

    @property
    def running(self) -> bool:
        return bool(self._open)

    @property
    def last_errors(self) -> str:
        """The last lines that srun itself, or an agent that crashed, printed."""
        return "; ".join(self._errors.decode(errors="replace").strip().splitlines()[-3:])

    def lacking(self, kind: str) -> list[str]:
        """Return the nodes that have not given this kind of reply."""
        silent = (node for rank, node in enumerate(self.tasks) if rank not in self.replies[kind])
        return list(dict.fromkeys(silent))

    def send(self, word: bytes) -> None:
        """Queue a word for every agent."""
        self._unsent += word

    def hold(self, on: bool) -> None:
        """Have the agents keep their logs for now, or go on sending them."""
        if (beat := HOLD if on else BEAT) != self._beat:
            self._beat, self._beat_at = beat, 0.0

    def poll(self, read: bool = True) -> list[Message]:
        """Send what is queued, note the replies, and return other messages. It hardly waits."""
        if time.monotonic() - self._beat_at >= 1:
            self._beat_at = time.monotonic()
            self.send(self._beat)
        if self._unsent:
            with suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._stdin, self._unsent) :]
        messages: list[Message] = []
        for stream in select.select(self._open if read else [], [], [], _POLL_SECONDS)[0]:
            data = os.read(stream, 1 << 16)
            if not data:
                self._open.remove(stream)
            elif stream == self._stdout:
                messages += self._join_frames(data)
            else:
                self._errors = (self._errors + data)[-4096:]
                self.print_line(data.decode(errors="replace").removesuffix("\n"))
        return messages

    def close(self) -> None:
        """Ask the agents to stop, and after a second have Slurm kill what is left."""
        self.send(STOP)
        deadline = time.monotonic() + 1
        while self.running and time.monotonic() < deadline:
            self.poll()
        for end in (self._srun.terminate, self._srun.kill):
            if self.running:
                end()
            with suppress(subprocess.TimeoutExpired):
                self._srun.communicate(timeout=3)
                break
        self._srun.log_end()

    def _join_frames(self, data: bytes) -> Iterator[Message]:
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            # A line that is no frame, such as a prolog's, is passed over.
            if not line.startswith(_MARK) or len(fields := line.split(b" ")) != 4:
                continue
            _, rank, channel, text = fields
            self._frames[rank].append(text)
            if channel == _MORE:
                continue
            try:
                message = base64.b64decode(b"".join(self._frames.pop(rank)))
                taken = self._take(int(rank), channel.decode(), message)
            except ValueError:
                continue  # its agent was killed in the middle of a frame
            if not taken:
                yield Message(self.tasks[int(rank)], channel.decode(), message)

    def _take(self, rank: int, channel: str, message: bytes) -> bool:
        """Deal with a reply or a line of an agent's log, and return whether it was one."""
        if channel == TRACE:
            self.print_line(message.decode(errors="replace"))
        elif channel == REPLY:
            reply = decode(Reply, json.loads(message))
            self.replies[reply.kind][rank] = reply
            if reply.kind == "done":
                self.send(receipt(rank))
        return channel in (TRACE, REPLY)


class WorkingClock:
    """Time that stands still while Slurm has the job suspended, so that no deadline passes then.

    It must be read at least once a second.
    """

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._seconds = 0.0
        self.longest_gap = 0.0  # between two readings

    def now(self) -> float:
        read_at = time.monotonic()
        self._seconds += min(read_at - self._read_at, _LONGEST_TICK)
        self.longest_gap = max(self.longest_gap, read_at - self._read_at)
        self._read_at = read_at
        return self._seconds


def json_line(record: object) -> bytes:
    """Encode a record. Unlike a stored one, it keeps a number that is not finite."""
    return json.dumps(record, default=vars).encode() + b"\n"


def receipt(rank: int) -> bytes:
    """Return the word by which the loop says that it has all of a task's messages."""
    return b"got %d\n" % rank


def frame(rank: int, channel: str, message: bytes) -> bytes:
    """Cut a message into lines. Only the last one names the channel."""
    text = base64.b64encode(message)
    *parts, last = (text[at : at + _FRAME_BYTES] for at in range(0, len(text) or 1, _FRAME_BYTES))
    line = b"%s %d %s %s\n"
    first = b"".join(line % (_MARK, rank, _MORE, part) for part in parts)
    return first + line % (_MARK, rank, channel.encode(), last)

"""What the loop and the agents say to each other, through srun's standard streams.

Those streams need neither the controller nor the shared file system, which can show files late.
srun copies its input to every task: an `Order`, then single words. It keeps the tasks' output apart
only for lines of up to 1024 bytes, so agents send theirs in short frames, each on a named channel.
`JobStep` is the loop's end of the line, and `Link` is an agent's.
"""

from __future__ import annotations

import base64
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, NamedTuple, Optional, cast

from gate.containers.library_swap import StagedBuild
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import Build, Container, Image, LaunchSettings, NodeSite
from gate.core.processes import Child
from gate.core.records import Cause
from gate.core.rundir import decode, encode
from gate.core.tracing import declare_secrets, print_trace, redact, secret_values, start_tracing

BEAT, STOP, HANG = b"beat\n", b"stop\n", b"hang\n"  # the loop's words
OUTPUT, REPLY, TRACE = "output", "reply", "trace"  # any other channel is a collector's
OK, FAILED, SKIPPED, WAIVED = "ok", "failed", "skipped", "waived"  # of a check
STDIN = 0
_MARK = b"@gate"
_FRAME_BYTES = 720
_POLL_SECONDS = 0.25
_RECEIPT_SECONDS = 60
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
    kind: str  # hello, exited (the launch's command) or done
    status: int = 0
    error: Optional[Cause] = None  # why the order could not be carried out
    failed: tuple[Check, ...] = ()  # of a preflight
    checks: tuple[Check, ...] = ()  # of an examination
    warnings: tuple[str, ...] = ()
    address: Optional[str] = None  # at which the other nodes reach this one
    digest: Optional[str] = None  # of the examined image
    staged: Optional[StagedBuild] = None
    outputs: tuple[str, ...] = ()  # result files that the loop should wait to see


class Chunk(NamedTuple):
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
        self._errors = b""
        self._received = b""
        self._partial_lines: dict[tuple[int, str], bytes] = defaultdict(bytes)
        self._unsent = _json_line(order)
        self._beat_at = 0.0
        options = [*srun_options(len(nodes), tasks_per_node, mpi), f"--nodelist={','.join(nodes)}"]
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

    def poll(self) -> list[Chunk]:
        """Send what is queued, note the replies, and return any output. It hardly waits."""
        if time.monotonic() - self._beat_at >= 1:
            self._beat_at = time.monotonic()
            self.send(BEAT)
        if self._unsent:
            with suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._stdin, self._unsent) :]
        chunks = []
        for stream in select.select(self._open, [], [], _POLL_SECONDS)[0]:
            data = os.read(stream, 1 << 20)
            if not data:
                self._open.remove(stream)
            elif stream == self._stdout:
                chunks += self._sort_frames(data)
            else:
                self._errors = (self._errors + data)[-4096:]
                with suppress(OSError):
                    os.write(sys.stderr.fileno(), data)
        return chunks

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

    def _sort_frames(self, data: bytes) -> list[Chunk]:
        *lines, self._received = (self._received + data).split(b"\n")
        by_task: dict[tuple[int, str], list[bytes]] = defaultdict(list)
        for rank, channel, payload in filter(None, map(_unframe, lines)):
            by_task[rank, channel].append(payload)
        chunks = []
        for (rank, channel), payloads in by_task.items():
            if channel in (REPLY, TRACE):
                self._take_lines(rank, channel, b"".join(payloads))
            else:
                chunks.append(Chunk(self.tasks[rank], channel, b"".join(payloads)))
        return chunks

    def _take_lines(self, rank: int, channel: str, data: bytes) -> None:
        source = rank, channel
        *lines, self._partial_lines[source] = (self._partial_lines[source] + data).split(b"\n")
        for line in lines:
            if channel == TRACE:
                print_trace(line.decode(errors="replace"))
                continue
            reply = decode(Reply, json.loads(line))
            self.replies[reply.kind][rank] = reply
            if reply.kind == "done":
                self.send(_receipt(rank))


class Link:
    """An agent's end of the line. It reads the order, and sends the agent's log to the job's."""

    def __init__(self) -> None:
        self.rank = int(os.environ["SLURM_PROCID"])
        self.node = os.environ["SLURMD_NODENAME"]
        self.signalled = False
        self._received = b""
        while b"\n" not in self._received:
            self._received += os.read(STDIN, 1 << 16) or sys.exit("gate: no order came")
        line, _, self._received = self._received.partition(b"\n")
        self.order = decode(Order, json.loads(line))
        self.secrets = secret_values(self.order.site.secrets)
        declare_secrets(self.secrets)
        start_tracing(self.node, lambda text: self.send(TRACE, f"{text}\n".encode()))

    def survive_signals(self) -> None:
        """Only note a signal from now on, so that there is time to end the container."""

        def note(number: int, frame: object) -> None:
            self.signalled = True

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, note)

    def read_words(self) -> list[bytes]:
        """Read the loop's words once standard input is readable. Its end means STOP."""
        data = self._received + (os.read(STDIN, 4096) or STOP)
        whole, newline, self._received = data.rpartition(b"\n")
        return (whole + newline).splitlines(keepends=True)

    def send(self, channel: str, data: bytes) -> None:
        """Send data to the loop, with the secrets blanked."""
        try:
            sys.stdout.buffer.write(_frame(self.rank, channel, redact(data, self.secrets)))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            self.signalled = True

    def reply(self, reply: Reply) -> None:
        self.send(REPLY, _json_line(reply))

    def await_receipt(self) -> None:
        """Wait until the loop has all the output.

        A word that reaches an ended job step resets its connection, and srun loses unread output.
        """
        heard = self._received
        while _receipt(self.rank) not in heard and not self.signalled:
            ready = select.select([STDIN], [], [], _RECEIPT_SECONDS)[0]
            if not ready or not (data := os.read(STDIN, 4096)):
                return
            heard += data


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


def _json_line(record: object) -> bytes:
    return json.dumps(encode(record)).encode() + b"\n"


def _receipt(rank: int) -> bytes:
    return b"got %d\n" % rank


def _frame(rank: int, channel: str, data: bytes) -> bytes:
    head = b"%s %d %s " % (_MARK, rank, channel.encode())
    parts = (data[at : at + _FRAME_BYTES] for at in range(0, len(data), _FRAME_BYTES))
    return b"".join(head + base64.b64encode(part) + b"\n" for part in parts)


def _unframe(line: bytes) -> tuple[int, str, bytes] | None:
    """Return a frame's rank, channel and data, or None for another line, such as a prolog's."""
    try:
        mark, rank, channel, data = line.split(b" ")
        return (int(rank), channel.decode(), base64.b64decode(data)) if mark == _MARK else None
    except ValueError:
        return None

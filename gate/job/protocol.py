"""What the loop and the agents say to each other, through srun's standard streams.

Those streams need neither the controller nor the shared file system, which can show files late.
srun copies its input to every task: an order, then single words. It keeps the tasks' output apart
only for lines of up to 1024 bytes, so agents send theirs in short frames.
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
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, Optional, cast

from gate.containers.library_swap import StagedBuild
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import write_bytes
from gate.core.plan import Build, LaunchSettings, NodeSite
from gate.core.records import Cause
from gate.core.rundir import decode, encode
from gate.core.tracing import redact, secret_values

BEAT, STOP, HANG = b"beat\n", b"stop\n", b"hang\n"
OUTPUT, EVIDENCE, ON_HANG, REPLY = "output", "evidence", "on-hang", "reply"

_MARK = b"@gate"
_FRAME_BYTES = 720


@dataclass(frozen=True)
class Preflight:
    addresses: dict[str, str]  # what each node's name resolves to; empty where it does not
    gpus: int
    paths: tuple[str, ...] = ()  # that launches mount
    containers: bool = False
    waived: tuple[str, ...] = ()
    live_jobs: Optional[tuple[str, ...]] = None  # None: Slurm could not be asked


@dataclass(frozen=True)
class Staging:
    build: Build
    tools: str
    leader: bool
    variables: tuple[str, ...]


@dataclass(frozen=True)
class LaunchOrder:
    name: str
    launcher: LaunchSettings
    command: tuple[str, ...]
    env: dict[str, str]
    files: str  # the folder that each task works in a copy of
    output: str
    leftovers: str  # gets what else the command wrote
    shared: Optional[str] = None
    wants_evidence: bool = False
    staged: dict[str, StagedBuild] = field(default_factory=dict)  # by node; empty with no image


@dataclass(frozen=True)
class Order:
    """With none of the three tasks, the agent cleans up after the job."""

    job: str
    site: NodeSite
    preflight: Optional[Preflight] = None
    staging: Optional[Staging] = None
    launch: Optional[LaunchOrder] = None


@dataclass(frozen=True)
class Reply:
    kind: str  # hello, exited (the launch's command) or done
    status: int = 0
    faults: tuple[Cause, ...] = ()
    warnings: tuple[str, ...] = ()
    address: Optional[str] = None
    staged: Optional[StagedBuild] = None
    outputs: tuple[str, ...] = ()  # result files that the loop should wait to see


def json_line(record: object) -> bytes:
    return json.dumps(encode(record)).encode() + b"\n"


def receipt(rank: int) -> bytes:
    """The word that says that all of a task's output has arrived."""
    return b"got %d\n" % rank


def frames(rank: int, channel: str, data: bytes) -> bytes:
    head = b"%s %d %s " % (_MARK, rank, channel.encode())
    parts = (data[at : at + _FRAME_BYTES] for at in range(0, len(data), _FRAME_BYTES))
    return b"".join(head + base64.b64encode(part) + b"\n" for part in parts)


def unframe(line: bytes) -> tuple[int, str, bytes] | None:
    """None for a line that is not an agent's, such as a prolog's."""
    try:
        mark, rank, channel, data = line.split(b" ")
        return (int(rank), channel.decode(), base64.b64decode(data)) if mark == _MARK else None
    except ValueError:
        return None


# One `srun` step, with an agent in each task.

_TICK = 0.25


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
        # A site's WaitTime would end the step soon after its first task.
        "--wait=0",
        # A step that is stuck on a dead node must not block the next.
        "--overlap",
    ]


class NodeStep:
    def __init__(
        self, order: Order, nodes: Sequence[str], tasks_per_node: int = 1, mpi: str = "none"
    ) -> None:
        self.tasks = [node for node in nodes for _ in range(tasks_per_node)]
        self.replies: dict[str, dict[int, Reply]] = defaultdict(dict)  # by kind, then by rank
        self._complaints = b""
        self._received = b""
        self._partial_replies: dict[int, bytes] = defaultdict(bytes)
        self._unsent = json_line(order)
        self._beat_at = 0.0
        options = [*srun_options(len(nodes), tasks_per_node, mpi), f"--nodelist={','.join(nodes)}"]
        agent = [order.site.python, "-I", sys.argv[0], "node"]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                ["srun", *options, *agent], stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise GateError(CauseKind.CLUSTER, f"cannot start srun: {error.strerror}") from error
        self._stdin, self._stdout, self._stderr = (
            cast("IO[bytes]", stream).fileno()
            for stream in (self._process.stdin, self._process.stdout, self._process.stderr)
        )
        os.set_blocking(self._stdin, False)
        self._open = [self._stdout, self._stderr]

    @property
    def running(self) -> bool:
        return bool(self._open)

    @property
    def complaint(self) -> str:
        """The last of what srun itself, or an agent that crashed, had to say."""
        return "; ".join(self._complaints.decode(errors="replace").strip().splitlines()[-3:])

    def lacking(self, kind: str) -> list[str]:
        """The nodes that have not given this reply."""
        silent = (node for rank, node in enumerate(self.tasks) if rank not in self.replies[kind])
        return list(dict.fromkeys(silent))

    def tell(self, word: bytes) -> None:
        self._unsent += word

    def poll(self) -> list[Chunk]:
        """Waits a moment at most."""
        if time.monotonic() - self._beat_at >= 1:
            self._beat_at = time.monotonic()
            self.tell(BEAT)
        if self._unsent:
            with suppress(BlockingIOError, BrokenPipeError):
                self._unsent = self._unsent[os.write(self._stdin, self._unsent) :]
        chunks = []
        for stream in select.select(self._open, [], [], _TICK)[0]:
            data = os.read(stream, 1 << 20)
            if not data:
                self._open.remove(stream)
            elif stream == self._stdout:
                chunks += self._unframed(data)
            else:
                self._complaints = (self._complaints + data)[-4096:]
                with suppress(OSError):
                    os.write(sys.stderr.fileno(), data)
        return chunks

    def _unframed(self, data: bytes) -> list[Chunk]:
        *lines, self._received = (self._received + data).split(b"\n")
        by_task: dict[tuple[int, str], list[bytes]] = defaultdict(list)
        for rank, channel, payload in filter(None, map(unframe, lines)):
            by_task[rank, channel].append(payload)
        chunks = []
        for (rank, channel), payloads in by_task.items():
            if channel == REPLY:
                self._take_replies(rank, b"".join(payloads))
            else:
                chunks.append(Chunk(self.tasks[rank], channel, b"".join(payloads)))
        return chunks

    def _take_replies(self, rank: int, data: bytes) -> None:
        *lines, self._partial_replies[rank] = (self._partial_replies[rank] + data).split(b"\n")
        for line in lines:
            reply = decode(Reply, json.loads(line))
            self.replies[reply.kind][rank] = reply
            if reply.kind == "done":
                self.tell(receipt(rank))

    def close(self, patience: float = 1) -> None:
        """Asks the agents to stop, and then has Slurm kill what is left."""
        self.tell(STOP)
        deadline = time.monotonic() + patience
        while self.running and time.monotonic() < deadline:
            self.poll()
        for end in (self._process.terminate, self._process.kill):
            if self.running:
                end()
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=3)
                return


# Keeps the values of secrets out of what a run saves.


def redact_files(folder: Path, secrets: Mapping[str, bytes], largest: int) -> None:
    for file in list(folder.rglob("*")) if secrets else []:
        if file.is_file() and not file.is_symlink() and file.stat().st_size <= largest:
            content = file.read_bytes()
            if (clean := redact(content, secrets)) != content:
                write_bytes(file, clean)


# Time that stands still while Slurm has the job suspended, so that no deadline passes then.

_LONGEST_TICK = 2.0


class WorkingClock:
    """It must be read at least once a second."""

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


# An agent's end of the line to the loop.

STDIN = 0
_RECEIPT_SECONDS = 60


class Link:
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

    def outlast_signals(self) -> None:
        """So that there is time to end the container when Slurm ends the job."""

        def note(number: int, frame: object) -> None:
            self.signalled = True

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, note)

    def words(self) -> list[bytes]:
        """Call when standard input is readable. Its end means stop."""
        data = self._received + (os.read(STDIN, 4096) or STOP)
        whole, newline, self._received = data.rpartition(b"\n")
        return (whole + newline).splitlines(keepends=True)

    def send(self, channel: str, data: bytes) -> None:
        try:
            sys.stdout.buffer.write(frames(self.rank, channel, redact(data, self.secrets)))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            self.signalled = True

    def reply(self, reply: Reply) -> None:
        self.send(REPLY, json_line(reply))

    def await_receipt(self) -> None:
        """A word that reaches an ended step resets its connection, and srun loses unread output."""
        heard = self._received
        while receipt(self.rank) not in heard and not self.signalled:
            ready = select.select([STDIN], [], [], _RECEIPT_SECONDS)[0]
            if not ready or not (data := os.read(STDIN, 4096)):
                return
            heard += data

"""One `srun` step, with an agent in each task."""

from __future__ import annotations

import json
import os
import select
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, NamedTuple, cast

from gate.allocation import wire
from gate.allocation.wire import Order, Reply
from gate.model.errors import GateError
from gate.model.storage import decode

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
        self._unsent = wire.json_line(order)
        self._beat_at = 0.0
        options = [*srun_options(len(nodes), tasks_per_node, mpi), f"--nodelist={','.join(nodes)}"]
        agent = [order.site.python, "-I", sys.argv[0], "node"]
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                ["srun", *options, *agent], stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise GateError("cluster", f"cannot start srun: {error.strerror}") from error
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
            self.tell(wire.BEAT)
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
        for rank, channel, payload in filter(None, map(wire.unframe, lines)):
            by_task[rank, channel].append(payload)
        chunks = []
        for (rank, channel), payloads in by_task.items():
            if channel == wire.REPLY:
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
                self.tell(wire.receipt(rank))

    def close(self, patience: float = 1) -> None:
        """Asks the agents to stop, and then has Slurm kill what is left."""
        self.tell(wire.STOP)
        deadline = time.monotonic() + patience
        while self.running and time.monotonic() < deadline:
            self.poll()
        for end in (self._process.terminate, self._process.kill):
            if self.running:
                end()
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=3)
                return

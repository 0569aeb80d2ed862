"""An agent's end of the line to the loop."""

from __future__ import annotations

import json
import os
import select
import signal
import sys

from gate.allocation import wire
from gate.allocation.redacting import redacted, secret_values
from gate.allocation.wire import Order, Reply
from gate.model.storage import decode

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
        data = self._received + (os.read(STDIN, 4096) or wire.STOP)
        whole, newline, self._received = data.rpartition(b"\n")
        return (whole + newline).splitlines(keepends=True)

    def send(self, channel: str, data: bytes) -> None:
        try:
            sys.stdout.buffer.write(wire.frames(self.rank, channel, redacted(data, self.secrets)))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            self.signalled = True

    def reply(self, reply: Reply) -> None:
        self.send(wire.REPLY, wire.json_line(reply))

    def await_receipt(self) -> None:
        """A word that reaches an ended step resets its connection, and srun loses unread output."""
        heard = self._received
        while wire.receipt(self.rank) not in heard and not self.signalled:
            ready = select.select([STDIN], [], [], _RECEIPT_SECONDS)[0]
            if not ready or not (data := os.read(STDIN, 4096)):
                return
            heard += data

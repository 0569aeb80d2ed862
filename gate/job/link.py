"""An agent's end of the line to the loop. `job/protocol.py` has what is said on it."""

from __future__ import annotations

import json
import os
import select
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from gate.core.rundir import decode
from gate.core.secrets import find_secrets, redact
from gate.core.tracing import declare_secrets, start_tracing
from gate.job.protocol import (
    BEAT,
    HANG,
    HOLD,
    REPLY,
    STOP,
    TRACE,
    WHO_WAITS,
    Order,
    Reply,
    WorkingClock,
    frame,
    json_line,
    receipt,
)

_STDIN, _STDOUT = 0, 1
_LOOP_SILENCE_SECONDS = 300  # after which the loop is taken for dead
_RECEIPT_SECONDS = 60


class Link:
    """Reads the order, hears the loop's words, and sends messages and the agent's log of calls."""

    def __init__(self) -> None:
        self.rank = int(os.environ["SLURM_PROCID"])
        self.node = os.environ["SLURMD_NODENAME"]
        self.signalled = False  # the job step is being ended, or the loop is gone
        self.stop_word: bytes | None = None  # STOP or HANG, once the loop has said it
        self.on_hold = False  # the loop has no room for more of the logs
        self.asked_who_waits = False
        self.queued = 0  # the bytes that wait to be sent
        self._outbox: deque[bytes] = deque()
        self._outbox_changed = threading.Condition()
        self._in_background = self._has_receipt = self._closed = False
        self._clock, self._heard_at = WorkingClock(), 0.0
        self._received = b""
        while b"\n" not in self._received:
            self._received += os.read(_STDIN, 1 << 16) or sys.exit("gate: no command came")
        line, _, rest = self._received.partition(b"\n")
        self._take_words(rest)
        self.order = decode(Order, json.loads(line))
        self.secrets = find_secrets(self.order.site.secrets, self.order.site.secret_files)
        declare_secrets(self.order.site.secrets)
        start_tracing(self.node, lambda text: self.send(TRACE, text.encode()))

    @property
    def is_cut_off(self) -> bool:
        """Whether the loop may be gone."""
        return self.signalled or self._closed

    def survive_signals(self) -> None:
        """Only note a signal from now on, so that there is time to end the container."""

        def note(number: int, frame: object) -> None:
            self.signalled = True

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, note)

    def listen(self, seconds: float) -> None:
        """Wait so long for the loop's words, and note them. The end of the input means STOP."""
        if select.select([] if self._closed else [_STDIN], [], [], seconds)[0]:
            data = os.read(_STDIN, 4096)
            self._closed, self._heard_at = not data, self._clock.now()
            self._take_words(self._received + (data or BEAT + STOP))
        elif self._clock.now() - self._heard_at > _LOOP_SILENCE_SECONDS:
            self.signalled = True

    def _take_words(self, data: bytes) -> None:
        whole, newline, self._received = data.rpartition(b"\n")
        for word in (whole + newline).splitlines(keepends=True):
            if word in (STOP, HANG):
                self.stop_word = self.stop_word or word
            elif word in (BEAT, HOLD):
                self.on_hold = word == HOLD
            elif word == WHO_WAITS:
                self.asked_who_waits = True
            elif word == receipt(self.rank):
                self._has_receipt = True

    def reply(self, reply: Reply) -> None:
        self.send(REPLY, redact(json_line(reply), self.secrets))

    def send(self, channel: str, message: bytes) -> None:
        """Send the loop a message, which must hold no secret."""
        frames = frame(self.rank, channel, message)
        with self._outbox_changed:
            if self._in_background or self._outbox:
                self._outbox.append(frames)
                self.queued += len(frames)
                self._outbox_changed.notify_all()
            else:
                self._write(frames)

    @contextmanager
    def sending_in_background(self) -> Iterator[None]:
        """Leave the writing to a thread, so that a stalled srun holds up nothing in the block."""
        self._in_background = True
        threading.Thread(target=self._empty_outbox, daemon=True).start()
        try:
            yield
        finally:
            with self._outbox_changed:
                self._in_background = False
                self._outbox_changed.notify_all()

    def _empty_outbox(self) -> None:
        while True:
            with self._outbox_changed:
                self._outbox_changed.wait_for(lambda: self._outbox or not self._in_background)
                if not self._outbox:
                    return
            # It stays in the outbox meanwhile, so that no later message overtakes it.
            self._write(self._outbox[0])
            with self._outbox_changed:
                self.queued -= len(self._outbox.popleft())
                self._outbox_changed.notify_all()

    def _write(self, frames: bytes) -> None:
        unsent = memoryview(frames)
        try:
            while unsent:
                unsent = unsent[os.write(_STDOUT, unsent) :]
        except BrokenPipeError:
            self.signalled = True

    def await_receipt(self) -> None:
        """Wait until the loop has every message.

        A word that reaches an ended job step resets its connection, and srun loses unread output.
        """
        with self._outbox_changed:
            self._outbox_changed.wait_for(lambda: not self._outbox)
        began = self._clock.now()
        while not (self._has_receipt or self._closed or self.signalled):
            self.listen(1)
            if self._clock.now() - max(began, self._heard_at) > _RECEIPT_SECONDS:
                return

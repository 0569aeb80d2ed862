"""Saves the nodes' logs in the run's folder while a launch runs, without making the loop wait.

That folder is on a shared file system, which can stall. So a thread does the writing, and the
loop goes on hearing the agents and giving them its words.
"""

from __future__ import annotations

import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from gate.core.team import share
from gate.job.protocol import Piece

_ERRAND_BYTES = 2000  # what Python needs to hold one, beside its data


class Archive:
    """Does the loop's writing in order, in the background. `scratch` is on the node's own disk."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._writer = ThreadPoolExecutor(1)
        self._errands: deque[tuple[Future[None], int]] = deque()
        self._copies: dict[Path, _Copy] = {}
        self._waiting = 0
        self.longest_stall = 0.0  # the seconds that the slowest write took

    def add(self, path: Path, piece: Piece) -> None:
        """Have a piece written into the copy of a node's log."""
        self.do(partial(self._write, path, piece), len(piece.data))

    def do(self, errand: Callable[[], None], size: int = 0) -> Future[None]:
        """Have a function called once all that came before it is written."""
        future = self._writer.submit(self._time, errand)
        self._errands.append((future, size + _ERRAND_BYTES))
        self._waiting += size + _ERRAND_BYTES
        return future

    def backlog(self) -> int:
        """Return how many bytes wait to be written. It raises the error of a write that failed."""
        while self._errands and self._errands[0][0].done():
            future, size = self._errands.popleft()
            self._waiting -= size
            future.result()
        return self._waiting

    def close(self) -> None:
        """Wait until everything is written."""
        self.do(self._close_copies)
        self._writer.shutdown()
        self.backlog()

    def _time(self, errand: Callable[[], None]) -> None:
        began = time.monotonic()
        errand()
        self.longest_stall = max(self.longest_stall, time.monotonic() - began)

    def _write(self, path: Path, piece: Piece) -> None:
        if path not in self._copies:
            self._copies[path] = _Copy(path, self._scratch)
        self._copies[path].write(piece)

    def _close_copies(self) -> None:
        with ExitStack() as stack:  # all of them, even if one reports a full disk
            for copy in self._copies.values():
                stack.callback(copy.close)


class _Copy:
    """Follows a log on a node.

    When the cap has dropped the log's middle, the node sends the new end. That replaces the old
    one only once it is all here, so a node that dies meanwhile keeps the lines that had come.
    """

    def __init__(self, path: Path, scratch: Path) -> None:
        self._file, self._scratch = path.open("wb"), scratch
        share(path)
        self._new_end: IO[bytes] | None = None
        self._new_end_at = 0

    def write(self, piece: Piece) -> None:
        if self._new_end is None and piece.offset < self._file.tell():
            self._new_end = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            self._new_end_at = piece.offset
        if self._new_end is None:
            self._file.write(piece.data)
        else:
            self._new_end.seek(piece.offset - self._new_end_at)
            self._new_end.write(piece.data)
            self._new_end.truncate()
            if piece.offset + len(piece.data) == piece.size:
                self._replace_end(self._new_end)
        self._file.flush()

    def _replace_end(self, new_end: IO[bytes]) -> None:
        with new_end:
            new_end.seek(0)
            self._file.seek(self._new_end_at)
            shutil.copyfileobj(new_end, self._file)
            self._file.truncate()
        self._new_end = None

    def close(self) -> None:
        if self._new_end:
            self._new_end.close()
        self._file.close()

"""A queue of output between a command that must never wait and a reader that may be slow."""

from __future__ import annotations

import os
import struct
import tempfile
import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

_MEMORY_BYTES = 4 << 20
_DISK_BYTES = 1 << 30
_SEGMENT_BYTES = 16 << 20  # the disk gets its room back in pieces of this size
_ENTRY_BYTES = 200  # what Python needs to hold a block, beside its text
_HEADER = struct.Struct("dqq")  # before each block on disk: its time, the gap, its length


class Block(NamedTuple):
    printed_at: float  # by time.monotonic
    gap: int  # the bytes just before it for which there was no room
    data: bytes


@dataclass
class _Segment:
    file: IO[bytes]
    written: int = 0
    read: int = 0


class Spool:
    """Holds blocks in order: a few megabytes in memory, and the rest in nameless files.

    `put` never waits for the reader. What fits in neither place is dropped, and counted.
    """

    def __init__(self, folder: Path, memory: int = _MEMORY_BYTES, disk: int = _DISK_BYTES) -> None:
        self._folder, self._memory_room, self._disk_room = folder, memory, disk
        self._blocks: deque[Block] = deque()  # all older than those on disk
        self._segments: deque[_Segment] = deque()
        self._changed = threading.Condition()
        self._gap = 0
        self.is_closed = False
        self.waiting = 0  # bytes
        self.dropped = 0

    @property
    def exhausted(self) -> bool:
        """Whether it is closed, and every block has been taken."""
        return self.is_closed and not self.waiting

    def put(self, data: bytes) -> None:
        if not data:
            return
        with self._changed:
            block = Block(time.monotonic(), self._gap, data)
            if self._keep_in_memory(block) or self._keep_on_disk(block):
                self.waiting += len(data)
                self._gap = 0
                self._changed.notify()
            else:
                self.dropped += len(data)
                self._gap += len(data)

    def close(self) -> None:
        """Say that no more will be put."""
        with self._changed:
            self.is_closed = True
            self._changed.notify()

    def take(self, timeout: float) -> Block | None:
        """Return the oldest block, or None if none comes in time."""
        with self._changed:
            self._changed.wait_for(lambda: self.waiting or self.is_closed, timeout)
            if not self.waiting:
                return None
            if self._blocks:
                block = self._blocks.popleft()
                self._memory_room += len(block.data) + _ENTRY_BYTES
            else:
                block = self._take_from_disk()
            self.waiting -= len(block.data)
            return block

    def _keep_in_memory(self, block: Block) -> bool:
        size = len(block.data) + _ENTRY_BYTES
        if self._segments or size > self._memory_room:
            return False
        self._blocks.append(block)
        self._memory_room -= size
        return True

    def _keep_on_disk(self, block: Block) -> bool:
        entry = _HEADER.pack(block.printed_at, block.gap, len(block.data)) + block.data
        if len(entry) > self._disk_room:
            return False
        try:
            is_new = not self._segments or self._segments[-1].written >= _SEGMENT_BYTES
            segment = self._new_segment() if is_new else self._segments[-1]
            if os.pwrite(segment.file.fileno(), entry, segment.written) < len(entry):
                return False
        except OSError:
            return False  # the node's disk is full
        if is_new:
            self._segments.append(segment)
        segment.written += len(entry)
        self._disk_room -= len(entry)
        return True

    def _new_segment(self) -> _Segment:
        return _Segment(tempfile.TemporaryFile(dir=self._folder, buffering=0))

    def _take_from_disk(self) -> Block:
        segment = self._segments[0]
        file = segment.file.fileno()
        printed_at, gap, length = _HEADER.unpack(os.pread(file, _HEADER.size, segment.read))
        data = os.pread(file, length, segment.read + _HEADER.size)
        segment.read += _HEADER.size + length
        if segment.read == segment.written:
            self._segments.popleft().file.close()
            self._disk_room += segment.written
        return Block(printed_at, gap, data)

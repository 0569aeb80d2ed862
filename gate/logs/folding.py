"""Writes a node's log as it arrives, with repeats folded and its size capped."""

from __future__ import annotations

import io
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gate.logs.failures import WARNING, any_of, excerpt
from gate.logs.lines import LineBuffer, plain_text, shortened
from gate.logs.sieve import NOTE, Role, Sieve, shape_of

# How many copies are written before the rest are only counted.
_WARNING_COPIES = 1
_OTHER_COPIES = 20  # enough for each rank of a node to show its traceback
_RENUMBERED_COPIES = 1000  # lines that differ in numbers that might mean something
_TRACKED_LINES = 20_000

# How far into the cap each kind of line is kept from the start, and the share left for the tail.
_HEAD_SHARE = 0.3
_EVIDENCE_SHARE = 0.45
_RECORD_SHARE = 0.6
_TAIL_SHARE = 0.3
_SMALLEST_CAP = 1024  # leaves room for the note between the two

_EVIDENCE = any_of(
    r"(?:[RN]CCL|HIP|ROCm) version|Librccl path|Hostname +:",
    r"Using network|via NET/|NET/\w+ : (?:Using|No device)",
    r"Config param |Num_devices: |Final backend args|Primus-specific parameters|arguments -{5}",
    r" \.{3,} \S|: .{0,200} \((?:int|float|bool|str|list|dict|NoneType)\)$",  # argument dumps
    r": {3,}\S+ *$",  # the rows of a serving summary
)
_TIME_AND_PLACE = any_of(
    r"\d[-\d/]{3,9}[ T]\d\d:\d\d:\d\d[.,\d]*(?: +\d+ )?",  # with glog's thread
    r"\d\d:\d\d:\d\d[.,\d]*",
    r"(?i:rank|pid|tid|process|node|gpu|device)[-_ =:]*\d+(?:/\d+)?",
    r"\[ *[\d.]+\]|:\d+:\d+|0x[0-9a-f]+|^ *\d+: ",
)


def _is_evidence(text: str) -> bool:
    return bool(_EVIDENCE.search(text)) and not WARNING.search(text)


@dataclass
class _Repeat:
    example: str
    allowed: float
    seen: int = 0
    next_note: int = 1000


class FoldedLog:
    def __init__(self, path: Path, cap_bytes: int) -> None:
        self._path = path
        self._cap = max(cap_bytes, _SMALLEST_CAP)
        self._file = path.open("wb")
        self._buffer = LineBuffer()
        self._sieve = Sieve()
        self._repeats: dict[int, _Repeat] = {}  # by hash, so that long lines cost no more
        self._records = 0
        self._output: list[bytes] = []
        self._settled = 0  # the bytes before this offset are kept for good
        self._left_out = 0

    def write(self, chunk: bytes) -> None:
        block = self._buffer.whole_lines(chunk)
        for line, shape in zip(io.BytesIO(block), io.BytesIO(shape_of(block))):
            if self._keeps(line, shape):
                self._output.append(shortened(line))
        self._flush()

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            self._settle_counts()
            self._output.append(self._buffer.last_line())  # last, so that it still looks cut
            self._flush()

    def _keeps(self, line: bytes, shape: bytes) -> bool:
        role = self._sieve.role(line, shape)
        if role is Role.RECORD:
            self._records += 1
            return True
        # A failure that recurs after a step is news: the first was survived, this may not be.
        key = hash((shape, self._records) if role is Role.SIGN else shape)
        repeat = self._repeats.get(key)
        if repeat is None:
            text = plain_text(line)
            allowed = _OTHER_COPIES if role is Role.SIGN else _RENUMBERED_COPIES
            repeat = self._track(key, text, math.inf if _is_evidence(text) else allowed)
        if not self._count(repeat):
            return False
        return repeat.allowed != _RENUMBERED_COPIES or self._keeps_wording(plain_text(line))

    def _keeps_wording(self, text: str) -> bool:
        if text.isspace():
            return True
        # In a tuple, since a string and the same bytes have one hash.
        key = hash((_TIME_AND_PLACE.sub("", text),))
        allowed = _WARNING_COPIES if WARNING.search(text) else _OTHER_COPIES
        return self._count(self._repeats.get(key) or self._track(key, text, allowed))

    def _track(self, key: int, text: str, allowed: float) -> _Repeat:
        if len(self._repeats) >= _TRACKED_LINES:
            self._settle_counts()
        repeat = self._repeats[key] = _Repeat(excerpt(text), allowed)
        return repeat

    def _count(self, repeat: _Repeat) -> bool:
        repeat.seen += 1
        if repeat.seen - repeat.allowed == repeat.next_note:
            self._note(f"{repeat.next_note} more so far like: {repeat.example}")
            repeat.next_note *= 10
        return repeat.seen <= repeat.allowed

    def _settle_counts(self) -> None:
        for repeat in self._repeats.values():
            if repeat.seen > repeat.allowed:
                self._note(f"folded {repeat.seen - repeat.allowed} more like: {repeat.example}")
        self._repeats.clear()

    def _note(self, text: str) -> None:
        self._output.append(f"{NOTE}{text}]\n".encode())

    def _flush(self) -> None:
        output, self._output = self._output, []
        self._file.writelines(output)
        self._file.flush()
        size = self._file.tell()
        if size > self._cap:
            with self._path.open("rb") as source:
                self._drop_middle(source, size)

    def _drop_middle(self, source: BinaryIO, size: int) -> None:
        """Moves the tail up in place, so that the file is always there and needs no more disk."""
        position = source.seek(self._settled + len(self._gap_note()))
        self._file.seek(self._settled)
        while size - position > self._cap * _TAIL_SHARE and (line := source.readline()):
            position += len(line)
            if self._settled + len(line) <= self._cap * self._share(line) and line[-1:] == b"\n":
                self._settled += self._file.write(line)
            else:
                self._left_out += len(line)
        self._file.write(self._gap_note())
        shutil.copyfileobj(source, self._file)
        self._file.truncate()
        self._file.flush()

    def _share(self, line: bytes) -> float:
        if self._sieve.role(line, shape_of(line)) is not Role.NOISE:
            return _RECORD_SHARE
        if line.startswith(NOTE.encode()) or _is_evidence(plain_text(line)):
            return _EVIDENCE_SHARE
        return 0 if self._left_out else _HEAD_SHARE

    def _gap_note(self) -> bytes:
        note = f"{NOTE}{self._left_out} bytes left out above, to stay under the cap]\n"
        return note.encode() if self._left_out else b""

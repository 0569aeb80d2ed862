"""De-duplicates logs: picks out the lines that the reader needs, and saves a log without repeats.

A line's shape is the line without its digits, hexadecimal ones included. The copies of a warning
share a shape whatever their time, rank or address, so patterns run once for each shape and a
flood is passed over without any Python code running for each line. Text in which every line has a
new shape is still read in bounded memory, but far more slowly, and only the cap bounds its size.
"""

from __future__ import annotations

import io
import math
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import BinaryIO

from gate.logs.base import NOTE as NOTE
from gate.logs.base import LineBuffer, plain_text, shorten, without_note
from gate.logs.failures import NUMBERED_CUE, RESTART_CUE, WARNING, any_of, read_sign
from gate.logs.formats import FORMATS
from gate.logs.quoting import excerpt

_DIGITS = b"0123456789abcdef"
_CACHE_BYTES = 8 << 20
_ENTRY_BYTES = 100
_FLOOD_SHARE = 0.05  # of its lines; a block with no more shapes than that is a flood of repeats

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


class Role(Enum):
    """What a line means to the reader."""

    NOISE = 0  # says nothing about steps, points or failures
    SIGN = 1  # states a failure; a copy adds nothing until the run has made progress
    RECORD = 2  # its numbers count, so every copy is read


def _shape_of(data: bytes) -> bytes:
    return data.translate(None, _DIGITS)


def role_of(text: str) -> Role:
    text = without_note(text)
    if NUMBERED_CUE.search(text) or any(each.cue.search(text) for each in FORMATS.values()):
        return Role.RECORD
    return Role.SIGN if read_sign(text) or RESTART_CUE.search(text) else Role.NOISE


class Sieve:
    """Finds the lines that matter, with a bounded cache of each shape's role."""

    def __init__(
        self, classify: Callable[[str], Role], wants: Callable[[str], bool] | None = None
    ) -> None:
        self._classify, self._wants = classify, wants
        self._roles: dict[bytes, Role] = {}
        self._cached_bytes = 0

    def role(self, line: bytes, shape: bytes) -> Role:
        if self._wants and self._wants(without_note(plain_text(line))):
            return Role.RECORD
        role = self._roles.get(shape)
        if role is None:
            if self._cached_bytes > _CACHE_BYTES:
                self._roles.clear()
                self._cached_bytes = 0
            role = self._roles[shape] = self._classify(plain_text(line))
            self._cached_bytes += len(shape) + _ENTRY_BYTES
        return role

    def sift(self, block: bytes) -> Iterator[str]:
        """Yield a block's records and, between them, each distinct sign of failure."""
        shapes = _shape_of(block)
        if self._wants:  # lines of one shape may differ in their role
            for line, shape in zip(io.BytesIO(block), io.BytesIO(shapes)):
                if self.role(line, shape) is not Role.NOISE:
                    yield plain_text(line)
            return
        distinct = set(io.BytesIO(_one_period(shapes)))
        roles = {shape: self._roles.get(shape) for shape in distinct}
        wanted = {shape for shape, role in roles.items() if role is not Role.NOISE}
        only_signs = all(roles[shape] is Role.SIGN for shape in wanted)
        passed: set[bytes] = set()
        for line, shape in zip(io.BytesIO(block), io.BytesIO(shapes)):
            if not wanted or (only_signs and len(passed) == len(wanted)):
                return
            if shape not in wanted or shape in passed:
                continue
            role = self.role(line, shape)
            if role is Role.NOISE:
                wanted.remove(shape)
                continue
            if role is Role.RECORD:
                passed.clear()
            else:
                passed.add(shape)
            yield plain_text(line)


def _one_period(block: bytes) -> bytes:
    """Return the lines that a block repeats from its start to its end, or else all of it."""
    first_line = block[: block.find(b"\n") + 1]
    period = block.find(b"\n" + first_line, 0, 1 << 13) + 1
    return block[:period] if period and block.startswith(memoryview(block)[period:]) else block


def skim(
    block: bytes, cue: re.Pattern[str] | None, wants: Callable[[str], bool] | None = None
) -> bytes:
    """Return a block's cued or wanted lines and, if it mostly repeats, one of each shape."""
    lines, shapes = list(io.BytesIO(block)), list(io.BytesIO(_shape_of(block)))
    firsts = dict(zip(reversed(shapes), reversed(range(len(shapes)))))
    kept = set(firsts.values()) if len(firsts) <= _FLOOD_SHARE * len(shapes) else set()
    if cued := {shape for shape, at in firsts.items() if cue and cue.search(plain_text(lines[at]))}:
        kept.update(at for at, shape in enumerate(shapes) if shape in cued)
    if wants:
        kept.update(at for at, line in enumerate(lines) if wants(plain_text(line)))
    return b"".join(lines[at] for at in sorted(kept))


@dataclass
class _Repeat:
    example: str
    allowed: float
    seen: int = 0
    next_note: int = 1000


class DedupedLog:
    """Writes a node's log as it arrives, with repeats counted and its size capped.

    Given the `sieve` of the log's reader, it does not classify the lines a second time. The file
    only grows, except where the cap drops its middle: `on_rewrite` is then told from which offset.
    """

    def __init__(
        self,
        path: Path,
        cap_bytes: int,
        sieve: Sieve | None = None,
        on_rewrite: Callable[[int], None] = lambda offset: None,
    ) -> None:
        self.size = 0
        self._path, self._on_rewrite = path, on_rewrite
        self._cap = max(cap_bytes, _SMALLEST_CAP)
        self._file = path.open("wb")
        self._buffer = LineBuffer()
        self._sieve = sieve or Sieve(role_of)
        self._repeats: dict[int, _Repeat] = {}  # by hash, so that long lines cost no more
        self._records = 0
        self._output: list[bytes] = []
        self._settled = 0  # the bytes before this offset are kept for good
        self._left_out = 0

    def write(self, chunk: bytes) -> None:
        block = self._buffer.take_whole_lines(chunk)
        for line, shape in zip(io.BytesIO(block), io.BytesIO(_shape_of(block))):
            if self._admit(line, shape):
                self._output.append(shorten(line))
        self._flush()

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            self._write_counts()
            self._output.append(self._buffer.take_last_line())  # last, so that it still looks cut
            self._flush()

    def _admit(self, line: bytes, shape: bytes) -> bool:
        """Count a line among those of its shape, and return whether to write it."""
        role = self._sieve.role(line, shape)
        if role is Role.RECORD:
            self._records += 1
            return True
        # A failure that recurs after a step is kept: the first was survived, this may not be.
        key = hash((shape, self._records) if role is Role.SIGN else shape)
        repeat = self._repeats.get(key)
        if repeat is None:
            text = plain_text(line)
            allowed = _OTHER_COPIES if role is Role.SIGN else _RENUMBERED_COPIES
            repeat = self._track(key, text, math.inf if _is_evidence(text) else allowed)
        if not self._count(repeat):
            return False
        return repeat.allowed != _RENUMBERED_COPIES or self._admit_wording(plain_text(line))

    def _admit_wording(self, text: str) -> bool:
        """Do the same among the lines that differ from it only in time and place."""
        if text.isspace():
            return True
        # In a tuple, since a string and the same bytes have one hash.
        key = hash((_TIME_AND_PLACE.sub("", text),))
        allowed = _WARNING_COPIES if WARNING.search(text) else _OTHER_COPIES
        return self._count(self._repeats.get(key) or self._track(key, text, allowed))

    def _track(self, key: int, text: str, allowed: float) -> _Repeat:
        if len(self._repeats) >= _TRACKED_LINES:
            self._write_counts()
        repeat = self._repeats[key] = _Repeat(excerpt(text), allowed)
        return repeat

    def _count(self, repeat: _Repeat) -> bool:
        """Count one more copy, and return whether it is still allowed."""
        repeat.seen += 1
        if repeat.seen - repeat.allowed == repeat.next_note:
            self._note(f"{repeat.next_note} more so far like: {repeat.example}")
            repeat.next_note *= 10
        return repeat.seen <= repeat.allowed

    def _write_counts(self) -> None:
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
            self._on_rewrite(self._settled)
            with self._path.open("rb") as source:
                self._drop_middle(source, size)
        self.size = self._file.tell()

    def _drop_middle(self, source: BinaryIO, size: int) -> None:
        """Move the tail up in place, so that the file is always there and needs no more disk."""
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
        """Return how far into the cap this line is still kept."""
        if self._sieve.role(line, _shape_of(line)) is not Role.NOISE:
            return _RECORD_SHARE
        if line.startswith(NOTE.encode()) or _is_evidence(plain_text(line)):
            return _EVIDENCE_SHARE
        return 0 if self._left_out else _HEAD_SHARE

    def _gap_note(self) -> bytes:
        note = f"{NOTE}{self._left_out} bytes left out above, to stay under the cap]\n"
        return note.encode() if self._left_out else b""


def _is_evidence(text: str) -> bool:
    """Return whether a proof may need this line, so that every copy is kept."""
    return bool(_EVIDENCE.search(text)) and not WARNING.search(text)

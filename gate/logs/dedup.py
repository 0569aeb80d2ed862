"""Tells the few lines that matter from the many that repeat.

A line's shape is the line without its digits, hexadecimal ones included. The copies of a warning
share a shape whatever their time, rank or address, so patterns run once for each shape and a
flood is passed over without any Python code running for each line.
"""

from __future__ import annotations

import io
import math
import re
import shutil
import string
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import BinaryIO, Optional

from gate.logs.base import LineBuffer, plain_text, shortened
from gate.logs.failures import EXIT_CUE, WARNING, any_of, excerpt, stated_failure
from gate.logs.formats import FORMATS

NOTE = "[gate: "  # starts the lines that folding adds
_DIGITS = b"0123456789abcdef"
_CACHE_BYTES = 8 << 20
_ENTRY_BYTES = 100


class Role(Enum):
    NOISE = 0
    SIGN = 1  # states a failure; a copy adds nothing until the run has made progress
    RECORD = 2  # its numbers count, so every copy is read


def shape_of(data: bytes) -> bytes:
    return data.translate(None, _DIGITS)


def role_of(text: str) -> Role:
    if text.startswith(NOTE):
        return Role.NOISE
    if EXIT_CUE.search(text) or any(each.cue.search(text) for each in FORMATS.values()):
        return Role.RECORD
    return Role.SIGN if stated_failure(text) else Role.NOISE


class Sieve:
    def __init__(self, judge: Callable[[str], Role] = role_of) -> None:
        self._judge = judge
        self._roles: dict[bytes, Role] = {}
        self._cached_bytes = 0
        self._floods = Floods()

    def role(self, line: bytes, shape: bytes) -> Role:
        role = self._roles.get(shape)
        if role is None:
            if self._cached_bytes > _CACHE_BYTES:
                self._roles.clear()
                self._cached_bytes = 0
            role = self._roles[shape] = self._judge(plain_text(line))
            self._cached_bytes += len(shape) + _ENTRY_BYTES
        return role

    def sift(self, block: bytes) -> Iterator[str]:
        """The records of a block of lines and, between them, each distinct sign of failure."""
        shapes = shape_of(block)
        distinct = set(io.BytesIO(self._floods.left_out_of(_one_period(shapes))))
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
                self._floods.learn(line, shape)
                continue
            if role is Role.RECORD:
                passed.clear()
            else:
                passed.add(shape)
            yield plain_text(line)


def _one_period(block: bytes) -> bytes:
    """The lines that a block repeats from its start to its end, or else all of it."""
    first_line = block[: block.find(b"\n") + 1]
    period = block.find(b"\n" + first_line, 0, 1 << 13) + 1
    return block[:period] if period and block.startswith(memoryview(block)[period:]) else block


# Warnings whose copies differ in more than digits: in a file's name, say, or an id.

_WORD_BYTES = f"{string.ascii_letters}_./+-".encode()
_WORD = re.escape(_WORD_BYTES)
# A word that had half this many harmless values is a name, more than any list of settings has.
_EXAMPLES = 2000
_MOST_WORDINGS = 50
_LONGEST_SHAPE = 1000
_HELD_BYTES = 32 << 20
_EXAMPLE_BYTES = 400


class Floods:
    """Learns each such warning as a pattern, which passes over a run of its copies in one match."""

    def __init__(self) -> None:
        self._examples: dict[bytes, set[bytes]] = {}  # by what lies between their words
        self._held_bytes = 0
        self._wordings: list[bytes] = []
        self._copies: Optional[re.Pattern[bytes]] = None

    def left_out_of(self, shapes: bytes) -> bytes:
        return self._copies.sub(b"\n", shapes) if self._copies else shapes

    def learn(self, line: bytes, shape: bytes) -> None:
        """From a line that was found to be noise."""
        full = len(self._wordings) == _MOST_WORDINGS
        if full or len(shape) > _LONGEST_SHAPE or not WARNING.search(plain_text(line)):
            return
        if self._held_bytes > _HELD_BYTES:
            self._examples.clear()
            self._held_bytes = 0
        self._held_bytes += len(shape) + _EXAMPLE_BYTES
        alike = self._examples.setdefault(shape.translate(None, _WORD_BYTES), set())
        alike.add(shape)
        if len(alike) == _EXAMPLES:
            self._wordings.append(_wording(alike))
            self._copies = re.compile(b"\n(?:%s)+" % b"|".join(self._wordings))
            alike.clear()


def _wording(shapes: Collection[bytes]) -> bytes:
    places = zip(*(re.split(b"([^%s])" % _WORD, shape) for shape in shapes))
    return b"".join(_any_of(set(place)) for place in places)


def _any_of(words: set[bytes]) -> bytes:
    if len(words) > _EXAMPLES / 2:
        return b"[%s]*" % _WORD
    return b"(?:%s)" % b"|".join(map(re.escape, sorted(words)))


# Writes a node's log as it arrives, with repeats folded and its size capped.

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


class DedupedLog:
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

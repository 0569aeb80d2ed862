"""Tells the few lines that matter from the many that repeat.

A line's shape is the line without its digits, hexadecimal ones included. The copies of a warning
share a shape whatever their time, rank or address, so patterns run once for each shape and a
flood is passed over without any Python code running for each line.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from enum import Enum

from gate.logs.failures import EXIT_CUE, stated_failure
from gate.logs.floods import Floods
from gate.logs.formats import FORMATS
from gate.logs.lines import plain_text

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

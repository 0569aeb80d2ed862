"""Reads a trace in Chrome's JSON format a piece at a time: one can be larger than the memory."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from gate.core.errors import InputError
from gate.logs.base import read_chunks

Event = dict[str, Any]

_SIGNATURE = re.compile(rb'"traceEvents"\s*:\s*\[')
_HEAD_BYTES = 4 << 20  # the lists of devices and process groups come first
_LONGEST_VALUE = 16 << 20
_SEPARATORS = re.compile(r"[\s,:]*")
_BETWEEN_EVENTS = re.compile(r"\}\s*,\s*\{")
_EVENT_START = re.compile(r'\{\s*"ph":')
_TAIL = 1 << 14  # where a piece's last whole event is looked for
# Kineto copies kernels' names as they are, control characters included.
_decode = json.JSONDecoder(strict=False).raw_decode


def is_trace(file: Path) -> bool:
    """Tell by its content whether a file is a trace, gzipped or not."""
    head = b""
    with suppress(InputError):
        for chunk in read_chunks(file):
            head += chunk
            if not head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
                return False
            if _SIGNATURE.search(head, max(0, len(head) - len(chunk) - 32)):
                return True
            if len(head) > _HEAD_BYTES:
                return False
    return False


def read_pieces(file: Path) -> Iterator[bytes]:
    """Yield a trace's bytes, cut only between objects, so that no secret is cut in two."""
    rest = b""
    for chunk in read_chunks(file):
        whole, mark, rest = (rest + chunk).rpartition(b"},")
        yield whole + mark
    yield rest


class TraceReader:
    """Yields a trace's events in batches. Once they are exhausted, `header` has its other keys.

    Events of the `unwanted` categories may be left out, which saves most of the time.
    """

    def __init__(self, file: Path, unwanted: Sequence[str] = ()) -> None:
        self.header: dict[str, Any] = {}
        self._pieces = codecs.iterdecode(read_chunks(file), "utf-8-sig", "replace")
        categories = "|".join(unwanted)
        self._unwanted = re.compile(rf'\s*(?:"[sf]"|"X",\s*"cat":\s*"(?:{categories})")')
        self._text = ""

    def batches(self) -> Iterator[list[Event]]:
        """Read the file to its end. It raises ValueError where that is cut short or no JSON."""
        self._skip("{")
        while not self._skip("}"):
            key = self._take_value()
            if key == "traceEvents" and self._skip("["):
                while not self._skip("]"):
                    yield self._take_batch() or [self._take_value()]
            else:
                self.header[key] = self._take_value()

    def _take_batch(self) -> list[Event]:
        """Decode all whole events at hand in one call, which is twice as quick as one by one."""
        if len(self._text) < _TAIL:
            self._read_more()
        text = self._text
        cuts = [m.start() + 1 for m in _BETWEEN_EVENTS.finditer(text, max(0, len(text) - _TAIL))]
        # A cut inside a string or an event's own list leaves that open, and so fails.
        for cut in reversed(cuts[-3:]):
            with suppress(ValueError):
                events, end = _decode(f"[{text[:cut]}]")
                self._text = text[cut if end == cut + 2 else end - 2 :]
                return list(events)
        events, at = [], 0
        with suppress(ValueError):
            while text.startswith("{", at):
                event, end = _decode(text, at)
                events.append(event)
                at = _after_separators(text, end)
        self._text = text[at:]
        return events

    def _take_value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, _after_separators(self._text, 0))
            except json.JSONDecodeError as error:
                problem = f"it is cut short or not JSON ({error.msg.lower().removesuffix(' at')})"
            else:
                if end < len(self._text):  # otherwise a number may go on in the next piece
                    self._text = self._text[end:]
                    return value
                problem = "it is cut short"
            if len(self._text) > _LONGEST_VALUE or not self._read_more():
                raise ValueError(problem)

    def _skip(self, mark: str) -> bool:
        """Pass over this character if it is the next one, and tell whether it was."""
        while (at := _after_separators(self._text, 0)) == len(self._text):
            if not self._read_more():
                raise ValueError("it is cut short")
        found = self._text.startswith(mark, at)
        self._text = self._text[at + found :]
        return found

    def _read_more(self) -> bool:
        piece = next(self._pieces, "")
        self._text += self._drop_unwanted(piece)
        return bool(piece)

    def _drop_unwanted(self, piece: str) -> str:
        """Cut out arrows and unwanted events, if each begins with its phase, as Kineto's do."""
        parts = _EVENT_START.split(piece)
        if len(parts) < 3 or len(parts) != piece.count('"ph"') + 1:
            return piece
        return '{"ph":'.join([parts[0], *filterfalse(self._unwanted.match, parts[1:-1]), parts[-1]])


def _after_separators(text: str, at: int) -> int:
    match = _SEPARATORS.match(text, at)
    return match.end() if match else at

"""Warnings whose copies differ in more than digits: in a file's name, say, or an id."""

from __future__ import annotations

import re
import string
from collections.abc import Collection
from typing import Optional

from gate.logs.failures import WARNING
from gate.logs.lines import plain_text

_WORD_BYTES = f"{string.ascii_letters}_./+-".encode()
_WORD = re.escape(_WORD_BYTES)
# A word that had half this many harmless values is a name, more than any list of settings has.
_EXAMPLES = 2000
_MOST_WORDINGS = 50
_LONGEST_SHAPE = 1000
_HELD_BYTES = 32 << 20
_ENTRY_BYTES = 400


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
        self._held_bytes += len(shape) + _ENTRY_BYTES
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

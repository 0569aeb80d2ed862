"""Finds what a pattern or a key that matches nothing was probably meant for."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from heapq import nlargest
from pathlib import Path

from gate.logs.base import plain_text, read_blocks, without_note
from gate.logs.quoting import excerpt

_LINES, _KEYS = 3, 6
_MOST_WORDINGS = 50_000  # the latest ones
_SYNTAX = re.compile(
    r"\\[A-Za-z]|\[(?:\\.|[^]])*\]|\{[\d,]*\}|\(\?(?:P<\w+>|[a-z]*[:)])|[\\()^$*+?|]"
)


def nearest_lines(pattern: str, logs: Iterable[Path]) -> list[str]:
    """Return the few lines that share most with the pattern's words, those with numbers first."""
    words = _SYNTAX.sub(" ", pattern).lower().split()
    pieces = {word[at : at + 3] for word in words for at in range(max(1, len(word) - 2))}
    by_wording: dict[bytes, bytes] = {}
    for block in (block for log in logs for block in read_blocks(log)):
        by_wording.update(
            zip(block.translate(None, b"0123456789").split(b"\n"), block.split(b"\n"))
        )
        if len(by_wording) > 2 * _MOST_WORDINGS:
            by_wording = dict(list(by_wording.items())[-_MOST_WORDINGS:])

    def likeness(line: str) -> tuple[int, bool]:
        lowered = line.lower()
        return sum(piece in lowered for piece in pieces), bool(re.search(r"\d", line))

    lines = (without_note(plain_text(line)) for line in reversed(by_wording.values()))
    best = nlargest(_LINES, filter(str.strip, lines), key=likeness)
    return [excerpt(line) for line in best if 2 * likeness(line)[0] >= likeness(best[0])[0]]


def describe_absent_key(key: str, known: Iterable[str]) -> str:
    """Say that a file lacks the key, and name those most like it."""

    def likeness(other: str) -> float:
        return SequenceMatcher(None, key.lower(), other.lower()).ratio()

    nearest = nlargest(_KEYS, dict.fromkeys(filter(None, known)), key=likeness)
    shown = ", ".join(f"`{excerpt(each)}`" for each in nearest)
    return f"it has no key `{key}`; " + (f"the nearest are {shown}" if shown else "it is empty")

"""Numbers in step lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Optional

NUMBER = r"[-+]?(?:\d+(?:,\d{3})*(?:\.\d*)?(?:[eE][-+]?\d+)?|(?i:nan|inf))"


def labelled(label: str, end: str) -> re.Pattern[str]:
    """`label: number`, where `end` must follow, so that a cut or spliced number is not read."""
    return re.compile(rf"(?:{label}): *({NUMBER})(?={end})")


def value(field: re.Pattern[str], record: str) -> Optional[float]:
    match = field.search(record)
    return float(match[1].replace(",", "")) if match else None


def records(head: re.Pattern[str], line: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each head with its text up to the next, since ranks can print onto one line."""
    heads = list(head.finditer(line))
    ends = [match.start() for match in heads[1:]] + [len(line)]
    return ((match, line[match.start() : end]) for match, end in zip(heads, ends))

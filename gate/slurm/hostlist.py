"""Slurm's host lists: `nodeA,nodeB[001,003]`, `rack[0-1]_blade[0-1]`."""

from __future__ import annotations

import re
from itertools import product

_HOST = re.compile(r"(?:\[[^\]]*\]|[^,\s\[])+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_NO_NODES = ("None assigned", "(null)", "n/a")


def expand(hostlist: str) -> tuple[str, ...]:
    if hostlist in _NO_NODES:
        return ()
    return tuple(name for host in _HOST.findall(hostlist) for name in _names(host))


def _names(host: str) -> list[str]:
    # Splitting on a group puts plain text at even places and ranges at odd ones.
    parts = _BRACKETS.split(host)
    choices = [_numbers(part) if place % 2 else [part] for place, part in enumerate(parts)]
    return ["".join(choice) for choice in product(*choices)]


def _numbers(ranges: str) -> list[str]:
    spans = (span.partition("-") for span in ranges.split(","))
    return [
        str(number).zfill(len(first))
        for first, _, last in spans
        for number in range(int(first), int(last or first) + 1)
    ]

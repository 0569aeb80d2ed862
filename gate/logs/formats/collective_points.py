"""Turns the results of nccl-tests and rccl-tests into named points, however they were printed."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from gate.core.records import Point
from gate.logs.formats.base import Tally

OPERATIONS = "sum|prod|max|min|avg|mulsum|none"
PROGRAMS = (
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "alltoallv",
    "alltoall",
    "broadcast",
    "sendrecv",
    "reduce",
    "gather",
    "scatter",
    "hypercube",
)
PROGRAM = re.compile(rf"({'|'.join(PROGRAMS)})_perf\b")
FIGURE = re.compile(r"\d{1,20}(?:\.\d+)?(?:[eE][-+]?\d{1,2})?")
_COUNT_WITH_EXPONENT = 1e6  # from here on, C's `%g` prints a count as 2.09715e+06


class Kind(NamedTuple):
    """What a table measures."""

    program: str
    type: str
    operation: str


class Bandwidths:
    """Adds a point for each result, and renames the earlier ones when another kind turns up."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.kinds: set[Kind] = set()
        self.sizes: list[tuple[Kind, str]] = []  # kind and size name of each point

    def add(self, kind: Kind, size: int, busbw: float, seconds: float | None) -> None:
        if not size:
            return
        points = self.tally.points
        if kind not in self.kinds:
            self.kinds.add(kind)
            points[:] = [replace(p, name=self._name(*key)) for p, key in zip(points, self.sizes)]
        self.sizes.append((kind, _size_name(size, self.tally.ranks or 0)))
        points.append(Point(self._name(*self.sizes[-1]), busbw, "GB/s", work=size, seconds=seconds))

    def _name(self, kind: Kind, size_name: str) -> str:
        """Name a point by its size, and as much of its kind as sets it apart from other tables."""
        parts = []
        rivals = self.kinds
        for place, part in enumerate(kind):
            alike = {rival for rival in rivals if rival[place] == part}
            if part and alike != rivals:
                parts.append(part)
            rivals = alike
        return "_".join([*parts, size_name])


def shows_wrong_values(cell: str) -> bool:
    """Tell whether a `#wrong` cell counts any. Older tables have a rounding error in its place."""
    if cell.endswith("*"):  # rccl-tests' mark on an error beyond its threshold
        return True
    if not FIGURE.fullmatch(cell):
        return False
    return float(cell) >= (_COUNT_WITH_EXPONENT if "e" in cell.lower() else 1)


def _size_name(size: int, ranks: int) -> str:
    # Collectives that split the buffer round each rank's share down, by up to 16 bytes.
    asked = 1 << (size - 1).bit_length()
    if ranks and asked % ranks and size % ranks == 0 and asked - size < 16 * ranks:
        size = asked
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift}{unit}"
    return f"{size}B"

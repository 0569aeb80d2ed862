"""The tables of nccl-tests and rccl-tests."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Optional

from gate.core.enums import CauseKind
from gate.core.records import Point
from gate.logs.failures import any_of
from gate.logs.formats.base import Format, Tally

_OPERATION = "sum|prod|max|min|avg|mulsum|none"
# Size, count, type and operation. Older tables have no operation, and no root after it.
_ROW = re.compile(rf"(?<!\S)(\d{{1,18}}) +\d+ +([a-z]\w+)(?: +({_OPERATION}))?(?= +-?\d)")
# Time, algbw, busbw and wrong values: once for out-of-place, then once for in-place.
_RESULT = re.compile(
    r"(?<!\S)(\d[\d.e+]*) +\d+\.\d+ +(\d+\.\d+) +(N/A|\d+(?:\.\d+e\+\d+|e[-+]\d+)?)(?=[^\d.])"
)
_RANK = re.compile(r"# +Rank +(\d+) (?:Group +\d+ )?Pid ")
_PROGRAM = re.compile(
    r"(all_reduce|all_gather|reduce_scatter|alltoallv?|broadcast|sendrecv|reduce|gather|scatter"
    r"|hypercube)_perf\b"
)
_NAMED = re.compile(r"Collective test starting: (?:\S*/)?(\w+?)(?:_perf)?\s")
_STARTED = "# nThread "
_WRONG_VALUES = re.compile(r"Out of bounds values *: *\d+ FAILED")
_FOOTER = "Avg bus bandwidth"


class _Tables:
    """Turns each row into a point: the bus bandwidth at one size."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.program = ""
        self.ranks: set[str] = set()
        self.row: Optional[re.Match[str]] = None  # waits for its results
        self.kinds: set[tuple[str, ...]] = set()  # program, type and operation
        self.sizes: list[tuple[tuple[str, ...], str]] = []  # kind and size name of each point

    def parse(self, line: str) -> None:
        if program := _NAMED.search(line) or _PROGRAM.search(line):
            self.program = program[1]
        if _STARTED in line or _RANK.search(line):
            self.ranks.update(_RANK.findall(line))
            self.tally.ranks = len(self.ranks) or None
            self.tally.recognised = True
            self.tally.complete = False
        elif _WRONG_VALUES.search(line):
            self.tally.add_defect(CauseKind.CRASH, line)
        elif _FOOTER in line:
            self.tally.complete = True
            self.row = None
        else:
            self._parse_row(line)

    def _parse_row(self, line: str) -> None:
        # The program prints a row in pieces, so RCCL's debug lines can come in between.
        started = _ROW.search(line)
        row = self.row = started or self.row
        results = _RESULT.findall(line, started.end() if started else 0)
        if not row or not results:
            return
        self.row = None
        self.tally.recognised = True
        self.tally.complete = False
        self.tally.note_progress()
        if any(wrong.isdigit() and wrong != "0" for _, _, wrong in results):
            self.tally.add_defect(CauseKind.CRASH, line)
        if size := int(row[1]):
            self._add_point((self.program, row[2], row[3] or "none"), size, *results[0][:2])

    def _add_point(self, kind: tuple[str, ...], size: int, time: str, busbw: str) -> None:
        points = self.tally.points
        if kind not in self.kinds:
            self.kinds.add(kind)
            points[:] = [replace(p, name=self._name(*key)) for p, key in zip(points, self.sizes)]
        self.sizes.append((kind, _size_name(size, len(self.ranks))))
        # A time such as 1.2e+07 has no more digits than the bandwidth.
        seconds = float(f"{time}e-6") if re.fullmatch(r"\d+(\.\d+)?", time) else None
        name = self._name(*self.sizes[-1])
        points.append(Point(name, float(busbw), "GB/s", work=size, seconds=seconds))

    def _name(self, kind: tuple[str, ...], size_name: str) -> str:
        """Name a point by its size, and as much of its kind as sets it apart from other tables."""
        parts = []
        rivals = self.kinds
        for place, part in enumerate(kind):
            alike = {rival for rival in rivals if rival[place] == part}
            if part and alike != rivals:
                parts.append(part)
            rivals = alike
        return "_".join([*parts, size_name])


def _size_name(size: int, ranks: int) -> str:
    # Collectives that split the buffer round each rank's share down, by up to 16 bytes.
    asked = 1 << (size - 1).bit_length()
    if ranks and asked % ranks and size % ranks == 0 and asked - size < 16 * ranks:
        size = asked
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift}{unit}"
    return f"{size}B"


FORMAT = Format(
    name="collectives",
    cue=any_of(
        r"\.\d+ +\d+\.\d+ +(?:\d|N/A)",
        *(rf"{operation}  +-?\d" for operation in _OPERATION.split("|")),
        r"# +Rank ",
        r"_perf\b(?![./])",
        "Collective test starting",
        _STARTED,
        "Out of bounds values",
        _FOOTER,
    ),
    parser=lambda tally: _Tables(tally).parse,
    mentions=("nccl-tests", "rccl-tests", "common.cu"),
    has_steps=False,
)

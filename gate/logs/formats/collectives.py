"""The tables of nccl-tests and rccl-tests, or the result files that stand in for them."""

from __future__ import annotations

import re
from typing import NamedTuple

from gate.core.enums import CauseKind
from gate.logs.failures import any_of
from gate.logs.formats import collective_files
from gate.logs.formats.base import Format, Tally
from gate.logs.formats.collective_points import (
    FIGURE,
    OPERATIONS,
    PROGRAM,
    Bandwidths,
    Kind,
    shows_wrong_values,
)

_HEADER = re.compile(r"# +(size +count +type .*busbw.*)")
_SYNONYMS = {"cputime": "time", "error": "#wrong"}
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d) (?=\d\d:)")  # one cell with a space in it
_WRONG = r"N/A|\d+(?:\.\d+e\+\d+|e[-+]\d+)?\*?"
# What follows finds the cells by their look, for a row in pieces or with no header that fits it.
# Size, count, type and operation. Older tables have no operation, and no root after it.
_ROW = re.compile(rf"(?<!\S)(\d{{1,18}}) +\d+ +([a-z]\w+)(?: +({OPERATIONS}))?(?= +-?\d)")
# Time, algbw, busbw and wrong values: once for out-of-place, then once for in-place.
# The four per-iteration figures that may follow each are passed over.
_RESULT = re.compile(
    rf"(?<!\S)(\d[\d.e+]*) +\d+\.\d+ +(\d+\.\d+) +({_WRONG})(?=[^-\d.])"
    r"(?:(?: +\d[\d.e+]*){3} +\d+\.\d+(?!\S))?"
)
_RANK = re.compile(r"# +Rank +(\d+) (?:Group +\d+ )?Pid ")
_NAMED = re.compile(r"Collective test starting: (?:\S*/)?(\w+?)(?:_perf)?\s")
_STARTED = "# nThread "
_WRONG_VALUES = re.compile(r"Out of bounds values *: *\d+ FAILED")
_FOOTER = "Avg bus bandwidth"


class _Row(NamedTuple):
    size: str
    type: str
    operation: str
    time: str  # this and the bandwidth are those of the row's first result
    busbw: str
    wrong: list[str]  # of each result


class _Tables:
    """Turns each row into a point: the bus bandwidth at one size."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.bandwidths = Bandwidths(tally)
        self.files = collective_files.ResultFiles(tally, self.bandwidths)
        self.has_rows = False
        self.program = ""
        self.ranks: set[str] = set()
        self.columns: list[str] = []
        self.started: re.Match[str] | None = None  # a row that waits for its results

    def parse(self, line: str) -> None:
        if program := _NAMED.search(line) or PROGRAM.search(line):
            self.program = program[1]
        if _STARTED in line:
            self.tally.signs.note_start()
        if _STARTED in line or _RANK.search(line):
            self.ranks.update(_RANK.findall(line))
            self.tally.ranks = len(self.ranks) or None
            self.tally.recognised = True
            self.tally.complete = False
        elif header := _HEADER.search(line):
            self.columns = [_SYNONYMS.get(name, name) for name in header[1].split()]
        elif _WRONG_VALUES.search(line):
            self.tally.add_defect(CauseKind.CRASH, line)
        elif _FOOTER in line:
            self.tally.complete = True
            self.started = None
        elif row := self._read_by_header(line) or self._read_by_look(line):
            self._add_row(row, line)
        elif not self.has_rows:  # a file that is printed after its table is no further pass
            self.files.parse(line)

    def _read_by_header(self, line: str) -> _Row | None:
        """Read a whole row that has a fitting cell under each heading."""
        # Counting from the right leaves out any label of a rank or a host.
        cells = _TIMESTAMP.sub(r"\1T", line).split()[-len(self.columns) :]
        if len(cells) != len(self.columns) or not line.endswith("\n"):
            return None
        named = list(zip(self.columns, cells))
        first = dict(reversed(named))
        wrong = [cell for name, cell in named if name == "#wrong"]
        fits = (
            re.fullmatch(r"\d{1,18} \d+ [a-z]\w+", " ".join(cells[:3]))
            and re.fullmatch(r"[a-z]\w+", first.get("redop", "none"))
            and all(FIGURE.fullmatch(first.get(name, "")) for name in ("time", "busbw"))
            and all(re.fullmatch(_WRONG, cell) for cell in wrong)
        )
        if not fits:
            return None
        return _Row(
            cells[0], cells[2], first.get("redop", ""), first["time"], first["busbw"], wrong
        )

    def _read_by_look(self, line: str) -> _Row | None:
        # The program prints a row in pieces, so RCCL's debug lines can come in between.
        here = _ROW.search(line)
        start = self.started = here or self.started
        results = _RESULT.findall(line, here.end() if here else 0) if start else []
        if not start or not results:
            return None
        time, busbw, _ = results[0]
        return _Row(start[1], start[2], start[3], time, busbw, [each[2] for each in results])

    def _add_row(self, row: _Row, line: str) -> None:
        self.started = None
        self.has_rows = self.tally.recognised = True
        self.tally.complete = False
        self.tally.note_progress()
        if any(map(shows_wrong_values, row.wrong)):
            self.tally.add_defect(CauseKind.CRASH, line)
        # A time such as 1.2e+07 has no more digits than the bandwidth.
        seconds = float(f"{row.time}e-6") if re.fullmatch(r"\d+(\.\d+)?", row.time) else None
        kind = Kind(self.program, row.type, row.operation or "none")
        self.bandwidths.add(kind, int(row.size), float(row.busbw), seconds)


FORMAT = Format(
    name="collectives",
    cue=any_of(
        r"\.\d+ +\d+\.\d+ +(?:\d|N/A)",
        *(rf"{operation}  +-?\d" for operation in OPERATIONS.split("|")),
        r"# +(?:Rank |size +count )",
        r"_perf\b(?![./])",
        "Collective test starting",
        _STARTED,
        "Out of bounds values",
        _FOOTER,
        *collective_files.CUES,
    ),
    parser=lambda tally: _Tables(tally).parse,
    mentions=("nccl-tests", "rccl-tests", "common.cu"),
    has_steps=False,
)

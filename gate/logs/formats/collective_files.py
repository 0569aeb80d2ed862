"""The result files of rccl-tests (JSON, JSON lines, CSV) and of nccl-tests (JSON).

A log is read by lines, so JSON is followed key by key. That reads it whether it is on one line,
indented, cut short, or printed behind a rank's label.
"""

from __future__ import annotations

import re

from gate.core.enums import CauseKind
from gate.logs.formats.base import Tally
from gate.logs.formats.collective_points import (
    FIGURE,
    OPERATIONS,
    PROGRAM,
    PROGRAMS,
    Bandwidths,
    Kind,
    shows_wrong_values,
)

# A key with a whole value or the start of one, or the gap in an overlong line.
_PAIR = re.compile(r'"([#\w]+)" *: *(?:"([^"]*)"|([-+.\w]+)(?=[\s,}])|(?=[\[{]))| \[\.\.\.\] ')
_FLAT_OBJECT = re.compile(r"\{[^][{}]*\}")
_GAP = " [...] "
_BUSBW = '"bus_?[bB]w"'
_TOO_LONG = "the results do not fit on one line of a log: indent them with python -m json.tool"
_SYNONYMS = {
    "#wrong": "wrong",
    "nwrong": "wrong",
    "bus_bw": "busbw",
    "cpu_time": "time",
    "collective": "name",
}
_OF_SIZE = ("size", "type", "redop")
_OF_RESULT = ("inplace", "time", "busbw", "wrong")
_NEEDED = {*_OF_SIZE, *_OF_RESULT}
_KEPT = {*_NEEDED, "name", "gpus", "ranks", "gpusperrank"}
_PLACES = {"out_of_place": "0", "in_place": "1"}
_CSV_HEADER = r'inplace"?, *"?time'
_CSV_ROWS = [rf'{operation}"?, *"?\d+"?, *"?\d' for operation in OPERATIONS.split("|")]
_CSV_ROW = re.compile("|".join(_CSV_ROWS))
_WHOLE = re.compile(r"\d{1,18}")

CUES = (
    r'"(?:bus_?[bB]w|inPlace|in_place|out_of_place|redop|[#n]?wrong|nccl_version|gpusPerRank)" *:',
    r'"(?:actual_iterations|out_of_bounds|average_bus_bandwidth)" *:',
    # Any JSON has such keys, so they count only as the lines of an indented file.
    r'"(?:name|size|type|time|cpu_time|gpus|ranks?)" *: *"?[-+.\w]+"?,? *$',
    _CSV_HEADER,
    *_CSV_ROWS,
)


class ResultFiles:
    """Turns each record into a point: its out-of-place result, or in-place if that is all."""

    def __init__(self, tally: Tally, bandwidths: Bandwidths) -> None:
        self.tally = tally
        self.bandwidths = bandwidths
        self.columns: list[str] = []  # of the CSV
        self.fields: dict[str, str] = {}  # of the JSON record so far
        self.nested = False  # nccl-tests' form: both results within one record, and a footer
        self.program = ""
        self.ranks = 0  # that nccl-tests lists
        self.out_of_place: tuple[Kind, str] | None = None  # the kind and size just measured

    def parse(self, line: str) -> None:
        if re.search(_CSV_HEADER, line):
            self.columns = [_field_name(cell) for cell in _cells(line)]
        elif self.columns and _CSV_ROW.search(line):
            self._parse_csv_row(line)
        elif '"' in line:
            if program := PROGRAM.search(line):
                self.program = program[1]
            tail = line.partition(_GAP)[2]
            if re.search(_BUSBW, tail) and '"results"' not in tail:
                # The sizes that are left must not pass for the whole sweep.
                self.tally.add_defect(CauseKind.NO_RESULTS, _TOO_LONG)
            self._parse_json(line)

    def _parse_json(self, line: str) -> None:
        records = (dict(_pairs(text)) for text in _FLAT_OBJECT.findall(line))
        if whole := [fields for fields in records if fields.keys() >= _NEEDED]:
            self.nested = False
            for fields in whole:
                self._add_result(fields)
        else:
            for key, value in _pairs(line):
                self._take_pair(key, value)

    def _parse_csv_row(self, line: str) -> None:
        cells = _cells(line)
        # Some releases write a `nodes` cell that their header lacks, after the collective's name.
        if len(cells) == len(self.columns) + 1 and "name" in self.columns:
            del cells[self.columns.index("name") + 1]
        fields = dict(zip(self.columns, cells))
        if len(cells) == len(self.columns) and fields.keys() >= _NEEDED:
            self.nested = False
            self._add_result(fields)

    def _take_pair(self, key: str, value: str) -> None:
        if key in ("", "actual_iterations"):  # a gap, or the edge of a nested record
            self.fields = {}
        elif key in _PLACES and value != "null":
            self.nested = True
            self.fields["inplace"] = _PLACES[key]
        elif key == "nccl_version":
            self.ranks = 0
        elif key == "rank" and _WHOLE.fullmatch(value):
            self.ranks = int(value) + 1
        elif key == "average_bus_bandwidth":
            self.tally.complete = True
        elif key in _KEPT:
            self.nested &= key != "inplace"
            self.fields[key] = value
            if self.fields.keys() >= _NEEDED:
                self._add_result(self.fields)
                self.fields = {name: self.fields[name] for name in _OF_SIZE if self.nested}

    def _add_result(self, fields: dict[str, str]) -> None:
        size, time, busbw = fields["size"], fields["time"], fields["busbw"]
        if not _WHOLE.fullmatch(size):
            return
        self.tally.recognised = True
        self.tally.ranks = self._count_ranks(fields) or self.tally.ranks
        # rccl-tests' own files have no footer.
        self.tally.complete = not self.nested
        self.tally.note_progress()
        if shows_wrong_values(fields["wrong"]):
            # The record's line may be the whole file.
            shown = ", ".join(f"{name}: {fields[name]}" for name in (*_OF_SIZE, "wrong"))
            self.tally.add_defect(CauseKind.CRASH, shown)
        program = _program_name(fields["name"]) if "name" in fields else self.program
        kind = Kind(program, fields["type"], fields["redop"] or "none")
        in_place = fields["inplace"] not in ("0", "false")
        if FIGURE.fullmatch(busbw) and (not in_place or self.out_of_place != (kind, size)):
            seconds = float(time) / 1e6 if FIGURE.fullmatch(time) else None
            self.bandwidths.add(kind, int(size), float(busbw), seconds)
        self.out_of_place = None if in_place else (kind, size)

    def _count_ranks(self, fields: dict[str, str]) -> int:
        """Count a rank for each GPU, as the table does. rccl-tests' `ranks` are processes."""
        gpus, processes, each = (
            int(fields[name]) if _WHOLE.fullmatch(fields.get(name, "")) else 0
            for name in ("gpus", "ranks", "gpusperrank")
        )
        return gpus or processes * (each or 1) or self.ranks


def _pairs(text: str) -> list[tuple[str, str]]:
    """Return the keys and values in a piece of JSON. pandas saves a whole number as `8.0`."""
    return [
        (_field_name(key), quoted.strip() or bare.removesuffix(".0"))
        for key, quoted, bare in _PAIR.findall(text)
    ]


def _cells(line: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(",")]


def _field_name(key: str) -> str:
    return _SYNONYMS.get(key.lower(), key.lower())


def _program_name(collective: str) -> str:
    """Spell `AllReduce` as the table's `all_reduce`, so that both name their points alike."""
    letters = re.sub(r"\W|_", "", collective).lower()
    return next((name for name in PROGRAMS if name.replace("_", "") == letters), letters)

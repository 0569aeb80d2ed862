"""Read the rows of a file to import, as JSON, JSON lines or a spreadsheet spells them."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

from gate.core.errors import input_error

_BLANK = {"", "nan", "null", "none", "n/a", "na", "#n/a", "-"}
_GROUPED = r"[1-9]\d{{0,2}}([{groups}\s']\d{{3}})+([{mark}]\d+)?"
_HISTORY_COLUMNS = {"timestamp", "workload", "status"}
_PERF_COLUMNS = {"model", "performance", "metric"}
_FORMATS = "give madengine_results.jsonl, perf.csv or perf_entry_super.json"
_DECIMAL = r"[\d.,\s']*\d[{mark}](\d\d?|\d{{4,}})|0[{mark}]\d+"
# madengine nests three deep, and years of its results fit on one line of a few megabytes.
_DEEPEST = 64
_LONGEST_LINE = 32_000_000  # characters

Problems = list[tuple[int, str]]


class TooDeepError(ValueError):
    """JSON is nested beyond the limit."""

    def __init__(self) -> None:
        super().__init__(f"its JSON is nested deeper than the limit of {_DEEPEST} levels")


def parse_json(text: str) -> Any:
    """Parse JSON that is within the limit on depth."""
    try:
        data = json.loads(text)
    except RecursionError:
        raise TooDeepError from None
    level = [data]
    for _ in range(_DEEPEST + 1):
        nests = [each for each in level if isinstance(each, dict | list)]
        if not nests:
            return data
        level = [x for each in nests for x in (each.values() if isinstance(each, dict) else each)]
    raise TooDeepError


def _column_name(heading: str) -> str:
    return heading.strip().lower().replace(" ", "_")


def parse_time(text: str) -> float:
    """Parse an ISO time into epoch seconds. One with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"{text!r} is not a time like 2026-03-14T02:00:00") from None
    if not 1970 < moment.year < 9999:
        raise ValueError(f"{text!r} is not the time of a run")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@dataclass(frozen=True)
class Row:
    """One row's cells. Reading a wrong one raises ValueError."""

    line: int  # in a JSON list, the record's number
    cells: dict[str, Any]
    decimal_mark: str | None = None  # where the table's other figures show it

    @staticmethod
    def of(line: int, record: dict[str, Any]) -> Row:
        return Row(line, {_column_name(name): value for name, value in record.items()})

    def text(self, name: str) -> str:
        value = self.cells.get(name)
        text = (",".join(map(str, value)) if isinstance(value, list) else str(value)).strip()
        return "" if text.lower() in _BLANK else text

    def require(self, name: str) -> str:
        if not self.text(name):
            raise ValueError(f"`{name}` is missing")
        return self.text(name)

    def identifier(self, name: str) -> str:
        """Read an id, which pandas saves as `16.0` if its column has a blank."""
        whole = re.fullmatch(r"(\d+)([.,]0+)?", self.text(name))
        return (whole[1].lstrip("0") or "0") if whole else self.text(name)

    def number(self, name: str, unit: str = "") -> float | None:
        """Read a measurement, in either decimal notation. A blank is None."""
        given = text = self.text(name).removesuffix(unit)
        if not text:
            return None
        if mark := self.decimal_mark:
            if re.fullmatch(_GROUPED.format(mark=mark, groups=".,".replace(mark, "")), text):
                text = re.sub(rf"[^\d{mark}]", "", text)
            text = text.replace(mark, ".")
        try:
            value = float(text)
        except ValueError:
            raise ValueError(f"`{name}` is {given!r}; write a number like 1518.9") from None
        if not 0 <= value < math.inf:
            raise ValueError(f"`{name}` is {given}, which no measurement can be")
        return value

    def round_text(self, name: str, unit: str = "") -> str:
        """Read a number to no more digits than a spreadsheet keeps."""
        return f"{round(self.number(name, unit) or 0, 2):.6g}"


# From a file to its rows


def read_rows(file: Path, problems: Problems) -> list[Row]:
    """Read a file of any known form. A line that is no row is added to `problems`."""
    text = _read_text(file)
    try:
        for read in (_read_document, _read_table, _read_json_lines):
            if rows := read(text, problems):
                return rows
    except TooDeepError as error:
        _refuse(file, str(error))
    cause = f"line {problems[0][0]}: {problems[0][1]}" if problems else "it has no rows"
    raise input_error("import", f"{file} holds no results ({cause})", _FORMATS)


def _refuse(file: Path, cause: str) -> NoReturn:
    raise input_error("import", f"{file} is not imported: {cause}", _FORMATS)


def _read_text(file: Path) -> str:
    """Read a file's text, and stop at the first line that is beyond the limit."""
    lines: list[str] = []
    try:
        with file.open("rb") as stream:
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "replace")
            while line := text.readline(_LONGEST_LINE + 1):
                lines.append(line)
                if len(line.removesuffix("\n")) > _LONGEST_LINE:
                    limit = f"the limit of {_LONGEST_LINE:,} characters"
                    _refuse(file, f"line {len(lines)} is longer than {limit}")
    except OSError as error:
        raise input_error("import", f"cannot read {file}: {error.strerror}", _FORMATS) from error
    return "".join(lines)


def _read_document(text: str, problems: Problems) -> list[Row]:
    try:
        data = parse_json(text)
    except TooDeepError:
        raise
    except ValueError as error:
        if re.match(r"\s*\[\s*\{", text) and isinstance(error, json.JSONDecodeError):
            problems.append((error.lineno, f"it is not JSON: {error.msg}"))
        return []
    records = list(enumerate(data if isinstance(data, list) else [data], 1))
    problems += [(n, "it is not an object") for n, each in records if not isinstance(each, dict)]
    return [Row.of(number, each) for number, each in records if isinstance(each, dict)]


def _read_json_lines(text: str, problems: Problems) -> list[Row]:
    if problems:  # a list that is cut short, whose lines mean nothing alone
        return []
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip("\ufeff\0,; \t")
        try:
            # A spreadsheet saves a line of JSON as quoted cells.
            data = parse_json(",".join(*csv.reader([line])) if line[:2] == '"{' else line or "{}")
        except TooDeepError:
            raise
        except (ValueError, csv.Error):
            data = None
        if not isinstance(data, dict):
            problems.append((number, "it is neither a JSON object nor a known header"))
        elif data:
            rows.append(Row.of(number, data))
    return rows


def _read_table(text: str, problems: Problems) -> list[Row]:
    """Read a table by the delimiter that gives a known header; what is above that is a title."""
    for delimiter in ",;\t|":
        records = _records(text, delimiter)
        for _, cells in records:
            header = [_column_name(cell) for cell in cells]
            if set(header) >= _HISTORY_COLUMNS or set(header) >= _PERF_COLUMNS:
                return _read_body(header, list(records), problems)
    return []


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield a table's records with their line numbers. A stray quote spoils only its own line."""
    lines = text.split("\n")
    start = 0
    while start < len(lines):
        following = (lines[number] + "\n" for number in range(start, len(lines)))
        reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            yield start + 1, next(reader)
            start += reader.line_num
        except csv.Error:
            yield start + 1, lines[start].split(delimiter)
            start += 1


def _read_body(
    header: list[str], records: list[tuple[int, list[str]]], problems: Problems
) -> list[Row]:
    kept = []
    for number, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            problems.append((number, f"it has {len(cells)} cells, and the header {len(header)}"))
        elif any(map(str.strip, cells)) and [_column_name(cell) for cell in cells] != header:
            kept.append((number, cells))
    marks = [
        mark
        for mark in ".,"
        if any(re.fullmatch(_DECIMAL.format(mark=mark), c.strip()) for _, row in kept for c in row)
    ]
    mark = marks[0] if len(marks) == 1 else None
    return [Row(number, dict(zip(header, cells, strict=False)), mark) for number, cells in kept]

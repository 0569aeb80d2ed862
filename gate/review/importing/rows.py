"""From a file to its rows, whether it holds JSON, JSON lines or a table."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from gate.model.errors import refusal
from gate.review.importing.cells import Row, column_name

HISTORY_COLUMNS = {"timestamp", "workload", "status"}
PERF_COLUMNS = {"model", "performance", "metric"}
_FORMATS = "give madengine_results.jsonl, perf.csv or perf_entry_super.json"
_DECIMAL = r"[\d.,\s']*\d[{mark}](\d\d?|\d{{4,}})|0[{mark}]\d+"

Problems = list[tuple[int, str]]


def read_rows(file: Path, problems: Problems) -> list[Row]:
    """A line that is no row is added to `problems`."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise refusal("import", f"cannot read {file}: {error.strerror}", _FORMATS) from error
    text = io.StringIO(content.decode(json.detect_encoding(content), "replace"), None).read()
    rows = _document(text, problems) or _table(text, problems) or _json_lines(text, problems)
    if not rows:
        cause = f"line {problems[0][0]}: {problems[0][1]}" if problems else "it has no rows"
        raise refusal("import", f"{file} holds no results ({cause})", _FORMATS)
    return rows


def _document(text: str, problems: Problems) -> list[Row]:
    try:
        data = json.loads(text)
    except ValueError as error:
        if re.match(r"\s*\[\s*\{", text) and isinstance(error, json.JSONDecodeError):
            problems.append((error.lineno, f"it is not JSON: {error.msg}"))
        return []
    records = list(enumerate(data if isinstance(data, list) else [data], 1))
    problems += [(n, "it is not an object") for n, each in records if not isinstance(each, dict)]
    return [Row.of(number, each) for number, each in records if isinstance(each, dict)]


def _json_lines(text: str, problems: Problems) -> list[Row]:
    if problems:  # a list that is cut short, whose lines mean nothing alone
        return []
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip("\ufeff\0,; \t")
        try:
            # A spreadsheet saves a line of JSON as quoted cells.
            data = json.loads(",".join(*csv.reader([line])) if line[:2] == '"{' else line or "{}")
        except (ValueError, csv.Error):
            data = None
        if not isinstance(data, dict):
            problems.append((number, "it is neither a JSON object nor a known header"))
        elif data:
            rows.append(Row.of(number, data))
    return rows


def _table(text: str, problems: Problems) -> list[Row]:
    """The delimiter is the one that gives a known header; what stands above that is a title."""
    for delimiter in ",;\t|":
        records = _records(text, delimiter)
        for _, cells in records:
            header = [column_name(cell) for cell in cells]
            if set(header) >= HISTORY_COLUMNS or set(header) >= PERF_COLUMNS:
                return _body(header, list(records), problems)
    return []


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """With their line numbers. A stray quote spoils its own line, and none after it."""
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


def _body(header: list[str], records: list[tuple[int, list[str]]], problems: Problems) -> list[Row]:
    kept = []
    for number, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            problems.append((number, f"it has {len(cells)} cells, and the header {len(header)}"))
        elif any(map(str.strip, cells)) and [column_name(cell) for cell in cells] != header:
            kept.append((number, cells))
    marks = [
        mark
        for mark in ".,"
        if any(re.fullmatch(_DECIMAL.format(mark=mark), c.strip()) for _, row in kept for c in row)
    ]
    mark = marks[0] if len(marks) == 1 else None
    return [Row(number, dict(zip(header, cells, strict=False)), mark) for number, cells in kept]

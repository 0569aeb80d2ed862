"""Read the rows of a file to import, as JSON, JSON lines or a spreadsheet spells them."""

from __future__ import annotations

import csv
import io
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from gate.core.errors import input_error
from gate.logs.tables import (
    DELIMITERS,
    Problems,
    Row,
    TooDeepError,
    column_name,
    parse_json,
    read_body,
    read_records,
)

_HISTORY_COLUMNS = {"timestamp", "workload", "status"}
_PERF_COLUMNS = {"model", "performance", "metric"}
_FORMATS = "give madengine_results.jsonl, perf.csv or perf_entry_super.json"
_LONGEST_LINE = 32_000_000  # characters; years of madengine's results take a few megabytes


def parse_time(text: str) -> float:
    """Parse an ISO time into epoch seconds. One with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"{text!r} is not a time like 2026-03-14T02:00:00") from None
    if not 1970 < moment.year < 9999:
        raise ValueError(f"{text!r} is not the time of a run")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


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
    for delimiter in DELIMITERS:
        records = read_records(text, delimiter)
        for _, cells in records:
            header = [column_name(cell) for cell in cells]
            if set(header) >= _HISTORY_COLUMNS or set(header) >= _PERF_COLUMNS:
                return read_body(header, list(records), problems)
    return []

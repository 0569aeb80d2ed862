"""Reads a metric's values from a JSON or CSV file. What is wrong or unclear raises ValueError."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gate.core.own_metrics import OwnMetric
from gate.core.text import list_some, printable_lines
from gate.logs.nearest import describe_absent_key
from gate.logs.notation import Notation, notation_of, split_figure
from gate.logs.tables import DELIMITERS, is_blank, read_records

_LARGEST = 64 << 20
_NAME_KEYS = ("name", "metric", "key", "label", "benchmark")  # they tell a list's records apart
_VALUE_KEYS = ("value", "performance", "result", "score")
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*)*")  # comments too

Record = tuple[int, list[str]]  # a line's number, and its cells
Cell = tuple[int, str]


def read_text(file: Path) -> str:
    """Return a file's text, with plain line ends and no colours."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST + 1)
    except OSError as error:
        raise ValueError(error.strerror) from error
    if len(data) > _LARGEST:
        raise ValueError(f"it is larger than {_LARGEST >> 20} MiB")
    text = data.decode(json.detect_encoding(data), "replace")
    return printable_lines(text.replace("\r\n", "\n").replace("\0", ""))


def read_values(file: Path, metric: OwnMetric) -> list[float]:
    """Return the values under the metric's key in their order, less those that are blank or NaN."""
    text, key = read_text(file), metric.key or ""
    if file.suffix.lower() in (".json", ".jsonl") or re.match(r"\s*(\{|\[\s*[\[{])", text):
        try:
            values = _read_json(text, key, metric)
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None
    else:
        values = _read_table(text, key, metric)
    if known := [value for value in values if not math.isnan(value)]:
        return known
    raise ValueError(f"`{key}` is blank or NaN")


def _refuse_mixture(key: str, names: Sequence[str], example: str) -> None:
    """Refuse values that are of different things, which must not be taken for steps."""
    if len({re.sub(r"\d", "", name) for name in names}) > 1:
        which = list_some([f"`{name}`" for name in dict.fromkeys(names)])
        raise ValueError(f"`{key}` is given for {which}; choose one, as in `key: {example}`")


# JSON: one document, or one after another


def _read_json(text: str, key: str, metric: OwnMetric) -> list[float]:
    documents = list(_parse_documents(text))
    data = documents[0] if len(documents) == 1 else documents
    found = _look_up(data, key, "") or _look_up(data, re.sub(r"\[(-?\d+)\]", r".\1", key), "")
    if not found:
        raise ValueError(describe_absent_key(key, _list_keys(data, "")))
    values = [each for value in found for each in (value if isinstance(value, list) else [value])]
    if any(isinstance(value, dict) and "value" not in value for value in values):
        within = list(dict.fromkeys(f"`{each}`" for each in _list_keys(values, key)))
        raise ValueError(f"`{key}` is no number, but holds {list_some(within, 6) or 'nothing'}")
    values = [value["value"] if isinstance(value, dict) else value for value in values]
    notation = notation_of((v for v in values if isinstance(v, str)), ",", metric.decimal_mark)
    return [
        float(value) if isinstance(value, float) else notation.read(str(value), metric.unit)
        for value in values
    ]


def _parse_documents(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(parse_int=float, strict=False), 0
    while (gap := _BETWEEN_RECORDS.match(text, at)) and gap.end() < len(text):
        try:
            document, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not JSON: {error.msg}") from None
        yield document


def _look_up(data: Any, key: str, path: str) -> list[Any]:
    """Return the values at a dotted key. A name may hold dots itself."""
    key = key.removeprefix(".")
    if not key:
        return [data]
    if isinstance(data, dict):
        for name in sorted(data, key=len, reverse=True):
            rest = _after(name, key)
            if rest is not None and (found := _look_up(data[name], rest, f"{path}{name}.")):
                return found
        rest = _after(_name_of(data), key)
        return [] if rest is None else _look_up(data, rest, path)
    if not isinstance(data, list):
        return []
    head, _, rest = key.partition(".")
    if re.fullmatch(r"-?\d+", head) and -len(data) <= int(head) < len(data):
        return _look_up(data[int(head)], rest, f"{path}{head}.")
    hits = [(_name_of(item), found) for item in data if (found := _look_up(item, key, path))]
    names = [name for name, _ in hits if name]
    _refuse_mixture(path + key, names, f"{path}{''.join(names[:1])}.{key}")
    return [value for _, found in hits for value in found]


def _after(name: str, key: str) -> str | None:
    """Return the rest of a key that starts with this name."""
    return key[len(name) :] if name and f"{key}.".startswith(f"{name}.") else None


def _name_of(record: Any) -> str:
    names = (record.get(key) for key in _NAME_KEYS) if isinstance(record, dict) else ()
    return next((name for name in names if isinstance(name, str)), "")


def _list_keys(data: Any, path: str) -> Iterator[str]:
    if isinstance(data, dict):
        for name, value in data.items():
            yield from _list_keys(value, f"{path}.{name}" if path else name)
    elif isinstance(data, list):
        for item in data[:50]:
            yield from _list_keys(item, ".".join(filter(None, (path, _name_of(item)))))
    else:
        yield path


# CSV: the key is a column, a row, or `row.column`


def _read_table(text: str, key: str, metric: OwnMetric) -> list[float]:
    """Read by the delimiter under which the key is a cell. A single column needs none."""
    tables = {
        delimiter: [(n, row) for n, row in read_records(text, delimiter) if "".join(row).strip()]
        for delimiter in sorted(DELIMITERS, key=text.count, reverse=True)
    }
    errors = []
    for delimiter, records in tables.items():
        try:
            if (cells := _find_cells(records, key)) is not None:
                every_cell = (cell for _, row in records for cell in row)
                shown = delimiter if delimiter in text else ""
                notation = notation_of(every_cell, shown, metric.decimal_mark)
                return [_read_cell(cell, notation, metric.unit) for cell in cells]
        except ValueError as error:
            errors.append(error)
    widest = max(tables.values(), key=lambda records: max((len(r) for _, r in records), default=0))
    words = (
        cell.strip() for _, row in widest[:1000] for cell in row if re.search(r"[^\W\d]", cell)
    )
    raise errors[0] if errors else ValueError(describe_absent_key(key, words))


def _read_cell(cell: Cell, notation: Notation, unit: str) -> float:
    try:
        return notation.read(cell[1], unit)
    except ValueError as error:
        raise ValueError(f"line {cell[0]}: {error}") from None


def _find_cells(records: list[Record], key: str) -> list[Cell] | None:
    if column := _find_column(records, key):
        return _cells_of_column(key, *column)
    if rows := _rows_named(records, key):
        return _cells_of_rows(records, rows, key)
    for dot in re.finditer(r"\.", key):
        if column := _find_column(records, key[dot.end() :]):
            place, body = column
            if rows := _rows_named(body, key[: dot.start()]):
                return [(line, row[place]) for line, row in rows]
    return None


def _place_in(row: Sequence[str], key: str) -> int | None:
    """Return the cell that is the key: exactly, or but for case, spaces and a unit in brackets."""
    names = [cell.strip() for cell in row]
    if key in names:
        return names.index(key)
    wanted = _simplify(key)
    alike = [at for at, name in enumerate(names) if _simplify(name) == wanted]
    return alike[0] if len(alike) == 1 else None


def _simplify(name: str) -> str:
    return re.sub(r" *[(\[][^,;|\t]*[)\]]$|[\s_\ufeff-]", "", name.lower())


def _find_column(records: list[Record], key: str) -> tuple[int, list[Record]] | None:
    """Return the place of the column with this heading, and the rows under it, all as wide."""
    for at, (_, header) in enumerate(records):
        place = _place_in(header, key)
        if place is None or split_figure(key):
            continue
        body = [(n, row) for n, row in records[at + 1 :] if row != header and row[0][:1] != "#"]
        padded = [(n, row + [""] * (len(header) - len(row))) for n, row in body]
        is_named_row = place == 0 and any(map(split_figure, header))  # as in `rate,12.5`
        if not is_named_row and any(split_figure(row[place]) for _, row in padded):
            _require_width(header, body)
            return place, padded
    return None


def _require_width(header: list[str], body: list[Record]) -> None:
    for line, row in body:
        if "".join(row[len(header) :]).strip():
            cause = f"line {line} has {len(row)} cells, and the header {len(header)}"
            raise ValueError(f"{cause}; put a number that holds a comma in quotes")


def _cells_of_column(key: str, place: int, body: list[Record]) -> list[Cell]:
    """Return a column's cells. Under numbered rows, one with a name is a total or a note."""
    named = [(n, row) for n, row in body if row[0].strip()[:1].isalpha() and not is_blank(row[0])]
    numbered = [
        (n, row) for n, row in body if re.search(r"\d", row[0]) and row[0].strip()[0].isdigit()
    ]
    if numbered and named:
        body = numbered
    elif place:
        names = [row[0].strip() for _, row in named if not is_blank(row[place])]
        _refuse_mixture(key, names, f"{''.join(names[:1])}.{key}")
    return [(line, row[place]) for line, row in body]


def _rows_named(records: list[Record], key: str) -> list[Record]:
    return [(line, row) for line, row in records if _place_in(row, key) is not None]


def _cells_of_rows(records: list[Record], rows: list[Record], key: str) -> list[Cell]:
    """Return the value of each row that the key names."""
    for heading in _VALUE_KEYS:
        if column := _find_column(records, heading):
            place, body = column
            return [(line, row[place]) for line, row in _rows_named(body, key)]
    cells = []
    for line, row in rows:
        figures = [cell for cell in row if split_figure(cell) and cell.strip() != key]
        if len(figures) > 1:
            cause = f"line {line} has {len(figures)} numbers for `{key}`"
            raise ValueError(f"{cause}; add the column's heading, as in `key: {key}.HEADING`")
        cells += [(line, figure) for figure in figures]
    if not cells:
        raise ValueError(f"line {rows[0][0]} has `{key}`, but no number beside or under it")
    return cells

"""Reads a metric's values from a JSON or CSV file. What is wrong or unclear raises ValueError."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gate.core.own_metrics import OwnMetric
from gate.core.records import Point
from gate.core.text import list_some, printable_lines
from gate.logs.nearest import describe_absent_key
from gate.logs.notation import Notation, notation_of, split_figure
from gate.logs.row_names import (
    Fields,
    counts_steps,
    find_labels,
    is_numbered,
    names_things,
    refuse_mixture,
)
from gate.logs.tables import DELIMITERS, is_blank, read_records
from gate.logs.units import convert_beside

_LARGEST = 64 << 20
_NAME_KEYS = ("name", "metric", "key", "label", "benchmark")  # they tell a list's records apart
_VALUE_KEYS = ("value", "performance", "result", "score")
_UNIT_KEYS = ("unit", "units")
_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff]|(?:#|//).*)*")  # comments too

Record = tuple[int, list[str]]  # a line's number, and its cells
Figure = tuple[float, str]  # a value and its unit


class Cell(NamedTuple):
    line: int
    text: str
    unit: str  # as a heading or another cell states it


class Column(NamedTuple):
    header: list[str]
    place: int
    body: list[Record]  # all as wide as the header

    def fields(self) -> list[Fields]:
        others = [(at, name) for at, name in enumerate(self.header) if at != self.place]
        return [{name: row[at] for at, name in others} for _, row in self.body]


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


def read_points(file: Path, metric: OwnMetric) -> list[Point]:
    """Return the values under the metric's key as steps, less those that are blank."""
    text, key = read_text(file), metric.key or ""
    if file.suffix.lower() in (".json", ".jsonl") or re.match(r"\s*(\{|\[\s*[\[{])", text):
        try:
            figures = _read_json(text, key, metric)
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None
    else:
        figures = _read_table(text, key, metric)
    if all(math.isnan(value) for value, _ in figures):
        raise ValueError(f"`{key}` is blank or NaN")
    return [
        Point(metric.name, value, unit, metric.higher_is_better, step=step)
        for step, (value, unit) in enumerate(figures, 1)
    ]


def _is_given(text: str) -> bool:
    return not is_blank(text) or bool(split_figure(text))  # NaN is a result


def _read_figure(text: str, stated: str, notation: Notation, unit: str) -> Figure:
    """Read a value in the unit that it has itself, or else in the one that is stated for it."""
    value, figure = notation.read(text, unit), split_figure(text)
    return (
        convert_beside(value, stated.strip(), unit) if figure and not figure[1] else (value, unit)
    )


# JSON: one document, or one after another


def _read_json(text: str, key: str, metric: OwnMetric) -> list[Figure]:
    documents = list(_parse_documents(text))
    data = documents[0] if len(documents) == 1 else documents
    found = _look_up(data, key, "") or _look_up(data, re.sub(r"\[(-?\d+)\]", r".\1", key), "")
    if not found:
        raise ValueError(describe_absent_key(key, _list_keys(data, "")))
    values = _flatten(found)
    if any(isinstance(value, dict) and "value" not in value for value in values):
        within = list(dict.fromkeys(f"`{each}`" for each in _list_keys(values, key)))
        raise ValueError(f"`{key}` is no number, but holds {list_some(within, 6) or 'nothing'}")
    pairs = [(v["value"], _unit_in(v)) if isinstance(v, dict) else (v, "") for v in values]
    notation = notation_of((v for v, _ in pairs if isinstance(v, str)), ",", metric.decimal_mark)
    return [
        convert_beside(value, stated, metric.unit)
        if isinstance(value, float)
        else _read_figure(str(value), stated, notation, metric.unit)
        for value, stated in pairs
        if _is_given(str(value))
    ]


def _flatten(found: list[Any]) -> list[Any]:
    return [each for value in found for each in (value if isinstance(value, list) else [value])]


def _unit_in(record: dict[str, Any], name: str = "") -> str:
    """Return the unit that a record states for its field. Google Benchmark has `time_unit`."""
    keys = (f"{name}_unit", *_UNIT_KEYS, *(["time_unit"] if "time" in name else []))
    return next((record[key] for key in keys if isinstance(record.get(key), str)), "")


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
                if rest or not (unit := _unit_in(data, name)):
                    return found
                values = _flatten(found)
                return [v if isinstance(v, dict) else {"value": v, "unit": unit} for v in values]
        rest = _after(_name_of(data), key)
        return [] if rest is None else _look_up(data, rest, path)
    return _look_up_in_list(data, key, path) if isinstance(data, list) else []


def _look_up_in_list(data: list[Any], key: str, path: str) -> list[Any]:
    """Return the values of one item by its place, of all items, or of those with a name."""
    head, _, rest = key.partition(".")
    if re.fullmatch(r"-?\d+", head) and -len(data) <= int(head) < len(data):
        return _look_up(data[int(head)], rest, f"{path}{head}.")
    if hits := [(item, found) for item in data if (found := _look_up(item, key, path))]:
        refuse_mixture([_fields_of(item, key) for item, _ in hits], path, key, by_place=True)
        return [value for _, found in hits for value in found]
    rows = [_fields_of(item, key) for item in data]
    for heading in dict.fromkeys([*find_labels(rows), *(name for row in rows for name in row)]):
        for name in dict.fromkeys(row.get(heading, "") for row in rows):
            if within := _after(name, key):
                named = [item for item, row in zip(data, rows) if row.get(heading) == name]
                if found := _look_up(named, within, f"{path}{name}."):
                    return found
    return []


def _fields_of(item: Any, key: str) -> Fields:
    """Return a record's texts and numbers, less the one that the key leads to."""
    return {
        name: str(value).removesuffix(".0")
        for name, value in (item.items() if isinstance(item, dict) else ())
        if isinstance(value, (str, float)) and not f".{key}".endswith(f".{name}")
    }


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


def _read_table(text: str, key: str, metric: OwnMetric) -> list[Figure]:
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
                return [_read_cell(c, notation, metric.unit) for c in cells if _is_given(c.text)]
        except ValueError as error:
            errors.append(error)
    widest = max(tables.values(), key=lambda records: max((len(r) for _, r in records), default=0))
    words = (
        cell.strip() for _, row in widest[:1000] for cell in row if re.search(r"[^\W\d]", cell)
    )
    raise errors[0] if errors else ValueError(describe_absent_key(key, words))


def _read_cell(cell: Cell, notation: Notation, unit: str) -> Figure:
    try:
        return _read_figure(cell.text, cell.unit, notation, unit)
    except ValueError as error:
        raise ValueError(f"line {cell.line}: {error}") from None


def _find_cells(records: list[Record], key: str) -> list[Cell] | None:
    if column := _find_column(records, key):
        return _cells_of(_without_totals(column), "", key)
    if rows := [(line, row) for line, row in records if _place_in(row, key) is not None]:
        return _cells_of_rows(records, rows, key)
    for dot in re.finditer(r"\.", key):
        name, heading = key[: dot.start()], key[dot.end() :]
        if (column := _find_column(records, heading)) and (named := _choose_rows(column, name)):
            return _cells_of(named, f"{name}.", heading)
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


def _find_column(records: list[Record], key: str) -> Column | None:
    """Return the column with this heading."""
    for at, (line, header) in enumerate(records):
        place = _place_in(header, key)
        if place is None or split_figure(key):
            continue
        if place == 0 and any(map(split_figure, header)):
            continue  # a row's name, as in `rate,12.5`
        body = list(_rows_under(header, records[at:], key))
        padded = [(n, row + [""] * (len(header) - len(row))) for n, row in body]
        if any(split_figure(row[place]) for _, row in padded):
            if [cell.strip() for cell in header].count(key) > 1:
                raise ValueError(f"line {line} has the heading `{key}` twice; rename one")
            _require_width(header, body)
            return Column(header, place, padded)
    return None


def _rows_under(header: list[str], records: list[Record], key: str) -> Iterator[Record]:
    """Yield the rows of the table that starts the records, and not those of another below it."""
    is_own, has_figures = True, False
    for (before, _), (line, row) in zip(records, records[1:]):
        if row == header or row[0][:1] == "#":
            is_own |= row == header
            continue
        is_words = not any(map(split_figure, row))
        is_wide = sum(not is_blank(cell) for cell in row) >= min(2, len(header))
        if has_figures and is_words and is_wide and (line > before + 1 or row[0] == header[0]):
            if _place_in(row, key) is not None:
                raise ValueError(f"line {line} starts a second table with `{key}`; rename one")
            is_own = False
        elif is_own:
            has_figures |= not is_words
            yield line, row


def _require_width(header: list[str], body: list[Record]) -> None:
    for line, row in body:
        if "".join(row[len(header) :]).strip():
            cause = f"line {line} has {len(row)} cells, and the header {len(header)}"
            raise ValueError(f"{cause}; put a number that holds a comma in quotes")


def _without_totals(column: Column) -> Column:
    """Keep the numbered rows, if there are any: a row with a name is then a total or a note."""
    header, place, body = column
    at = next((at for at, name in enumerate(header) if counts_steps(name) and at != place), 0)
    numbered = [(line, row) for line, row in body if is_numbered(row[at])]
    others = (row[at].strip() for _, row in body if not is_numbered(row[at]))
    has_named = any(name[:1].isalpha() and not is_blank(name) for name in others)
    if numbered and (has_named or counts_steps(header[at])) and not names_things(header[at]):
        return Column(header, place, numbered)
    return column


def _choose_rows(column: Column, name: str) -> Column | None:
    """Keep the rows with this name, or with each of `op.size`, in the likeliest column for it."""
    header, place, body = column
    labels = find_labels(column.fields())
    for at in sorted(range(len(header)), key=lambda at: header[at] not in labels):
        named = [(line, row) for line, row in body if _place_in([row[at]], name) is not None]
        if named and at != place:
            return Column(header, place, named)
    for dot in re.finditer(r"\.", name):
        some = _choose_rows(column, name[: dot.start()])
        if some and (fewer := _choose_rows(some, name[dot.end() :])):
            return fewer
    return None


def _cells_of(column: Column, path: str, key: str) -> list[Cell]:
    """Return a column's cells, which must be steps of one thing."""
    header, place, body = column
    column = Column(header, place, [(line, row) for line, row in body if _is_given(row[place])])
    refuse_mixture(column.fields(), path, key)
    units = [at for at, name in enumerate(header) if _simplify(name) in _UNIT_KEYS]

    def stated(row: list[str]) -> str:
        own = _in_brackets(header[place]) or (row[units[0]] if units else "")
        return own or _in_brackets(row[0])

    return [Cell(line, row[place], stated(row)) for line, row in column.body]


def _in_brackets(name: str) -> str:
    match = re.search(r"[(\[]([^(\[]*)[)\]]\s*$", name)
    return match[1] if match else ""


def _cells_of_rows(records: list[Record], rows: list[Record], key: str) -> list[Cell]:
    """Return the value of each row that the key names."""
    for heading in _VALUE_KEYS:
        if (column := _find_column(records, heading)) and (named := _choose_rows(column, key)):
            return _cells_of(named, f"{key}.", heading)
    cells = []
    for line, row in rows:
        places = [at for at, cell in enumerate(row) if split_figure(cell) and cell.strip() != key]
        if len(places) > 1:
            cause = f"line {line} has {len(places)} numbers for `{key}`"
            raise ValueError(f"{cause}; add the column's heading, as in `key: {key}.HEADING`")
        for at in places:
            cells.append(Cell(line, row[at], _in_brackets(row[0]) or "".join(row[at + 1 : at + 2])))
    if not cells:
        raise ValueError(f"line {rows[0][0]} has `{key}`, but no number beside or under it")
    return cells

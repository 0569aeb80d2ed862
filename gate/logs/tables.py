"""Rows and numbers, as JSON and spreadsheets spell them."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

DELIMITERS = ",;\t|"
_BLANK = {"", "nan", "null", "none", "n/a", "na", "#n/a", "-"}
_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{groups}\s'\u2019]\d{{3}})+([{mark}]\d+)?"
_DECIMAL = r"[\d.,\s']*\d[{mark}](\d\d?|\d{{4,}})|0[{mark}]\d+"
_DEEPEST = 64  # madengine nests three deep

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
        nests = [each for each in level if isinstance(each, (dict, list))]
        if not nests:
            return data
        level = [x for each in nests for x in (each.values() if isinstance(each, dict) else each)]
    raise TooDeepError


def column_name(heading: str) -> str:
    return heading.strip().lower().replace(" ", "_")


def is_blank(text: str) -> bool:
    return text.strip().lower() in _BLANK


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark, if the cells show one and not the other."""
    texts = [cell.strip() for cell in cells]
    marks = [m for m in ".," if any(re.fullmatch(_DECIMAL.format(mark=m), t) for t in texts)]
    return marks[0] if len(marks) == 1 else None


def to_point_notation(text: str, mark: str) -> str:
    """Spell a number that has this decimal mark with a point, and with no marks for thousands."""
    if re.fullmatch(_GROUPED.format(mark=mark, groups=".,".replace(mark, "")), text):
        text = re.sub(rf"[^-\d{mark}]", "", text)
    return text.replace(mark, ".")


@dataclass(frozen=True)
class Row:
    """One row's cells. Reading a wrong one raises ValueError."""

    line: int  # in a JSON list, the record's number
    cells: dict[str, Any]
    decimal_mark: str | None = None  # where the table's other figures show it

    @staticmethod
    def of(line: int, record: dict[str, Any]) -> Row:
        return Row(line, {column_name(name): value for name, value in record.items()})

    def text(self, name: str) -> str:
        value = self.cells.get(name)
        text = (",".join(map(str, value)) if isinstance(value, list) else str(value)).strip()
        return "" if is_blank(text) else text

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
        if self.decimal_mark:
            text = to_point_notation(text, self.decimal_mark)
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


def read_records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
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


def read_body(
    header: list[str], records: list[tuple[int, list[str]]], problems: Problems
) -> list[Row]:
    """Return the rows under a header, less blank ones. One that is too long is a problem."""
    kept = []
    for number, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            problems.append((number, f"it has {len(cells)} cells, and the header {len(header)}"))
        elif any(map(str.strip, cells)) and [column_name(cell) for cell in cells] != header:
            kept.append((number, cells))
    mark = find_decimal_mark(cell for _, cells in kept for cell in cells)
    return [Row(number, dict(zip(header, cells)), mark) for number, cells in kept]

"""Reads a figure from a cell or a match, with its decimal mark, its thousands and its unit."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional

from gate.logs.tables import find_decimal_mark, is_blank, to_point_notation
from gate.logs.units import convert

_FIGURE = re.compile(
    r"'?([-+]?(?:\d(?:[\d.,'\u2019]|\s(?=\d))*|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r"\s*(?!(?:st|nd|rd|th)\b)((?:[%/]|[^\W\d_])[\w/%. ]*)?"
)
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_NOT_FINITE = re.compile(r"(?i)[-+]?(?:nan|inf|infinity)")
# Programs write a point. A comma is for thousands unless semicolons make room for a decimal one.
_LIKELY_MARKS = {",": {".": ".", ",": "."}, ";": {",": ","}}


def split_figure(text: str) -> tuple[str, str] | None:
    """Return the number and the unit of a text such as `12,5 ms`, or None if it is no figure."""
    text = text.strip().replace("\u2212", "-")
    if _NOT_FINITE.fullmatch(text):
        return text, ""
    match = _FIGURE.fullmatch(text)
    is_date = match and re.fullmatch(r"\d+\.\d\d?\.\d+|/\d.*", match[2] or match[1])
    return (match[1], match[2] or "") if match and not is_date else None


@dataclass(frozen=True)
class Notation:
    """How one file spells its numbers. Only one such as `1,234` can be read in two ways."""

    mark: Optional[str] = None  # the decimal mark, as it is stated or as other cells show it
    delimiter: str = ","

    def read(self, text: str, unit: str) -> float:
        """Return the figure in `unit`, or NaN for a blank. Raise ValueError if it is unclear."""
        if is_blank(text):
            return math.nan
        number, own_unit = split_figure(text) or ("", "")
        mark = self._decimal_mark(number)
        try:
            value = float(to_point_notation(number, mark))
        except ValueError:
            raise ValueError(f"{text.strip()!r} is not a number") from None
        try:
            return convert(value, own_unit, unit)
        except ValueError as error:
            raise ValueError(f"{text.strip()!r} {error}") from None

    def _decimal_mark(self, number: str) -> str:
        if either := _EITHER_WAY.fullmatch(number):
            likely = _LIKELY_MARKS.get(self.delimiter, {".": "."})
            if mark := self.mark or likely.get(either[1]):
                return mark
            raise ValueError(
                f"{number!r} may have a decimal mark or one for thousands; save it with no mark "
                "for thousands and other decimals than three, or set the metric's `decimal_mark`"
            )
        marks = re.findall("[.,]", number) or ["."]
        is_for_thousands = marks.count(marks[-1]) > 1
        return ".,".replace(marks[-1], "") if is_for_thousands else marks[-1]


def notation_of(cells: Iterable[str], delimiter: str, stated: str | None = None) -> Notation:
    """Return the notation that a file's cells show, unless the workload states the mark."""
    numbers = (figure[0].lstrip("-+") for figure in map(split_figure, cells) if figure)
    return Notation(stated or find_decimal_mark(numbers), delimiter)

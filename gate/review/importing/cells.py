"""A row's values, as JSON or a spreadsheet spells them. A wrong one raises ValueError."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

_BLANK = {"", "nan", "null", "none", "n/a", "na", "#n/a", "-"}
_GROUPED = r"[1-9]\d{{0,2}}([{groups}\s']\d{{3}})+([{mark}]\d+)?"


def column_name(heading: str) -> str:
    return heading.strip().lower().replace(" ", "_")


def seconds_of(text: str) -> float:
    """A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"{text!r} is not a time like 2026-03-14T02:00:00") from None
    if not 1970 < moment.year < 9999:
        raise ValueError(f"{text!r} is not the time of a run")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@dataclass(frozen=True)
class Row:
    line: int  # in a JSON list, the record's number
    cells: dict[str, Any]
    decimal_mark: str | None = None  # where the table's other figures show it

    @staticmethod
    def of(line: int, record: dict[str, Any]) -> Row:
        return Row(line, {column_name(name): value for name, value in record.items()})

    def text(self, name: str) -> str:
        value = self.cells.get(name)
        text = (",".join(map(str, value)) if isinstance(value, list) else str(value)).strip()
        return "" if text.lower() in _BLANK else text

    def required(self, name: str) -> str:
        if not self.text(name):
            raise ValueError(f"`{name}` is missing")
        return self.text(name)

    def identifier(self, name: str) -> str:
        """A column with a blank in it comes back from pandas as `16.0`."""
        return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", self.text(name))

    def number(self, name: str, unit: str = "") -> float | None:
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

    def rounded(self, name: str, unit: str = "") -> str:
        """To no more digits than a spreadsheet keeps."""
        return f"{round(self.number(name, unit) or 0, 2):.6g}"

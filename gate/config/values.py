"""Text to the value that a schema's type or format asks for."""

import re
from collections.abc import Callable
from datetime import date

from gate.model.durations import parse_duration


def _duration(text: str) -> float:
    if re.fullmatch(r"[\d.]+", text) and text != "0":
        raise ValueError("the unit is missing")
    return parse_duration(text)


def _fraction(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value < 1:
        raise ValueError("out of range")
    return value


def _integer(text: str) -> int:
    return int(text.removesuffix(".0"))


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("neither true nor false")
    return text.lower() in ("true", "yes", "on")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.upper())
    if not match:
        raise ValueError("not a size")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


# The converter, what the value must be, and how to write one.
CONVERTERS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "slurm-time": (parse_duration, "a time limit", "04:00:00, 2-12, 90 (minutes) or 4h"),
    "time-span": (_duration, "a length of time with its unit", "30s, 5m, 2h or 00:05:00"),
    "fraction": (_fraction, "a fraction between 0 and 1", "0.03 or 3%"),
    "size": (_size, "a size", "64M or 20G"),
    "date": (lambda text: date.fromisoformat(text).isoformat(), "a date", "2027-01-31"),
    "integer": (_integer, "a whole number", "2"),
    "number": (float, "a number", "1518.9"),
    "boolean": (_boolean, "true or false", "true"),
}

"""Converts a figure from the unit that its output states into the metric's."""

from __future__ import annotations

import re
from functools import lru_cache

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_AMOUNT = re.compile(r"(?i)([kmgtp]?)(i?)(b|bytes?|bits?|flop)")
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_KINDS = ("s", "byte", "flop")  # what can be converted
_SPELLINGS = (
    (r"[ _]per[ _]", "/"),
    (r" ", ""),
    ("[\u00b5\u03bc]|micro", "u"),
    (r"milli", "m"),
    (r"nano", "n"),
    (r"sec(?:ond)?s?\b", "s"),
    (r"\bmin(?:ute)?s?\b", "min"),
    (r"\b(?:hour|hr)s?\b", "h"),
    (r"(?-i:b)ps\b", "bit/s"),
    (r"(?<=b)ps\b", "/s"),
    (r"flops?(?:/s)?\b", "flop"),
)


def convert(value: float, own: str, unit: str) -> float:
    """Return in `unit` a value that is in `own`. Raise ValueError if they measure other things."""
    (kinds, size), (wanted, wanted_size) = _measure(own), _measure(unit)
    if own in ("", "%") or (len(own) == 1 and unit.startswith(own) and own not in _SECONDS):
        return value  # as `12G` is in GB
    if own in _MULTIPLES and not is_convertible(unit):
        return value * _MULTIPLES[own]
    if kinds == wanted:
        return value * (size / wanted_size)
    if kinds == wanted[::-1]:  # tqdm turns from it/s to s/it
        return value and 1 / (value * size * wanted_size)
    stated = f"the metric is in {unit}" if unit else "the metric has no `unit`"
    raise ValueError(f"is in {own}, and {stated}")


def convert_beside(value: float, word: str, unit: str) -> tuple[float, str]:
    """Return a value and its unit, given a word beside it that may be a unit, or anything else.

    A metric with no unit takes the stated one, so that a change of it is noticed.
    """
    (kinds, size), (wanted, wanted_size) = _measure(word), _measure(unit)
    if not unit:
        return value, word if is_convertible(word) else ""
    if _dimensions(kinds) == _dimensions(wanted):  # `tokens/min` for tok/s, or `s/step` for ms
        return value * (size / wanted_size), unit
    return convert(value, word, unit) if kinds == wanted[::-1] else value, unit


def is_convertible(unit: str) -> bool:
    """Tell whether the unit starts with a time, a size or FLOPS."""
    return _measure(unit)[0][0] in _KINDS


def is_speed(unit: str | None) -> bool:
    """Tell whether a figure is a rate or a time, unlike an accuracy. None is the unit of steps."""
    if unit is None or re.search(r"(?i)\b[fiqrst]ps$|hz$", unit):
        return True
    return any(kind in ("s", "flop") for kind in _measure(unit)[0])


def is_same_unit(one: str, other: str) -> bool:
    return one == other or _measure(one) == _measure(other)


def _dimensions(kinds: list[str]) -> set[tuple[str, bool]]:
    return {(kind, at == 0) for at, kind in enumerate(kinds) if kind in _KINDS}


@lru_cache(maxsize=256)
def _measure(unit: str) -> tuple[list[str], float]:
    """Return what each part of a unit measures, and its size: MB/s is byte, s and a million."""
    for spelling, plain in _SPELLINGS:
        unit = re.sub(spelling, plain, unit, flags=re.I)
    parts = [_measure_part(part) for part in unit.split("/")]
    size = parts[0][1]
    for _, divisor in parts[1:]:
        size /= divisor
    return [kind for kind, _ in parts], size


def _measure_part(part: str) -> tuple[str, float]:
    if part.lower() in _SECONDS:
        return "s", _SECONDS[part.lower()]
    if not (match := _AMOUNT.fullmatch(part)):
        return part.lower(), 1
    prefix, binary, name = match.groups()
    size = (1024 if binary else 1000) ** " kmgtp".index(prefix.lower() or " ")
    is_bits = name.lower().startswith("bit") or (name == "b" and prefix.isupper())
    return "flop" if name.lower() == "flop" else "byte", size / 8 if is_bits else size

"""What a chart shows, and where. `templates/charts.html` draws it.

Places are in percent, so that a chart takes the page's width while its text keeps its size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_INSET = 3  # percent kept free at each end of an axis


class Mark(NamedTuple):
    x: float
    y: float
    tip: str
    kind: str = ""  # a class of the style sheet: warmup, stall, a verdict
    interval: Sequence[float] = ()
    link: str | None = None


class Series(NamedTuple):
    side: str  # baseline, candidate or ratio: its colour and shape
    marks: Sequence[Mark]


class Span(NamedTuple):
    """A stretch of the x axis, or a single place on it."""

    start: float
    end: float
    label: str
    kind: str


class Rule(NamedTuple):
    y: float
    label: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def at(self, value: float) -> float:
        """A value beyond the axis lies on its edge."""
        share = (value - self.low) / (self.high - self.low)
        return round(min(100, max(0, _INSET + share * (100 - 2 * _INSET))), 2)

    def down(self, value: float) -> float:
        return round(100 - self.at(value), 2)


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    spans: Sequence[Span] = ()
    rules: Sequence[Rule] = ()

    # Done here, since a call from a template costs several times as much.
    def placed(self, series: Series) -> list[tuple[float, float, Mark]]:
        return [(self.x.at(mark.x), self.y.down(mark.y), mark) for mark in series.marks]

    def line(self, placed: Iterable[tuple[float, float, Mark]]) -> str:
        joined = ((x, y) for x, y, mark in placed if mark.kind != "trial" and 0 < y < 100)
        return " ".join(f"{x},{y}" for x, y in joined)


def value_axis(values: Iterable[float], form: str = ",.{}f") -> Axis:
    """Round ticks around the values. `form` takes the number of decimals."""
    known = list(values)
    low, high = min(known), max(known)
    # Equal values must not be spread over the chart's height as if they differed.
    slack = max(0, (abs(high) * 0.02 or 0.02) - (high - low)) / 2
    step = _round_step((high - low + 2 * slack) / 5)
    first, last = math.floor((low - slack) / step), math.ceil((high + slack) / step)
    decimals = max(0, -math.floor(math.log10(step)) - 2 * form.endswith("%"))
    form = form.format(decimals) if decimals < 5 else ".3g"
    places = (n * step for n in range(first, last + 1))
    ticks = [(place, format(place, form) if place else "0") for place in places]
    return Axis(first * step, last * step, ticks)


def count_axis(first: int, last: int, label: Callable[[int], str] = str, most: int = 12) -> Axis:
    step = max(1, int(_round_step(max(1, last - first) / most)))
    places = range(math.ceil(first / step) * step, last + 1, step)
    return Axis(first - 0.5, last + 0.5, [(place, label(place)) for place in places])


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * 0.999)


def heights(series: Iterable[Series]) -> list[float]:
    return [mark.y for each in series for mark in each.marks]

"""What a chart shows, and where. `templates/charts.html` draws it.

Places are in percent, so that a chart takes the page's width while its text keeps its size. So only
the browser knows which labels would collide, and `templates/charts.js` moves them apart.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gate.core.records import VariantResult

_INSET = 3  # percent kept free at each end of an axis
FAILED = -math.inf  # the height of a mark that has no value: it lies on the lower edge


class Mark(NamedTuple):
    x: float
    y: float
    tip: str
    kind: str = ""  # a class of the style sheet: warmup, stall, a verdict
    interval: Sequence[float] = ()
    link: str | None = None


class Series(NamedTuple):
    side: str  # baseline, candidate, ratio or failures: its colour and shape
    marks: Sequence[Mark]


class Span(NamedTuple):
    """A stretch of the x axis, or a single place on it."""

    start: float
    end: float
    label: str
    kind: str


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def at(self, value: float) -> float:
        """Return a value's place, in percent. One beyond the axis lies on its edge."""
        share = (value - self.low) / (self.high - self.low)
        return round(min(100, max(0, _INSET + share * (100 - 2 * _INSET))), 2)

    def down(self, value: float) -> float:
        return round(100 - self.at(value), 2)


class Chart(NamedTuple):
    title: str
    unit: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    spans: Sequence[Span] = ()
    rules: Sequence[tuple[float, str]] = ()  # level lines: a height and a label

    # Done here, since a call from a template costs several times as much.
    def place(self, series: Series) -> list[tuple[float, float, Mark]]:
        return [(self.x.at(mark.x), self.y.down(mark.y), mark) for mark in series.marks]

    def line(self, places: Iterable[tuple[float, float, Mark]]) -> str:
        """Return the points of a series' line, which skips trials and marks off the scale."""
        joined = ((x, y) for x, y, mark in places if mark.kind != "trial" and 0 < y < 100)
        return " ".join(f"{x},{y}" for x, y in joined)


def value_axis(values: Iterable[float], form: str = ",.{}f") -> Axis:
    """Choose round ticks around the values. `form` takes the number of decimals."""
    known = list(values)
    low, high = min(known), max(known)
    # Equal values must not be spread over the chart's height as if they differed.
    slack = max(0, (abs(high) * 0.02 or 0.02) - (high - low)) / 2
    step = _round_step((high - low + 2 * slack) / 5)
    first, last = math.floor((low - slack) / step), math.ceil((high + slack) / step)
    power = math.floor(math.log10(step)) + (2 if form.endswith("%") else 0)
    decimals = max(0, -power)
    form = form.format(decimals) if decimals < 5 else ".3g"
    places = (n * step for n in range(first, last + 1))
    ticks = [(place, format(place, form) if place else "0") for place in places]
    return Axis(first * step, last * step, ticks)


def change_axis(variants: Sequence[VariantResult]) -> Axis:
    """Return one scale for the intervals of all the variants."""
    bounds = [b - 1 for v in variants for b in (v.ratio, *(v.interval or ())) if b is not None]
    tolerances = [sign * v.tolerance for v in variants if v.tolerance for sign in (-1, 1)]
    return value_axis([0, *bounds, *tolerances], "+.{}%")


def count_axis(first: int, last: int, label: Callable[[int], str] = str, most: int = 12) -> Axis:
    """Return an axis of whole numbers. Of ticks with the same label, the first stays."""
    step = max(1, int(_round_step(max(1, last - first) / most)))
    places = range(math.ceil(first / step) * step, last + 1, step)
    ticks = {label(place): place for place in reversed(places)}
    return Axis(first - 0.5, last + 0.5, sorted((place, text) for text, place in ticks.items()))


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * 0.999)


def heights(series: Iterable[Series]) -> list[float]:
    return [mark.y for each in series for mark in each.marks if mark.y != FAILED]


def caption_unit(unit: str, higher_is_better: bool) -> str:
    return unit if higher_is_better else f"{unit}; lower is better".removeprefix("; ")

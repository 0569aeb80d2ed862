"""The figures that a workload's own patterns find in its output."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gate.core.own_metrics import CUSTOM, OwnMetric
from gate.core.records import Point
from gate.logs.formats.base import Format, Tally
from gate.logs.notation import Notation, split_figure
from gate.logs.units import convert, convert_beside

_RANK = re.compile(r"(?i)\b(?:rank[ _=:]*|default)(\d+)")  # the second is torchrun's label
_LABEL = re.compile(r" *(\d{1,9}): ")  # of `srun --label`, or else a step's number
_NOT_FINITE = re.compile(r"-?\b(?:nan|NaN|NAN|[iI]nf(?:inity)?)\b")
_PLAIN = r"(?:(?<=[\s:=])-)?(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?"
_GROUPED = r"(?<!\d,)[1-9]\d{0,2}(?:[,'\u2019\u202f]\d{3})+(?:\.\d+)?(?![.,]?\d)"
_WITH_COMMA = r"(?<!\d,)(?P<comma>\d+(?:\.\d{3})*,\d+)(?![.,]?\d)"
_SUFFIX = re.compile(r"[kKMGT]\b|(?:h|m|min)\d[\w.]*|(?::[0-5]\d)+(?!\d)")  # 1.2k, 1m2s and 1:02
# The word after a number, unless it names the next one, as in `12 min 3 max 20` and `12 h=8`.
_NEXT_WORD = re.compile(
    r"\s*[(\[]?(?!min(?:/|\s+\d))([^\W\d_]+(?:(?:/| per )[^\W\d_]+)*)(?![\w/-]|\s*[:=])"
)

Patterns = list[tuple[OwnMetric, re.Pattern[str]]]


class _Matches:
    """Adds each match as its metric's next step. Ranks that label their lines are counted apart."""

    def __init__(self, patterns: Patterns, tally: Tally) -> None:
        self.patterns, self.tally = patterns, tally
        self.counts: Counter[object] = Counter()
        self.origins: list[tuple[str, int]] = []  # the rank and the label of each point
        self.last_label: dict[str, int] = {}
        self.saw_zero = self.labels_fell = False

    def parse(self, line: str) -> None:
        rank, label = _RANK.search(line), _LABEL.match(line)
        origin = rank[1] if rank else "", int(label[1]) if label else -1
        for metric, pattern in self.patterns:
            try:
                figures = list(read_matches(metric, pattern, line.removesuffix("\n")))
            except ValueError:
                figures = [(math.nan, metric.unit)]  # the verdict looks the reason up
            if figures and label:
                self._note_label(metric.name, origin[1])
            for value, unit in figures:
                point = Point(metric.name, value, unit, metric.higher_is_better)
                self.origins.append(origin)
                self.tally.points.append(self._number(point, *origin))
                self.tally.recognised = True
                self.tally.note_progress()

    @property
    def labels_are_ranks(self) -> bool:
        """Ranks start at 0 and come again, where the numbers of steps only rise."""
        return self.saw_zero and self.labels_fell

    def _note_label(self, name: str, label: int) -> None:
        was_known = self.labels_are_ranks
        self.saw_zero |= label == 0
        self.labels_fell |= label <= self.last_label.get(name, -1)
        self.last_label[name] = label
        if self.labels_are_ranks and not was_known:
            self.counts.clear()
            points = self.tally.points
            points[:] = [self._number(each, *origin) for each, origin in zip(points, self.origins)]

    def _number(self, point: Point, rank: str, label: int) -> Point:
        series = point.name, rank, label if self.labels_are_ranks else -1
        self.counts[series] += 1
        return replace(point, step=self.counts[series])


def read_matches(
    metric: OwnMetric, pattern: re.Pattern[str], line: str
) -> Iterator[tuple[float, str]]:
    """Yield the value and the unit of each figure that matches. Raise ValueError if unclear."""
    matches = [*pattern.finditer(line)] or [*pattern.finditer(_mask_not_finite(line))]
    notation = Notation(metric.decimal_mark)
    for start, end in dict.fromkeys(_whole_number(match, metric) for match in matches):
        text = line[start:end].rstrip(".,")  # the end of a sentence
        if not (figure := split_figure(text)):
            continue  # as of `rate: ...`
        number, own_unit = figure
        try:
            value = notation.read(number, "")
        except ValueError:
            continue  # two lines were spliced
        suffix = None if own_unit else _SUFFIX.match(line, end)
        word = None if own_unit else _NEXT_WORD.match(line, suffix.end() if suffix else end)
        try:
            value = convert(value, suffix[0] if suffix else own_unit, metric.unit)
        except ValueError as error:
            if not suffix:
                raise ValueError(f"{text!r} {error}") from None
            cause = f"{text + suffix[0]!r} is not a plain number"
            raise ValueError(f"{cause}; print it as one, or with a unit such as s or MB") from None
        yield convert_beside(value, word[1], metric.unit) if word else (value, metric.unit)


def _mask_not_finite(line: str) -> str:
    """Put digits in the place of `nan` and `inf`, so that a pattern for numbers finds them."""
    return _NOT_FINITE.sub(lambda word: "0.".ljust(len(word[0]), "0"), line)


def _whole_number(match: re.Match[str], metric: OwnMetric) -> tuple[int, int]:
    """Return the group's span, widened where it cuts through a number, as in `12,345.6`."""
    kinds = [_GROUPED, _PLAIN] if metric.decimal_mark == "." else [_GROUPED, _WITH_COMMA, _PLAIN]
    if "," in re.sub(r"\[[^]]*\]|\{[\d,]*\}", "", match.re.pattern):
        kinds = [_PLAIN]  # the pattern says that commas part the fields
    start, end = match.span(1)
    for number in re.finditer("|".join(kinds), match.string):
        is_cut = number.start() < start < number.end() or number.start() < end < number.end()
        if is_cut and number.lastgroup == "comma" and not metric.decimal_mark:
            cause = f"{number[0]!r} may be one number or two"
            raise ValueError(f"{cause}; set the metric's `decimal_mark` to ',' or '.'")
        if is_cut:
            start, end = min(start, number.start()), max(end, number.end())
    return start, end


def make_format(metrics: Sequence[OwnMetric]) -> Format:
    """Return the format that reads these metrics' patterns."""
    patterns = [(metric, re.compile(metric.pattern)) for metric in metrics if metric.pattern]

    def wants(line: str) -> bool:
        line = line.removesuffix("\n")
        texts = {line, _mask_not_finite(line)} if "nan" in line.lower() or "nf" in line else [line]
        return any(pattern.search(text) for _, pattern in patterns for text in texts)

    return Format(
        name=CUSTOM,
        cue=re.compile(r"\A(?!)"),  # none: `p50: 1` and `p99: 1` differ only in their numbers
        parser=lambda tally: _Matches(patterns, tally).parse,
        mentions=(),
        has_steps=False,
        wants=wants if patterns else None,
    )


FORMAT = make_format(())

"""The figures that a workload's own patterns find in its output."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gate.core.own_metrics import CUSTOM, OwnMetric
from gate.core.records import Point
from gate.logs.formats.base import Format, Tally
from gate.logs.notation import Notation, split_figure

_RANK = re.compile(r"(?i)\b(?:rank[ _=:]*|default)(\d+)")  # the second is torchrun's label
# What `([0-9.]+)` leaves behind of `1,234.5` and of `1.2e+03`.
_REST_OF_NUMBER = re.compile(r"(?:,\d{3})+(?:\.\d+)?(?!\d)|[eE][-+]?\d+")

Patterns = list[tuple[OwnMetric, re.Pattern[str]]]


def _parse(patterns: Patterns, counts: Counter[object], tally: Tally, line: str) -> None:
    """Add each match as its metric's next step. Ranks that label their lines are counted apart."""
    rank = _RANK.search(line)
    for metric, pattern in patterns:
        for match in pattern.finditer(line.removesuffix("\n")):
            if (value := _read_match(match, metric)) is not None:
                series = metric.name, rank and rank[1]
                counts[series] += 1
                point = Point(metric.name, value, metric.unit, metric.higher_is_better)
                tally.points.append(replace(point, step=counts[series]))
                tally.recognised = True
                tally.note_progress()


def _read_match(match: re.Match[str], metric: OwnMetric) -> float | None:
    """Return a match's figure, or None where it took none, as of `rate: ...`."""
    text = _whole_number(match)
    try:
        return Notation(metric.decimal_mark).read(text, metric.unit) if split_figure(text) else None
    except ValueError:
        return None


def _whole_number(match: re.Match[str]) -> str:
    text = match[1] or ""
    rest = _REST_OF_NUMBER.match(match.string, match.end()) if match.end(1) == match.end() else None
    if rest and (rest[0][0] != "," or re.fullmatch(r"[1-9]\d?\d?", text)):
        return text + rest[0]
    return text.rstrip(".,")  # the end of a sentence


def make_format(metrics: Sequence[OwnMetric]) -> Format:
    """Return the format that reads these metrics' patterns."""
    patterns = [(metric, re.compile(metric.pattern)) for metric in metrics if metric.pattern]

    def wants(line: str) -> bool:
        return any(pattern.search(line.removesuffix("\n")) for _, pattern in patterns)

    return Format(
        name=CUSTOM,
        cue=re.compile(r"\A(?!)"),  # none: `p50: 1` and `p99: 1` differ only in their numbers
        parser=lambda tally: partial(_parse, patterns, Counter(), tally),
        mentions=(),
        has_steps=False,
        wants=wants if patterns else None,
    )


FORMAT = make_format(())

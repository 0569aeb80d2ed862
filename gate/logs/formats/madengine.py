"""What a model of MAD reports to madengine: a `performance:` line, or a CSV of many results."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from gate.core.own_metrics import MADENGINE, OwnMetric
from gate.core.records import Point
from gate.logs.failures import any_of
from gate.logs.formats.base import NUMBER, Format, Tally
from gate.logs.notation import notation_of
from gate.logs.sweep_points import name_points, read_settings
from gate.logs.tables import DELIMITERS, Problems, Row, column_name, read_body, read_records

COLUMNS = ("model", "performance", "metric")
# As in `performance: 123.4 samples_per_second` and `performance: 14164/s, samples_per_second`.
_LINE = re.compile(rf"performance:\s+({NUMBER}|\.\d+)(?:,?\s*/[A-Za-z]+\s*)?,?\s+([^\s,'\"]+)")
# madengine falls back on the summary of Hugging Face's trainer.
_TRAINER = re.compile(rf"train_samples_per_second['\"\s:=]+({NUMBER})")
# Nothing states a metric's direction, so it goes by the words of its name and unit.
_RATE = re.compile(
    r"(?:\bper |/ ?)(?:[mun\u00b5]?s|[mu]?secs?|(?:milli|micro)?second|min|minute|h|hr|hour)\b"
    r"|throughput|bandwidth|flop|\b(?:[kmgt]i?bps|bw)\b"
)
_COST = re.compile(
    r"latenc|duration|elapsed|perplexity|memory|time\b|\b(?:ttft|tpot|itl|e2el|loss|ppl|wer|mem"
    r"|errors?|failed|failures|[mun\u00b5]?s|m?secs?|usecs?|(?:milli|micro)?seconds|minutes|mins"
    r"|hours?|hrs?)\b|(?:^|\()(?:min|h)(?:$|\)|/)"  # elsewhere, `min` is the least
)


def is_higher_better(metric: str, unit: str = "") -> bool:
    """Guess a metric's direction from the words of its name and its unit."""
    texts = [text.lower().replace("_", " ") for text in (metric, unit)]
    return any(map(_RATE.search, texts)) or not any(map(_COST.search, texts))


def _as_point(name: str, value: float, metric: str, unit: str = "") -> Point:
    return Point(name, value, unit or metric, is_higher_better(metric, unit))


class _Lines:
    """Takes each metric's first line, as madengine does."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.stated: dict[str, float] = {}

    def parse(self, line: str) -> None:
        if match := _LINE.search(line):
            self.stated.setdefault(match[2], float(match[1].replace(",", "")))
            figures = self.stated
        elif not self.tally.points and (match := _TRAINER.search(line)):
            figures = {"samples_per_second": float(match[1].replace(",", ""))}
        else:
            return
        self.tally.points[:] = [_as_point(name, value, name) for name, value in figures.items()]
        self.tally.recognised = True
        self.tally.complete = bool(self.stated)
        self.tally.note_progress()


def _make_parser(reads_lines: bool, tally: Tally) -> Callable[[str], None]:
    return _Lines(tally).parse if reads_lines else lambda line: None


def make_format(metrics: Sequence[OwnMetric]) -> Format:
    """Return the format of a model. As in madengine, one that names its CSV has no line."""
    return Format(
        name=MADENGINE,
        cue=any_of(r"performance:\s(?:[-+.\d\s]|[nN]a[nN]\b|inf\b)", "train_samples_per_second"),
        parser=partial(_make_parser, not any(metric.file for metric in metrics)),
        mentions=(),
        has_steps=False,
        is_last_resort=True,
    )


FORMAT = make_format(())


def read_results(text: str) -> list[Point] | None:
    """Read a `multiple_results` CSV, or return None if the text has no such header.

    A row that failed has the value NaN. A cell that is no number raises ValueError.
    """
    for delimiter in DELIMITERS:
        records = read_records(text, delimiter)
        for _, cells in records:
            header = [column_name(cell) for cell in cells]
            if set(header) >= set(COLUMNS):
                problems: Problems = []
                rows = read_body(header, list(records), problems)
                if problems:
                    raise ValueError("line {}: {}".format(*problems[0]))
                return _read_rows([row for row in rows if row.text("metric")], delimiter)
    return None


def _read_rows(rows: list[Row], delimiter: str) -> list[Point]:
    notation = notation_of((row.text("performance") for row in rows), delimiter)
    points = []
    for row, name in zip(rows, _name_rows(rows)):
        try:
            value = notation.read(row.text("performance"), row.text("unit") or row.text("metric"))
        except ValueError as error:
            raise ValueError(f"line {row.line}: {error}") from None
        if row.text("status").upper() in ("FAILURE", "FAILED"):
            value = math.nan
        if row.text("status").upper() != "SKIPPED":
            points.append(_as_point(name, value, row.text("metric"), row.text("unit")))
    return points


def _name_rows(rows: list[Row]) -> list[str]:
    """Name each row by its model, precision, swept settings and metric, and number those alike."""
    heads = [(row.text("model"), row.text("precision")) for row in rows]
    places = [str((head, row.text("metric"))) for head, row in zip(heads, rows)]
    swept = name_points([read_settings(row) for row in rows], places)
    seen: Counter[str] = Counter()
    names = []
    for head, point, row in zip(heads, swept, rows):
        name = "/".join(filter(None, (*head, point, row.text("metric"))))
        seen[name] += 1
        names.append(f"{name}#{seen[name]}" if seen[name] > 1 else name)
    return names

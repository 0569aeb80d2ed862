"""The charts of a workload's page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gate.judging.wording import figure
from gate.model.launch import BASELINE, CANDIDATE
from gate.records.history_runs import PastRun, PastVariant
from gate.review.history_alerts import Alert
from gate.review.history_series import grouped
from gate.review.report.charts import (
    Axis,
    Chart,
    Mark,
    Rule,
    Series,
    Span,
    count_axis,
    heights,
    value_axis,
)
from gate.review.report.links import night, short_date

MOST_RUNS = 120  # on one page; more marks than that run into each other
_FIGURES = (
    ("tokens_per_s_per_gpu", "Throughput", "tok/s/GPU"),
    ("tflops_per_gpu", "Compute", "TFLOPS/GPU"),
    ("value", "Measured", ""),
)
_STEP_TIME = (("step_seconds", "Step time", "s"),)


@dataclass(frozen=True)
class Trend:
    variant: str
    latest: PastVariant
    alerted: bool
    charts: list[Chart]


@dataclass(frozen=True)
class Era:
    """Runs whose figures may share a chart."""

    runs: list[PastRun]
    trends: list[Trend]


@dataclass(frozen=True)
class _Night:
    place: int
    run: PastRun
    variant: PastVariant
    caption: str
    kind: str
    link: str | None


def eras(runs: list[PastRun], alerts: Sequence[Alert], links: Mapping[str, str]) -> list[Era]:
    """The one with the newest run comes first."""
    charted = (run for run in runs if not (run.bisect or run.set_aside) and run.variants)
    alike = grouped(charted, lambda run: (run.fingerprint, run.scaled_down, run.imported))
    found = [Era(own, list(_trends(own, alerts, links))) for own in alike.values()]
    return sorted((e for e in found if e.trends), key=lambda era: -era.runs[-1].created)


def _trends(
    runs: list[PastRun], alerts: Sequence[Alert], links: Mapping[str, str]
) -> Iterator[Trend]:
    x = count_axis(0, len(runs) - 1, lambda at: short_date(runs[at].created), most=5)
    for name, nights in grouped(_nights(runs, links), lambda each: each.variant.name).items():
        found = list(_alert_spans(nights, [alert for alert in alerts if alert.variant == name]))
        charts = [*_ratios(nights, x, [*found, *_new_baselines(runs)]), *_figures(nights, x)]
        if charts:
            yield Trend(name, nights[-1].variant, bool(found), charts)


def _nights(runs: list[PastRun], links: Mapping[str, str]) -> Iterator[_Night]:
    scheduled = any(run.schedule for run in runs)
    for place, run in enumerate(runs):
        trial = scheduled and not run.schedule
        caption = night(run.created) + ", a trial" * trial
        caption += f"\n{run.candidate.label}" if run.candidate else ""
        for variant in run.variants:
            yield _Night(place, run, variant, caption, "trial" * trial, links.get(run.run))


def _alert_spans(nights: list[_Night], alerts: list[Alert]) -> Iterator[Span]:
    places = {each.run.run: each.place for each in nights}
    for alert in alerts:
        if alert.run in places:
            start = places[alert.run] - 0.5
            yield Span(start, start, f"{alert.kind} {alert.change:+.1%}", "alert")


def _new_baselines(runs: list[PastRun]) -> Iterator[Span]:
    regular = [(at, run) for at, run in enumerate(runs) if run.schedule or run.imported]
    baselines = [(at, run.baseline.identity) for at, run in regular if run.baseline]
    for (_, before), (at, after) in pairwise(baselines):
        if before != after:
            yield Span(at - 0.5, at - 0.5, "new baseline", "moved")


def _ratios(nights: list[_Night], x: Axis, spans: list[Span]) -> Iterator[Chart]:
    marks = [_ratio_mark(each, each.variant.ratio - 1) for each in nights if each.variant.ratio]
    if not marks:
        return
    tolerance = next(filter(None, (each.variant.tolerance for each in reversed(nights))), None)
    rules = [Rule(0, ""), *([Rule(-tolerance, "tolerance")] if tolerance else [])]
    values = [value for mark in marks for value in (mark.y, *mark.interval)]
    y = value_axis([*values, *(rule.y for rule in rules)], "+.{}%")
    unit = "with its 90% interval; above 0 is faster"
    yield Chart("Candidate against baseline", unit, x, y, [Series("ratio", marks)], spans, rules)


def _ratio_mark(each: _Night, change: float) -> Mark:
    interval = [bound - 1 for bound in each.variant.interval or ()]
    bounds = f" ({interval[0]:+.1%} to {interval[1]:+.1%})" if interval else ""
    tip = f"{change:+.1%}{bounds}, {each.variant.verdict}\n{each.caption}"
    kind = f"{each.variant.verdict} {each.kind}"
    return Mark(each.place, change, tip, kind, interval, each.link)


def _figures(nights: list[_Night], x: Axis) -> Iterator[Chart]:
    """The step time stands in where the log gives no throughput."""
    timed_only = not any(each.variant.baseline.tokens_per_s_per_gpu for each in nights)
    own_unit = next(filter(None, (each.variant.candidate.unit for each in nights)), "")
    for field, title, unit in _FIGURES + _STEP_TIME * timed_only:
        series = [_side(nights, side, field, unit or own_unit) for side in (BASELINE, CANDIDATE)]
        if values := heights(series):
            yield Chart(title, unit or own_unit, x, value_axis(values), series)


def _side(nights: list[_Night], side: str, field: str, unit: str) -> Series:
    values = ((each, getattr(getattr(each.variant, side), field)) for each in nights)
    marks = [
        Mark(n.place, value, f"{figure(value)} {unit}, {side}\n{n.caption}", n.kind, (), n.link)
        for n, value in values
        if value
    ]
    return Series(side, marks)

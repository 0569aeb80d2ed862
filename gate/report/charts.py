"""What a chart shows, and where. `templates/charts.html` draws it.

Places are in percent, so that a chart takes the page's width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gate.core.enums import Side
from gate.core.naming import describe_build
from gate.core.plan import UNNAMED, Plan
from gate.core.records import Launch, Score, VariantResult
from gate.report.links import night, short_date
from gate.store.past_runs import PastRun
from gate.trends.alerts import Alert, group_by
from gate.verdict.metrics import (
    METRICS,
    Detail,
    Metric,
    format_figure,
    point_kinds,
    speed_metric,
    step_kinds,
)
from gate.verdict.shared_baseline import select_launches

_INSET = 3  # percent kept free at each end of an axis
_MOST_STEPS = 200  # of one launch; a longer one is thinned, and keeps its stalls
_REACH = 1.6  # a step further than this factor from the steady ones is drawn on the edge
_SCORED = ("steady", "slow")
_KINDS = {"warmup": "warm-up", "implausible": "too fast to be a whole step"}
MOST_RUNS = 120  # on one page; more marks than that run into each other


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


def _count_axis(first: int, last: int, label: Callable[[int], str] = str, most: int = 12) -> Axis:
    step = max(1, int(_round_step(max(1, last - first) / most)))
    places = range(math.ceil(first / step) * step, last + 1, step)
    return Axis(first - 0.5, last + 0.5, [(place, label(place)) for place in places])


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * 0.999)


def _heights(series: Iterable[Series]) -> list[float]:
    return [mark.y for each in series for mark in each.marks]


# A run's page: every launch, step by step or point by point


def launch_charts(plan: Plan, launches: Sequence[Launch]) -> dict[str, list[Chart]]:
    """Chart the launches, by heading. Those of one attempt, recipe and candidate share a chart."""
    groups: dict[str, list[Launch]] = {}
    several_attempts = len({launch.attempt for launch in launches}) > 1
    for (attempt, recipe), alike in group_by(launches, lambda x: (x.attempt, x.recipe)).items():
        for candidate in dict.fromkeys(launch.candidate for launch in alike if launch.candidate):
            parts = (
                recipe if recipe != UNNAMED else "",
                plan.builds[candidate].label if plan.is_search else "",
                f"attempt {attempt}" if several_attempts else "",
            )
            heading = ", ".join(filter(None, parts))
            groups.setdefault(heading, []).extend(select_launches(alike, candidate))
    kinds = (_step_time_charts, _loss_charts, _own_step_charts, _point_charts)
    charts = {
        heading: [chart for draw in kinds for chart in draw(group)]
        for heading, group in groups.items()
    }
    return {heading: group for heading, group in charts.items() if group}


def _launch_name(launch: Launch) -> str:
    return f"launch {launch.number}, {launch.side}{' (failed)' if launch.failure else ''}"


def _step_time_charts(launches: Sequence[Launch]) -> Iterator[Chart]:
    timed = any(step.seconds for launch in launches for step in launch.steps)
    title, unit = ("Step time", "s") if timed else ("Throughput", "tok/s/GPU")
    series = [Series(launch.side, _step_marks(launch, timed, unit)) for launch in launches]
    return _charts_by_step(title, unit, series)


def _own_step_charts(launches: Sequence[Launch]) -> Iterator[Chart]:
    """Chart each of a workload's own metrics that has steps."""
    for name, point in {p.name: p for x in launches for p in x.points if p.step}.items():
        series = [Series(launch.side, _own_step_marks(launch, name)) for launch in launches]
        yield from _charts_by_step(name, _caption(point.unit, point.higher_is_better), series)


def _own_step_marks(launch: Launch, name: str) -> list[Mark]:
    own = [point for point in launch.points if point.name == name]
    values = {point.step or 0: point.value for point in own}
    return _mark_steps(launch, values, point_kinds(own, name), own[0].unit if own else "")


def _caption(unit: str, higher_is_better: bool) -> str:
    return unit if higher_is_better else f"{unit}; lower is better".removeprefix("; ")


def _charts_by_step(title: str, unit: str, series: list[Series]) -> Iterator[Chart]:
    marks = [mark for each in series for mark in each.marks]
    if not marks:
        return
    steady = [mark.y for mark in marks if mark.kind in _SCORED] or _heights(series)
    low, high = min(steady) / _REACH, max(steady) * _REACH
    near = [mark.y for mark in marks if mark.kind != "warmup" and low <= mark.y <= high]
    x = _step_axis(series)
    warm = min((mark.x for mark in marks if mark.kind in _SCORED), default=x.low)
    spans = [Span(x.low, warm - 0.5, "warm-up", "warmup")] if warm - 0.5 > x.low else []
    yield Chart(title, f"{unit}, by step", x, value_axis(near or steady), series, spans)


def _step_marks(launch: Launch, timed: bool, unit: str) -> list[Mark]:
    values = {s.step: s.seconds if timed else s.tokens_per_s_per_gpu for s in launch.steps}
    return _mark_steps(launch, values, step_kinds(launch.steps), unit)


def _mark_steps(
    launch: Launch, values: Mapping[int, float | None], kinds: dict[int, str], unit: str
) -> list[Mark]:
    marks = []
    for step, value in values.items():
        if value and (kind := kinds.get(step)):
            tip = f"{value:,.5g} {unit}\nstep {step}, {_KINDS.get(kind, kind)}"
            marks.append(Mark(step, value, f"{tip}\n{_launch_name(launch)}", kind))
    return sorted({*_thin(marks), *_thin([mark for mark in marks if mark.kind not in _SCORED])})


def _thin(marks: list[Mark]) -> list[Mark]:
    return marks[:: math.ceil(len(marks) / _MOST_STEPS) or 1]


def _step_axis(series: Sequence[Series]) -> Axis:
    steps = [int(mark.x) for each in series for mark in each.marks]
    return _count_axis(min(steps), max(steps))


def _loss_charts(launches: Sequence[Launch]) -> Iterator[Chart]:
    series = [Series(launch.side, _thin(_loss_marks(launch))) for launch in launches]
    if _heights(series):
        yield Chart("Loss", "by step", _step_axis(series), value_axis(_heights(series)), series)


def _loss_marks(launch: Launch) -> list[Mark]:
    name = _launch_name(launch)
    losses = ((step.step, step.loss) for step in launch.steps if step.loss is not None)
    return [Mark(step, loss, f"loss {loss:.6g}\nstep {step}\n{name}") for step, loss in losses]


def _point_charts(launches: Sequence[Launch]) -> Iterator[Chart]:
    # A figure that was not finite is stored as null.
    points = [point for launch in launches for point in launch.points if point.value]
    lone = (point for point in points if not point.step)
    for (unit, higher), alike in group_by(lone, lambda p: (p.unit, p.higher_is_better)).items():
        names = list(dict.fromkeys(point.name for point in alike))
        series = [Series(launch.side, _point_marks(launch, unit, names)) for launch in launches]
        x = _count_axis(0, len(names) - 1, names.__getitem__, most=4)
        yield Chart(
            "Every point", _caption(unit, higher), x, value_axis([0, *_heights(series)]), series
        )


def _point_marks(launch: Launch, unit: str, names: list[str]) -> list[Mark]:
    own = [point for point in launch.points if point.name in names and point.value]
    tips = ((p, f"{format_figure(p.value)} {unit}\n{p.name}\n{_launch_name(launch)}") for p in own)
    return sorted(Mark(names.index(point.name), point.value, tip) for point, tip in tips)


# A workload's page: its runs over time


class Trend(NamedTuple):
    variant: str
    latest: VariantResult
    alerted: bool
    charts: list[Chart]


class Era(NamedTuple):
    """Runs whose figures may share a chart."""

    runs: list[PastRun]
    trends: list[Trend]


class _Night(NamedTuple):
    place: int
    run: PastRun
    variant: VariantResult
    caption: str
    kind: str
    link: str | None


def eras(runs: list[PastRun], alerts: list[Alert], links: dict[str, str]) -> list[Era]:
    """Group a workload's runs into eras and chart each. That of the newest run comes first."""
    charted = (run for run in runs if run.is_comparable and not run.set_aside and run.variants)
    alike = group_by(charted, lambda run: (run.fingerprint, run.scaled_down, run.imported))
    found = [Era(own, list(_trends(own, alerts, links))) for own in alike.values()]
    return sorted((e for e in found if e.trends), key=lambda era: -era.runs[-1].created)


def _trends(runs: list[PastRun], alerts: list[Alert], links: dict[str, str]) -> Iterator[Trend]:
    x = _count_axis(0, len(runs) - 1, lambda at: short_date(runs[at].created), most=5)
    for name, nights in group_by(_nights(runs, links), lambda each: each.variant.name).items():
        found = list(_alert_spans(nights, [alert for alert in alerts if alert.variant == name]))
        spans = [*found, *_new_baselines(runs)]
        charts = [*_ratio_charts(nights, x, spans), *_metric_charts(nights, x)]
        if charts:
            latest = next((each for each in reversed(nights) if not each.run.is_trial), nights[-1])
            yield Trend(name, latest.variant, bool(found), charts)


def _nights(runs: list[PastRun], links: dict[str, str]) -> Iterator[_Night]:
    scheduled = any(run.schedule for run in runs)
    for place, run in enumerate(runs):
        kind = "trial" if run.is_trial or (scheduled and not run.schedule) else ""
        caption = night(run.created) + (", a trial" if kind else "")
        caption += f"\n{describe_build(run.candidate)}" if run.candidate else ""
        for variant in run.variants:
            yield _Night(place, run, variant, caption, kind, links.get(run.run))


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


def _ratio_charts(nights: list[_Night], x: Axis, spans: list[Span]) -> Iterator[Chart]:
    marks = [_ratio_mark(each, each.variant.ratio - 1) for each in nights if each.variant.ratio]
    if not marks:
        return
    tolerance = next(filter(None, (each.variant.tolerance for each in reversed(nights))), None)
    rules = [(0, ""), (-tolerance, "tolerance")] if tolerance else [(0.0, "")]
    values = [value for mark in marks for value in (mark.y, *mark.interval)]
    y = value_axis([*values, *(height for height, _ in rules)], "+.{}%")
    unit = "with its 90% interval; above 0 is faster"
    yield Chart("Candidate against baseline", unit, x, y, [Series("ratio", marks)], spans, rules)


def _ratio_mark(each: _Night, change: float) -> Mark:
    interval = [bound - 1 for bound in each.variant.interval or ()]
    bounds = f" ({interval[0]:+.1%} to {interval[1]:+.1%})" if interval else ""
    tip = f"{change:+.1%}{bounds}, {each.variant.verdict}\n{each.caption}"
    kind = f"{each.variant.verdict} {each.kind}"
    return Mark(each.place, change, tip, kind, interval, each.link)


def _metric_charts(nights: list[_Night], x: Axis) -> Iterator[Chart]:
    """Chart both sides' speed, and each further metric that a summary shows."""
    speeds = [speed_metric(getattr(each.variant, side)) for each in nights for side in Side]
    scores = (getattr(each.variant, side) for each in nights for side in Side)
    own = next((score for score in scores if score.unit is not None), Score())
    for metric in METRICS:
        if not metric.in_history or (metric.detail > Detail.SUMMARY and metric not in speeds):
            continue
        unit = (own.unit or "") if metric.unit is None else metric.unit
        series = [Series(side, list(_metric_marks(nights, side, metric, unit))) for side in Side]
        if values := _heights(series):
            title = metric.label[:1].upper() + metric.label[1:]
            caption = _caption(unit, metric.is_higher_better(own))
            y = value_axis(values, ".{}%") if metric.as_percent else value_axis(values)
            yield Chart(title, caption, x, y, series)


def _metric_marks(nights: list[_Night], side: Side, metric: Metric, unit: str) -> Iterator[Mark]:
    for each in nights:
        if (value := metric.read(getattr(each.variant, side))) is not None:
            tip = f"{format_figure(value, metric.as_percent)} {unit}, {side}\n{each.caption}"
            yield Mark(each.place, value, tip, each.kind, (), each.link)

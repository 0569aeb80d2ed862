"""The charts of a run's page: every launch, step by step or point by point."""

import math
from collections.abc import Iterator, Mapping, Sequence

from gate.core.plan import UNNAMED, Plan
from gate.core.records import Launch
from gate.report.charts import (
    FAILED,
    Axis,
    Chart,
    Mark,
    Series,
    Span,
    caption_unit,
    count_axis,
    heights,
    value_axis,
)
from gate.trends.alerts import group_by
from gate.verdict.metrics import format_figure, point_kinds, step_kinds
from gate.verdict.shared_baseline import select_launches

_MOST_STEPS = 200  # of one launch; a longer one is thinned, and keeps its stalls
_REACH = 1.6  # a step further than this factor from the steady ones is drawn on the edge
_LONGEST_TICK = 24  # characters
_SCORED = ("steady", "slow")
_KINDS = {"warmup": "warm-up", "implausible": "too fast to be a whole step"}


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
            own = [launch for launch in alike if launch.candidate == candidate]
            shown = select_launches(alike, candidate) if plan.sweep else own
            groups.setdefault(heading, []).extend(shown)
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
    for chart in _charts_by_step(title, unit, series):
        crosses = [_failure_mark(launch, chart.x) for launch in launches if launch.failure]
        yield chart._replace(series=[*series, Series("failures", crosses)])


def _failure_mark(launch: Launch, x: Axis) -> Mark:
    """Mark a failed launch at the last step that it reached."""
    last = max((step.step for step in launch.steps), default=None)
    what = launch.failure.kind.replace("_", " ") if launch.failure else ""
    when = "before its first step" if last is None else f"after step {last}"
    tip = f"{what}\n{when}\n{_launch_name(launch)}"
    return Mark(x.low if last is None else last, FAILED, tip, f"failed {launch.side}")


def _own_step_charts(launches: Sequence[Launch]) -> Iterator[Chart]:
    """Chart each of a workload's own metrics that has steps."""
    for name, point in {p.name: p for x in launches for p in x.points if p.step}.items():
        series = [Series(launch.side, _own_step_marks(launch, name)) for launch in launches]
        yield from _charts_by_step(name, caption_unit(point.unit, point.higher_is_better), series)


def _own_step_marks(launch: Launch, name: str) -> list[Mark]:
    own = [point for point in launch.points if point.name == name]
    values = {point.step or 0: point.value for point in own}
    return _mark_steps(launch, values, point_kinds(own, name), own[0].unit if own else "")


def _charts_by_step(title: str, unit: str, series: list[Series]) -> Iterator[Chart]:
    marks = [mark for each in series for mark in each.marks]
    if not marks:
        return
    steady = [mark.y for mark in marks if mark.kind in _SCORED] or heights(series)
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
    return count_axis(min(steps), max(steps))


def _loss_charts(launches: Sequence[Launch]) -> Iterator[Chart]:
    series = [Series(launch.side, _thin(_loss_marks(launch))) for launch in launches]
    if heights(series):
        yield Chart("Loss", "by step", _step_axis(series), value_axis(heights(series)), series)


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
        x = count_axis(0, len(names) - 1, [*map(_shorten, names)].__getitem__, most=4)
        yield Chart(
            "Every point", caption_unit(unit, higher), x, value_axis([0, *heights(series)]), series
        )


def _point_marks(launch: Launch, unit: str, names: list[str]) -> list[Mark]:
    own = [point for point in launch.points if point.name in names and point.value]
    tips = ((p, f"{format_figure(p.value)} {unit}\n{p.name}\n{_launch_name(launch)}") for p in own)
    return sorted(Mark(names.index(point.name), point.value, tip) for point, tip in tips)


def _shorten(name: str) -> str:
    """Cut the middle out of a long name: points differ at their ends."""
    half = _LONGEST_TICK // 2
    return name if len(name) <= _LONGEST_TICK else f"{name[: half - 1]}…{name[-half:]}"

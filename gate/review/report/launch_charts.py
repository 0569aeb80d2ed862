"""The charts of a run's page: every launch, step by step or point by point."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from gate.judging.scoring import step_kinds
from gate.judging.wording import figure
from gate.model.launch import Launch
from gate.model.plan import UNNAMED, Plan
from gate.review.report.charts import (
    Axis,
    Chart,
    Mark,
    Series,
    Span,
    count_axis,
    heights,
    value_axis,
)

_MOST_STEPS = 200  # of one launch; a longer one is thinned, and keeps its stalls
_REACH = 1.6  # a step further than this factor from the steady ones is drawn on the edge
_KINDS = {"warmup": "warm-up", "implausible": "too fast to be a whole step"}


def launch_charts(plan: Plan, launches: Sequence[Launch]) -> dict[str, list[Chart]]:
    """By heading. Launches share a chart only if they are compared: same nodes, recipe, builds."""
    groups: dict[str, list[Launch]] = {}
    several_attempts = len({launch.attempt for launch in launches}) > 1
    for launch in launches:
        parts = (
            launch.recipe if launch.recipe != UNNAMED else "",
            plan.builds[launch.candidate].label if plan.bisect else "",
            f"attempt {launch.attempt}" if several_attempts else "",
        )
        groups.setdefault(", ".join(filter(None, parts)), []).append(launch)
    charts = {
        heading: [*_step_times(group), *_losses(group), *_points(group)]
        for heading, group in groups.items()
    }
    return {heading: group for heading, group in charts.items() if group}


def _named(launch: Launch) -> str:
    return f"launch {launch.number}, {launch.side}{' (failed)' if launch.failure else ''}"


def _step_times(launches: Sequence[Launch]) -> Iterator[Chart]:
    timed = any(step.seconds for launch in launches for step in launch.steps)
    title, unit = ("Step time", "s") if timed else ("Throughput", "tok/s/GPU")
    series = [Series(launch.side, _step_marks(launch, timed, unit)) for launch in launches]
    marks = [mark for each in series for mark in each.marks]
    if not marks:
        return
    steady = [mark.y for mark in marks if mark.kind == "steady"] or heights(series)
    low, high = min(steady) / _REACH, max(steady) * _REACH
    near = [mark.y for mark in marks if mark.kind != "warmup" and low <= mark.y <= high]
    x = _step_axis(series)
    warm = min((mark.x for mark in marks if mark.kind == "steady"), default=x.low)
    spans = [Span(x.low, warm - 0.5, "warm-up", "warmup")] if warm - 0.5 > x.low else []
    yield Chart(title, f"{unit}, by step", x, value_axis(near or steady), series, spans)


def _step_marks(launch: Launch, timed: bool, unit: str) -> list[Mark]:
    kinds, marks = step_kinds(launch.steps), []
    for step in launch.steps:
        value, kind = step.seconds if timed else step.tokens_per_s_per_gpu, kinds.get(step.step)
        if value and kind:
            tip = f"{value:,.5g} {unit}\nstep {step.step}, {_KINDS.get(kind, kind)}"
            marks.append(Mark(step.step, value, f"{tip}\n{_named(launch)}", kind))
    kept = {*_thinned(marks), *_thinned([mark for mark in marks if mark.kind != "steady"])}
    return sorted(kept)


def _thinned(marks: list[Mark]) -> list[Mark]:
    return marks[:: math.ceil(len(marks) / _MOST_STEPS) or 1]


def _step_axis(series: Sequence[Series]) -> Axis:
    steps = [int(mark.x) for each in series for mark in each.marks]
    return count_axis(min(steps), max(steps))


def _losses(launches: Sequence[Launch]) -> Iterator[Chart]:
    series = [Series(launch.side, _thinned(_loss_marks(launch))) for launch in launches]
    if heights(series):
        yield Chart("Loss", "by step", _step_axis(series), value_axis(heights(series)), series)


def _loss_marks(launch: Launch) -> list[Mark]:
    return [
        Mark(step.step, step.loss, f"loss {step.loss:.6g}\nstep {step.step}\n{_named(launch)}")
        for step in launch.steps
        if step.loss is not None
    ]


def _points(launches: Sequence[Launch]) -> Iterator[Chart]:
    # A figure that was not finite is stored as null.
    points = [point for launch in launches for point in launch.points if point.value]
    for unit in dict.fromkeys(point.unit for point in points):
        names = list(dict.fromkeys(point.name for point in points if point.unit == unit))
        series = [Series(launch.side, _point_marks(launch, unit, names)) for launch in launches]
        x = count_axis(0, len(names) - 1, names.__getitem__, most=4)
        yield Chart("Every point", unit, x, value_axis([0, *heights(series)]), series)


def _point_marks(launch: Launch, unit: str, names: list[str]) -> list[Mark]:
    return sorted(
        Mark(names.index(p.name), p.value, f"{figure(p.value)} {unit}\n{p.name}\n{_named(launch)}")
        for p in launch.points
        if p.unit == unit and p.value
    )

"""The table of metrics, and the way from a side's launches to its samples, figures and words.

A new metric is one row of `METRICS`. Every table, message, page and export then has it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from statistics import median
from typing import NamedTuple, Optional

from gate.core.durations import format_duration
from gate.core.own_metrics import OWN_FORMATS
from gate.core.plan import UNNAMED, Plan, Recipe, Variant
from gate.core.records import Launch, Point, Score, Step, VariantResult
from gate.core.text import list_some
from gate.verdict.samples import Sample, classify_steps, from_steps, from_values

_POINTS_A_LINE = 4


class Detail(IntEnum):
    """How much room an output has. Each level also shows the metrics of those before it."""

    LINE = 1  # a launch's line, a row of `gate history`
    SUMMARY = 2  # messages, and a workload's charts
    FULL = 3  # the terminal's table, and a run's page
    DATA = 4  # JSON and CSV


@dataclass(frozen=True)
class Metric:
    key: str  # in JSON and in the history's columns, so it never changes
    label: str
    unit: Optional[str]  # None where the log names it
    higher_is_better: bool
    compute: Callable[[SideLaunches], Optional[float]]  # None where the figure is unknown
    # Of the known figures, the one with the lowest rank is the side's speed, and is always shown.
    speed_rank: Optional[int] = None
    detail: Detail = Detail.LINE
    in_history: bool = True
    as_percent: bool = False

    def read(self, score: Score) -> float | None:
        """Return a side's figure. A speed of 0 is that of a failed run, and so unknown."""
        value = score.get(self.key)
        return None if self.speed_rank and not value else value

    def is_higher_better(self, score: Score) -> bool:
        """Return the direction: where the log names the unit, it names that too."""
        return score.higher_is_better if self.unit is None else self.higher_is_better


@dataclass(frozen=True)
class SideLaunches:
    """What a metric is computed from: one side's valid launches, which may be none."""

    launches: Sequence[Launch]
    recipe: Recipe
    variant: Variant
    log_format: str
    gpus: int

    @cached_property
    def steady_steps(self) -> list[list[Step]]:
        """Return each launch's steps, without warm-up and stalls."""
        return [] if self.variant.point else [_steady(launch.steps) for launch in self.launches]

    def step_median(self, figure: Callable[[Step], float | None]) -> float | None:
        """Return the median over the launches of each one's median over its steady steps."""
        return _median(_median(map(figure, steps)) for steps in self.steady_steps)


def _tokens(side: SideLaunches) -> float | None:
    """Return the throughput that the log prints, or else work it out from the model's shape."""
    # MaxText counts a step's work in tokens, Megatron in sequences.
    tokens_per_work = 1 if side.log_format == "maxtext" else side.recipe.sequence
    flops = side.recipe.flops_per_token

    def of_step(step: Step) -> float | None:
        if step.tokens_per_s_per_gpu:
            return step.tokens_per_s_per_gpu
        if tokens_per_work and step.work and step.seconds:
            return tokens_per_work / side.gpus * step.work / step.seconds
        return step.tflops_per_gpu * 1e12 / flops if flops and step.tflops_per_gpu else None

    return side.step_median(of_step)


def _tflops(side: SideLaunches) -> float | None:
    printed, flops = side.step_median(lambda step: step.tflops_per_gpu), side.recipe.flops_per_token
    if not printed and flops and (tokens := _tokens(side)):
        return tokens * flops / 1e12
    return printed


def _mfu(side: SideLaunches) -> float | None:
    tflops, peak = _tflops(side), side.variant.peak_tflops
    return tflops / peak if tflops and peak else None


def _step_time(side: SideLaunches) -> float | None:
    return side.step_median(lambda step: step.seconds)


def _point_value(side: SideLaunches) -> float | None:
    name = side.variant.point
    return _median(point_sample(launch.points, name).typical for launch in side.launches if name)


def _peak_memory(side: SideLaunches) -> float | None:
    return _median(launch.memory.peak_gib for launch in side.launches if launch.memory)


METRICS = [
    Metric("tokens_per_s_per_gpu", "throughput", "tok/s/GPU", True, _tokens, speed_rank=1),
    Metric("tflops_per_gpu", "compute", "TFLOPS/GPU", True, _tflops, 4, Detail.SUMMARY),
    Metric("mfu", "MFU", "", True, _mfu, detail=Detail.FULL, in_history=False, as_percent=True),
    Metric("step_seconds", "step time", "s/step", False, _step_time, 3, Detail.DATA),
    Metric("value", "measured", None, True, _point_value, speed_rank=2),
    Metric("peak_memory_gib", "peak memory", "GiB", False, _peak_memory, detail=Detail.SUMMARY),
]


def score_side(
    launches: Sequence[Launch], recipe: Recipe, variant: Variant, log_format: str, gpus: int
) -> Score:
    """Compute every metric of one side of a variant from its valid launches."""
    if launches and (own := recipe.for_build(launches[0].build)) is not recipe:
        recipe, variant = own, replace(variant, peak_tflops=own.variants[0].peak_tflops)
    figures = _compute_figures(SideLaunches(launches, recipe, variant, log_format, gpus))
    if variant.point:
        samples = [point_sample(launch.points, variant.point) for launch in launches]
    else:
        samples = [step_sample(launch.steps) for launch in launches]
    score = Score(len(launches), figures, scores=tuple(sample.score for sample in samples))
    point = next((p for x in launches for p in x.points if p.name == variant.point), None)
    return (
        replace(score, unit=point.unit, higher_is_better=point.higher_is_better) if point else score
    )


def _compute_figures(side: SideLaunches) -> dict[str, float | None]:
    return {metric.key: metric.compute(side) for metric in METRICS}


def speed_metric(score: Score) -> Metric | None:
    """Return the metric that best says how fast this side is."""
    known = (metric for metric in METRICS if metric.speed_rank and metric.read(score))
    return min(known, key=lambda metric: metric.speed_rank or 0, default=None)


def speed(score: Score) -> float | None:
    """Return a side's speed as one number, of which higher is better."""
    metric = speed_metric(score)
    if metric and (value := metric.read(score)):
        return value if metric.is_higher_better(score) else 1 / value
    return None


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(f"{median(known):.8g}") if known else None


# Steps and points as samples


def step_costs(steps: Sequence[Step]) -> dict[int, float]:
    """Return what the statistics compare, by step: the time for a unit of work."""
    seconds = _usable({step.step: step.seconds for step in steps})
    if not seconds:
        rates = _usable({step.step: step.tokens_per_s_per_gpu for step in steps})
        return {number: 1 / rate for number, rate in rates.items()}
    work = _usable({step.step: step.work for step in steps})
    # A spliced line can lose its work, and the launch must keep its unit.
    usual = median(work.values()) if work else 1
    return {number: took / work.get(number, usual) for number, took in seconds.items()}


def _usable(by_step: dict[int, float | None]) -> dict[int, float]:
    return {number: value for number, value in by_step.items() if value and 0 < value < math.inf}


def step_kinds(steps: Sequence[Step]) -> dict[int, str]:
    """Classify each step as warmup, slow, steady, stall or implausible."""
    return _classify(step_costs(steps))


def point_kinds(points: Sequence[Point], name: str) -> dict[int, str]:
    """Do the same for the steps of a workload's own metric."""
    return _classify(point_costs(points, name))


def _classify(costs: dict[int, float]) -> dict[int, str]:
    return dict(zip(costs, classify_steps(costs.values()))) if costs else {}


def _steady(steps: Sequence[Step]) -> list[Step]:
    kinds = step_kinds(steps)
    return [step for step in steps if kinds.get(step.step) in ("steady", "slow")]


def steady_seconds(launch: Launch) -> list[float]:
    return [step.seconds for step in _steady(launch.steps) if step.seconds]


def step_sample(steps: Sequence[Step]) -> Sample:
    """Reduce one launch's steps to its sample."""
    return from_steps(step_costs(steps).values())


def point_costs(points: Sequence[Point], name: str) -> dict[int, float]:
    """Return the steps of a workload's own metric as `step_costs` does, or none if it has none."""
    own = (point for point in measured(points) if point.name == name)
    return {p.step: 1 / p.value if p.higher_is_better else p.value for p in own if p.step}


def point_sample(points: Sequence[Point], name: str) -> Sample:
    """Reduce one launch's passes or steps of the named point to its sample."""
    passes = [point for point in measured(points) if point.name == name]
    if costs := point_costs(passes, name):
        sample = from_steps(costs.values())
        return replace(sample, typical=sample.score) if passes[0].higher_is_better else sample
    return from_values(
        [point.value or algbw(point) for point in passes], passes[0].higher_is_better
    )


def measured(points: Sequence[Point]) -> list[Point]:
    """Return the points that have a figure. Only a small message may rightly print as 0.00 GB/s."""
    return [
        point
        for point in points
        if 0 < point.value < math.inf or (0 < algbw(point) < 0.011 and (point.work or 0) < 1 << 20)
    ]


def algbw(point: Point) -> float:
    """Return a collective's size over its time in GB/s: at most twice its bus bandwidth."""
    return point.work / point.seconds / 1e9 if point.work and point.seconds else 0


def scored_names(points: Sequence[Point]) -> list[str]:
    """Return the points to score where a workload names none."""
    return list(dict.fromkeys(point.name for point in measured(points)))


def each_point(variant: Variant, points: Sequence[Point]) -> list[Variant]:
    """Expand a variant that names no point into one for each scored point."""
    prefix = "" if variant.name == UNNAMED else f"{variant.name}/"
    return [replace(variant, name=prefix + name, point=name) for name in scored_names(points)]


# Figures and launches in words


class Figure(NamedTuple):
    """One metric of one side, ready to print."""

    metric: Metric
    number: str  # "1,518.9"
    caption: str  # "tok/s/GPU", "GiB peak memory"

    def __str__(self) -> str:
        return f"{self.number} {self.caption}".rstrip()


def shown_figures(score: Score, detail: Detail, beside: Score | None = None) -> list[Figure]:
    """Return the known figures that an output has room for, the side's speed first.

    They have the same units as those of the side that they stand `beside`.
    """
    first, shown = speed_metric(score), []
    for metric in sorted(METRICS, key=lambda metric: metric is not first):
        value = metric.read(score)
        if value is not None and (metric is first or metric.detail <= detail):
            unit = (score.unit or "") if metric.unit is None else metric.unit
            factor, unit = scale_unit(unit, (beside and metric.read(beside)) or value)
            # A speed's unit says what it is; "GiB" does not.
            caption = unit if metric.speed_rank else f"{unit} {metric.label}".lstrip()
            if metric.unit is None and not score.higher_is_better:
                caption = f"{caption} (lower is better)".lstrip()
            shown.append(Figure(metric, format_figure(factor * value, metric.as_percent), caption))
    return shown


def scale_unit(unit: str, value: float) -> tuple[float, str]:
    """Return a factor and the unit in which a figure reads well: 0.000115 TFLOPS as 115 MFLOPS."""
    if not unit.startswith("TFLOPS") or not 0 < value < 1:
        return 1, unit
    factor, prefix = (1e3, "G") if value >= 1e-3 else (1e6, "M")
    return factor, prefix + unit[1:]


def format_figure(value: float | None, as_percent: bool = False) -> str:
    """Print a figure with one decimal, or a small one with three digits."""
    if value is None:
        return "-"
    if as_percent:
        return f"{value:.1%}"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def format_change(variant: VariantResult) -> str:
    """Print the candidate's change with its 90% interval."""
    # A bound that was not finite is stored as null.
    bounds = [bound for bound in variant.interval or () if bound is not None]
    if variant.ratio is None or len(bounds) != 2:
        return "-"
    low, high = (100 * (bound - 1) for bound in bounds)
    return f"{variant.ratio - 1:+.1%} ({low:+.1f} to {high:+.1f})"


def launch_title(plan: Plan, launch: Launch) -> str:
    """Name a launch, as in "launch 2: BF16 candidate"."""
    recipe = f"{launch.recipe} " if len(plan.recipes) > 1 else ""
    is_one_of_many = plan.bisect or (plan.sweep and launch.build)
    side = plan.builds[launch.build].label if is_one_of_many else launch.side
    return f"launch {launch.number}: {recipe}{side}"


def launch_line(plan: Plan, launch: Launch) -> str:
    """Say in one line which launch this is, what it gave and how long it took."""
    took = f", in {format_duration(launch.ended - launch.started)}" if launch.ended else ""
    return f"{launch_title(plan, launch)}: {_outcome(plan, launch)}{took}"


def _outcome(plan: Plan, launch: Launch) -> str:
    if launch.failure:
        return launch.failure.message
    if launch.ended is None:
        return "did not end"
    if launch.tests:
        failed = sum(outcome.status == "failed" for outcome in launch.tests.values())
        return f"{plural(len(launch.tests), 'test')}, {failed} failed"
    if plan.launcher.log_format in OWN_FORMATS:
        units = {point.name: point.unit for point in measured(launch.points)}
        return list_some([_describe_point(launch, *each) for each in units.items()], _POINTS_A_LINE)
    recipe = next(recipe for recipe in plan.recipes if recipe.name == launch.recipe)
    recipe = recipe.for_build(launch.build)
    whole = replace(recipe.variants[0], point=None)  # a launch may have many points
    side = SideLaunches([launch], recipe, whole, plan.launcher.log_format, plan.gpus)
    figures = shown_figures(Score(1, _compute_figures(side)), Detail.LINE)
    points = [] if launch.steps else [plural(len(launch.points), "figure")]
    return ", ".join([*points, *map(str, figures)])


def _describe_point(launch: Launch, name: str, unit: str) -> str:
    figure = format_figure(point_sample(launch.points, name).typical)
    is_named_by_unit = name.rpartition("/")[2] == unit  # as MAD's metrics are
    return f"{name} {figure} {'' if is_named_by_unit else unit}".rstrip()


def sentence(text: str) -> str:
    """Give a text a capital letter and one full stop."""
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Count a noun, as in "1 node" and "2 nodes"."""
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"

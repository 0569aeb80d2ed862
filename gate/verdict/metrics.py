"""Launches to samples, and to the figures of a side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from gate.core.durations import format_duration
from gate.core.plan import UNNAMED, Plan, Variant
from gate.core.records import Launch, Point, Score, Step, VariantResult
from gate.verdict.samples import Sample, classify_steps, from_steps, from_values


def step_costs(steps: Sequence[Step]) -> dict[int, float]:
    """By step, what the statistics compare: the time for a unit of work."""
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
    """By step: warmup, steady, stall or implausible."""
    costs = step_costs(steps)
    return dict(zip(costs, classify_steps(costs.values()))) if costs else {}


def step_sample(steps: Sequence[Step]) -> Sample:
    return from_steps(step_costs(steps).values())


def point_sample(points: Sequence[Point], name: str) -> Sample:
    passes = [point for point in measured(points) if point.name == name]
    return from_values([point.value for point in passes], passes[0].higher_is_better)


def measured(points: Sequence[Point]) -> list[Point]:
    return [point for point in points if 0 < point.value < math.inf]


def scored_names(points: Sequence[Point]) -> list[str]:
    """Where a workload names no point. Figures below 1 are printed with too few digits."""
    precise = [point for point in measured(points) if point.value >= 1]
    return list(dict.fromkeys(point.name for point in precise or measured(points)))


def each_point(variant: Variant, points: Sequence[Point]) -> list[Variant]:
    prefix = "" if variant.name == UNNAMED else f"{variant.name}/"
    return [replace(variant, name=prefix + name, point=name) for name in scored_names(points)]


def point_score(launches: Sequence[Sequence[Point]], name: str) -> Score:
    samples = [point_sample(points, name) for points in launches]
    return Score(
        launches=len(samples),
        value=_middle(sample.typical for sample in samples),
        unit=next((p.unit for points in launches for p in points if p.name == name), None),
        scores=tuple(sample.score for sample in samples),
    )


def step_score(
    launches: Sequence[Sequence[Step]],
    tokens_per_gpu_per_work: float | None = None,
    flops_per_token: float | None = None,
    peak_tflops: float | None = None,
) -> Score:
    """Figures that the log does not print are worked out from the model's shape."""
    steady = [_steady(steps) for steps in launches]
    tokens = _middle(
        _middle(_tokens(step, tokens_per_gpu_per_work, flops_per_token) for step in steps)
        for steps in steady
    )
    tflops = _middle(_middle(step.tflops_per_gpu for step in steps) for steps in steady)
    if not tflops and tokens and flops_per_token:
        tflops = tokens * flops_per_token / 1e12
    return Score(
        tokens_per_s_per_gpu=tokens,
        tflops_per_gpu=tflops,
        launches=len(launches),
        mfu=tflops / peak_tflops if tflops and peak_tflops else None,
        step_seconds=_middle(_middle(step.seconds for step in steps) for steps in steady),
        scores=tuple(step_sample(steps).score for steps in launches),
    )


def _steady(steps: Sequence[Step]) -> list[Step]:
    kinds = step_kinds(steps)
    return [step for step in steps if kinds.get(step.step) == "steady"]


def _tokens(step: Step, tokens_per_work: float | None, flops: float | None) -> float | None:
    if step.tokens_per_s_per_gpu:
        return step.tokens_per_s_per_gpu
    if tokens_per_work and step.work and step.seconds:
        return tokens_per_work * step.work / step.seconds
    return step.tflops_per_gpu * 1e12 / flops if flops and step.tflops_per_gpu else None


def _middle(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(f"{median(known):.8g}") if known else None


# Launches and figures in words.


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def format_figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def launch_title(plan: Plan, launch: Launch) -> str:
    recipe = f"{launch.recipe} " if len(plan.recipes) > 1 else ""
    side = plan.builds[launch.build].label if plan.bisect else launch.side
    return f"launch {launch.number}: {recipe}{side}"


def launch_line(plan: Plan, launch: Launch) -> str:
    took = f", in {format_duration(launch.ended - launch.started)}" if launch.ended else ""
    return f"{launch_title(plan, launch)}: {_outcome(launch)}{took}"


def _outcome(launch: Launch) -> str:
    if launch.failure:
        return launch.failure.message
    if launch.ended is None:
        return "did not end"
    if launch.tests:
        failed = sum(outcome.status == "failed" for outcome in launch.tests.values())
        return f"{plural(len(launch.tests), 'test')}, {failed} failed"
    if not launch.steps:
        return plural(len(launch.points), "figure")
    score = step_score([launch.steps])
    if score.tokens_per_s_per_gpu:
        return f"{format_figure(score.tokens_per_s_per_gpu)} tok/s/GPU"
    return f"{format_figure(score.step_seconds)} s a step"


def format_change(variant: VariantResult) -> str:
    """The change with its 90% interval."""
    if variant.ratio is None or variant.interval is None:
        return "-"
    low, high = (100 * (bound - 1) for bound in variant.interval)
    return f"{variant.ratio - 1:+.1%} ({low:+.1f} to {high:+.1f})"

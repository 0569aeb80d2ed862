"""Launches and figures in words."""

from __future__ import annotations

from gate.judging.scoring import step_score
from gate.model.durations import spoken
from gate.model.launch import Launch
from gate.model.plan import Plan
from gate.model.result import VariantResult


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def launch_title(plan: Plan, launch: Launch) -> str:
    recipe = f"{launch.recipe} " if len(plan.recipes) > 1 else ""
    side = plan.builds[launch.build].label if plan.bisect else launch.side
    return f"launch {launch.number}: {recipe}{side}"


def launch_line(plan: Plan, launch: Launch) -> str:
    took = f", in {spoken(launch.ended - launch.started)}" if launch.ended else ""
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
        return f"{figure(score.tokens_per_s_per_gpu)} tok/s/GPU"
    return f"{figure(score.step_seconds)} s a step"


def change(variant: VariantResult) -> str:
    """The change with its 90% interval."""
    if variant.ratio is None or variant.interval is None:
        return "-"
    low, high = (100 * (bound - 1) for bound in variant.interval)
    return f"{variant.ratio - 1:+.1%} ({low:+.1f} to {high:+.1f})"

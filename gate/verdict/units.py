"""Makes the launches of one recipe comparable, where their logs do not print the same things."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gate.core.enums import Side
from gate.core.records import Launch, Point, Step
from gate.verdict.metrics import algbw, measured, point_costs, step_costs
from gate.verdict.samples import WARMUP_STEPS, shared_warmup

_FIELDS = {"seconds": "time", "work": "work"}
_OTHER_WORK = 0.05  # packed sequences vary a little
_OTHER_PROMPTS = 1.5  # times as long; prompts that are drawn at random vary less


def in_one_unit(launches: Sequence[Launch]) -> list[Launch]:
    """Return the launches, the valid ones with their steps and points as they are to be scored."""
    valid = [launch for launch in launches if launch.counts]
    for adjust in (_share_fields, _drop_shared_warmup, _drop_warmup_of_points, _score_by_time):
        valid = adjust(valid)
    adjusted = iter(valid)
    return [next(adjusted) if launch.counts else launch for launch in launches]


def speed_fields(launches: Sequence[Launch]) -> set[str]:
    """Return the fields that tell a step's speed, and that each launch has beyond its warm-up."""
    return {
        name
        for name in ("seconds", "tokens_per_s_per_gpu")
        if all(_count(x, name) > min(WARMUP_STEPS, len(x.steps) // 2) for x in launches)
    }


def warn_of_missing_fields(launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning for each side whose log lacks what another log prints."""
    valid = [launch for launch in launches if launch.counts]
    for name in _FIELDS:
        for launch in valid if any(_count(x, name) for x in valid) else ():
            # A line or two may be spliced in any log.
            if _count(launch, name) < 0.9 * len(launch.steps):
                yield (
                    f"the {launch.side}'s log lacks the {_FIELDS[name]} of some or all steps; "
                    "the sides are compared by what both print"
                )


def warn_of_other_work(launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning if the sides' steps differ in their work, as with another batch size."""
    old, new = (
        {s.step: s.work for x in launches if x.counts and x.side == side for s in x.steps if s.work}
        for side in Side
    )
    if steps := old.keys() & new.keys():
        ratio = sum(new[step] for step in steps) / sum(old[step] for step in steps)
        if abs(ratio - 1) > _OTHER_WORK:
            yield (
                f"the candidate's steps do {ratio:.0%} of the baseline's work; "
                "the sides are compared by the time for a unit of work"
            )


def find_other_prompts(launch: Launch, baseline: Sequence[Launch]) -> Iterator[str]:
    """Describe each serving point whose prompts are far longer or shorter than the baseline's."""
    theirs = [point for other in baseline for point in other.points]
    for point in launch.points:
        usual = [p.input_tokens for p in theirs if p.name == point.name and p.input_tokens]
        own = point.input_tokens
        if own and usual and not min(usual) / _OTHER_PROMPTS <= own <= max(usual) * _OTHER_PROMPTS:
            yield f"its prompts for {point.name} have {own:.0f} tokens, not {usual[0]:.0f}"


def _count(launch: Launch, name: str) -> int:
    return sum(0 < (getattr(step, name) or 0) < math.inf for step in launch.steps)


def _share_fields(launches: list[Launch]) -> list[Launch]:
    """Go by throughput where a log lacks the times. A step with no work did that of the others."""
    by_throughput = speed_fields(launches) == {"tokens_per_s_per_gpu"}
    work = {s.step: s.work for x in launches for s in x.steps if 0 < (s.work or 0) < math.inf}

    def adjust(launch: Launch) -> Launch:
        own = {step.step: step.work for step in launch.steps if 0 < (step.work or 0) < math.inf}
        # A launch whose own lines show other work than the others' is not filled in from them.
        known = work if own.items() <= work.items() else own
        usual = None if own else next(iter(work.values()), None)
        steps = [replace(step, work=known.get(step.step, usual)) for step in launch.steps]
        if by_throughput:
            steps = [replace(step, seconds=None) for step in steps]
        return replace(launch, steps=tuple(steps))

    lacking = work and any(_count(x, "work") < len(x.steps) for x in launches)
    mixed = by_throughput and any(_count(x, "seconds") for x in launches)
    return [adjust(launch) for launch in launches] if lacking or mixed else launches


def _drop_shared_warmup(launches: list[Launch]) -> list[Launch]:
    """Cut a long warm-up down to the usual length on both sides, if the baseline has it."""
    costs = [step_costs(launch.steps) for launch in launches]
    warmup = _find_shared_warmup(launches, costs)
    if warmup is None:
        return launches

    def untime(launch: Launch, numbers: list[int]) -> Launch:
        dropped = set(numbers[WARMUP_STEPS:warmup])
        steps = (Step(s.step, loss=s.loss) if s.step in dropped else s for s in launch.steps)
        return replace(launch, steps=tuple(steps))

    return [untime(launch, list(own)) for launch, own in zip(launches, costs)]


def _drop_warmup_of_points(launches: list[Launch]) -> list[Launch]:
    """Do the same for each of a workload's own metrics that has steps."""
    for name in {point.name for launch in launches for point in launch.points if point.step}:
        costs = [point_costs(launch.points, name) for launch in launches]
        if (warmup := _find_shared_warmup(launches, costs)) is not None:
            dropped = [{(name, step) for step in list(own)[WARMUP_STEPS:warmup]} for own in costs]
            launches = [
                replace(x, points=tuple(p for p in x.points if (p.name, p.step) not in steps))
                for x, steps in zip(launches, dropped)
            ]
    return launches


def _find_shared_warmup(launches: list[Launch], costs: list[dict[int, float]]) -> int | None:
    baseline, candidate = (
        [list(own.values()) for x, own in zip(launches, costs) if own and x.side == side]
        for side in Side
    )
    return shared_warmup(baseline, candidate)


def _score_by_time(launches: list[Launch]) -> list[Launch]:
    """Work each small bandwidth out from its time, since the table gives it only two decimals."""
    timed = [point for launch in launches for point in launch.points if algbw(point)]
    # Bus bandwidth is a fixed multiple of size over time. The highest row has most of its digits.
    highest = {_table(point): point for point in sorted(timed, key=lambda point: point.value)}

    def refine(point: Point) -> Point:
        if not algbw(point) or point.value >= 10 or not measured([point]):
            return point
        best = highest[_table(point)]
        value = algbw(point) * (best.value / algbw(best) or 1)
        agrees = point.value < 1 or abs(value - point.value) < 0.02
        return replace(point, value=value) if agrees else point

    return (
        [replace(x, points=tuple(map(refine, x.points))) for x in launches] if timed else launches
    )


def _table(point: Point) -> str:
    return point.name.rpartition("_")[0]

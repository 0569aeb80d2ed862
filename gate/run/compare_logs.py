"""`gate parse` and `gate compare`: logs that were made elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.core.enums import Side, Verdict, overall
from gate.core.errors import input_error
from gate.core.plan import UNNAMED, Recipe, Rules, Variant
from gate.core.records import Cause, Launch, Reading, VariantResult
from gate.logs.formats import FORMATS
from gate.logs.reader import read_logs
from gate.verdict.metrics import step_costs
from gate.verdict.variants import Criteria, judge_recipe, with_cause


@dataclass(frozen=True)
class Compared:
    verdict: Verdict
    cause: Cause | None
    variants: tuple[VariantResult, ...]
    warnings: tuple[str, ...]


def parse_logs(paths: Sequence[Path], log_format: str | None = None) -> Reading:
    reading = read_logs(paths, log_format)
    if reading.log_format is None and reading.failure is None:
        cause = f"nothing in {', '.join(map(str, paths))} is a step, a figure or a failure"
        raise input_error("log", cause, f"give a log of one of these kinds: {', '.join(FORMATS)}")
    return reading


def compare_logs(
    baseline: Sequence[Path], candidate: Sequence[Path], tolerance: float, rules: Rules
) -> Compared:
    """Each file is one launch."""
    sides = [(Side.BASELINE, path) for path in baseline] + [
        (Side.CANDIDATE, path) for path in candidate
    ]
    readings = [parse_logs([path]) for _, path in sides]
    formats = sorted({reading.log_format for reading in readings if reading.log_format})
    if len(formats) > 1:
        raise input_error("log", f"these logs are of different kinds: {', '.join(formats)}")
    launches = [
        Launch(
            1, 0, UNNAMED, side, 1, 0, 0, steps=r.steps, points=r.points, failure=_failure(path, r)
        )
        for (side, path), r in zip(sides, readings, strict=True)
    ]
    warnings = [
        f"{path} ends at step {r.steps[-1].step} of {r.final_step}"
        for (_, path), r in zip(sides, readings, strict=True)
        if r.steps and r.final_step and not r.complete and not r.failure
    ]
    launches, left_out = _with_common_points(_in_one_unit(launches))
    recipe = Recipe(UNNAMED, (), (Variant(UNNAMED, tolerance),))
    variants = judge_recipe(Criteria("".join(formats), rules), recipe, launches)
    lost = [x.failure for x in launches if x.side == Side.BASELINE and x.failure]
    if lost and len(lost) == len(baseline):
        cause = replace(lost[0], message=f"the baseline {lost[0].message}")
        variants = [with_cause(variant, Verdict.ERROR, cause) for variant in variants]
    verdict = overall(variant.verdict for variant in variants)
    deciding = next(variant.cause for variant in variants if variant.verdict == verdict)
    warnings += [*left_out, *(warning for variant in variants for warning in variant.warnings)]
    return Compared(verdict, deciding, tuple(variants), tuple(dict.fromkeys(warnings)))


def _failure(path: Path, reading: Reading) -> Cause | None:
    if reading.failure:
        message = f"ended with {reading.failure.kind.replace('_', ' ')} in {path}"
        return Cause(reading.failure.kind, message, lines=reading.failure.lines)
    if not step_costs(reading.steps) and not any(point.value > 0 for point in reading.points):
        raise input_error("log", f"{path} has no step times and no figures")
    return None


def _in_one_unit(launches: list[Launch]) -> list[Launch]:
    """Times are compared for a unit of work only where every log prints its work."""
    if all(any(step.work for step in x.steps) for x in launches if x.steps and x.counts):
        return launches
    return [replace(x, steps=tuple(replace(s, work=None) for s in x.steps)) for x in launches]


def _with_common_points(launches: list[Launch]) -> tuple[list[Launch], list[str]]:
    names = [{p.name for p in x.points if p.value > 0} for x in launches if x.counts and x.points]
    if not names:
        return launches, []
    common, every = set.intersection(*names), set.union(*names)
    if not common:
        raise input_error("log", "these logs have no point in common", "compare the same sweep")
    kept = [replace(x, points=tuple(p for p in x.points if p.name in common)) for x in launches]
    others = ", ".join(sorted(every - common))
    return kept, [f"not in every log, and so not compared: {others}"] if others else []

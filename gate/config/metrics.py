"""What a workload scores: its variants, and its own metrics, each of which is a variant too."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from gate.config.loader import Key, suggest
from gate.core.errors import Finding
from gate.core.own_metrics import CUSTOM, MADENGINE, OwnMetric

if TYPE_CHECKING:
    from gate.config.workload import Workload

_EXAMPLE = "rate: {pattern: 'samples/sec: ([0-9.]+)', unit: samples/s}"
_POINT_FORMATS = ("serving", "collectives", CUSTOM, MADENGINE, "")

Problem = tuple[Key, str, str]  # where, the cause and the fix


@dataclass(frozen=True)
class VariantSettings:
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    precision: str | None = None
    point: str | None = None
    better: str | None = None
    tolerance: float | None = None
    step_time: float | None = None


@dataclass(frozen=True)
class MetricSettings:
    pattern: str | None = None
    file: str | None = None
    key: str | None = None
    unit: str = ""
    better: str = "higher"
    tolerance: float | None = None
    decimal_mark: str | None = None


def scored_variants(workload: Workload) -> dict[str, VariantSettings]:
    """Return the variants. With `metrics`, one that names none gives `VARIANT/METRIC` for each."""
    metrics, variants = workload.metrics, workload.variants
    if workload.log_format != CUSTOM or not metrics:
        return variants
    if all(name in metrics and not variant.point for name, variant in variants.items()):
        variants = dict.fromkeys(metrics, VariantSettings()) | variants
    scored = {}
    for name, variant in variants.items():
        if point := variant.point or (name if name in metrics else None):
            own = metrics.get(point, MetricSettings()).tolerance
            scored[name] = replace(variant, point=point, tolerance=variant.tolerance or own)
            continue
        for point, metric in metrics.items():
            tolerance = metric.tolerance or variant.tolerance
            scored[f"{name}/{point}"] = replace(variant, point=point, tolerance=tolerance)
    return scored


def variants_behind(workload: Workload, given: Collection[str]) -> dict[str, VariantSettings]:
    """Return the variants of the launches that give any of these points, or else all."""

    def launch_of(variant: VariantSettings) -> VariantSettings:
        return replace(variant, point=None, better=None, tolerance=None, step_time=None)

    scored = scored_variants(workload)
    shown = [launch_of(variant) for variant in scored.values() if variant.point in given]
    return {name: each for name, each in scored.items() if launch_of(each) in shown} or scored


def own_metrics(workload: Workload) -> tuple[OwnMetric, ...]:
    """Return what the readers need to know of the workload's figures."""
    if workload.log_format == MADENGINE:
        stated = (each for each in workload.variants.values() if each.point and each.better)
        found = [OwnMetric(each.point or "", "", each.better == "higher") for each in stated]
        if workload.multiple_results:
            found.append(OwnMetric("", file=workload.multiple_results))
        return tuple(found)
    return tuple(
        OwnMetric(
            name,
            each.unit,
            each.better == "higher",
            each.pattern,
            each.file,
            each.key,
            each.decimal_mark,
            watched=bool(each.pattern and workload.startup_timeout),
        )
        for name, each in workload.metrics.items()
    )


def check_metrics(workload: Workload) -> Iterator[Finding]:
    """Refuse metrics and points that no launch could give."""
    problems = [*_check_format(workload), *_check_points(workload)]
    for name, metric in workload.metrics.items():
        problems += _check_metric(("metrics", name), metric)
    for key, cause, fix in problems:
        yield workload.document.finding(key, "variant" if "point" in key else "metrics", cause, fix)


def _check_format(workload: Workload) -> Iterator[Problem]:
    log_format = workload.log_format
    if log_format == CUSTOM and not workload.metrics:
        yield ("log_format",), "`log_format: custom` needs `metrics`", f"add one, as in {_EXAMPLE}"
    for key, needed in (("metrics", CUSTOM), ("multiple_results", MADENGINE)):
        if getattr(workload, key) and log_format not in (needed, ""):
            cause = f"a {log_format} log has no use for `{key}`"
            yield (key,), cause, f"write `log_format: {needed}`, or remove `{key}`"
    if workload.multiple_results:
        yield from _check_file(
            ("multiple_results",), workload.multiple_results, "the launch's folder"
        )


def _check_points(workload: Workload) -> Iterator[Problem]:
    log_format, metrics = workload.log_format, workload.metrics
    for name, variant in workload.variants.items():
        key = ("variants", name, "point")
        if variant.point and log_format not in _POINT_FORMATS:
            yield key, f"a {log_format} log has no points", "remove `point`"
        elif variant.point and metrics and variant.point not in metrics:
            yield key, f"no metric is called {variant.point}", suggest(variant.point, metrics)
        if variant.better and not (variant.point and log_format == MADENGINE):
            cause = "a variant's `better` is for a `point` of `log_format: madengine`"
            yield ("variants", name, "better"), cause, "remove it, or put it under `metrics`"


def _check_metric(key: Key, metric: MetricSettings) -> Iterator[Problem]:
    name = key[-1]
    if metric.pattern and (metric.file or metric.key):
        other = "file" if metric.file else "key"
        yield key, f"{name} has both `pattern` and `{other}`", "keep `pattern`, or `file` and `key`"
    elif metric.pattern:
        yield from _check_pattern((*key, "pattern"), metric.pattern)
    elif not metric.file:
        yield key, f"{name} has neither `pattern` nor `file`", f"write it like {_EXAMPLE}"
    elif not metric.key:
        yield (
            key,
            f"{name} has no `key`",
            "name the number's place in the file, as in `key: p99.ms`",
        )
    if metric.file:
        yield from _check_file((*key, "file"), metric.file, "GATE_OUTPUT")


def _check_pattern(key: Key, pattern: str) -> Iterator[Problem]:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        fix = r"correct it; a bracket that is meant as text is written \( or \["
        yield key, f"`{pattern}` is no regular expression: {error}", fix
        return
    if groups != 1:
        fix = (
            r"put only the number in brackets, as in ([0-9.]+); write others as (?:...) or \(...\)"
        )
        yield key, f"the pattern `{pattern}` has {groups or 'no'} groups, and needs one", fix
    elif re.search(r"\(\?>|[*+?}]\+", re.sub(r"\\.|\[[^]]*\]", "x", pattern)):
        cause = f"`{pattern}` needs Python 3.11, and a node may have 3.9"
        yield key, cause, "leave out atomic groups and possessive quantifiers"


def _check_file(key: Key, file: str, folder: str) -> Iterator[Problem]:
    path = PurePosixPath(file)
    if path.is_absolute() or ".." in path.parts or file.startswith(("~", "$")) or not path.name:
        yield key, f"{file} is not a path within {folder}", "give one from there, as in result.json"
    elif any("**" in part for part in path.parts if part != "**"):
        yield key, f"{file} has `**` within a name", "write `*`"

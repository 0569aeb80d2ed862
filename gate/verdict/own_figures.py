"""Gathers a launch's own metrics from its nodes' logs and files, and says what is missing."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gate.core.own_metrics import MADENGINE, OwnMetric
from gate.core.plan import LaunchSettings
from gate.core.records import Launch, Point, Reading
from gate.core.text import list_some
from gate.logs.base import plain_text, read_blocks, without_note
from gate.logs.formats.custom import read_matches
from gate.logs.formats.madengine import COLUMNS, read_results
from gate.logs.metric_files import read_points, read_text
from gate.logs.nearest import nearest_lines
from gate.logs.quoting import excerpt
from gate.logs.units import is_same_unit
from gate.verdict.metrics import measured
from gate.verdict.samples import WARMUP_STEPS

ANY_CSV = "*.csv"  # where a model of MAD does not name its results
_MAD_LINE = "performance: NUMBER METRIC"


@dataclass(frozen=True)
class Outputs:
    """What one launch left."""

    logs: Sequence[Path] = ()
    # By the `file` of a metric, each node's copy. A metric whose `file` is no key is not sought.
    files: dict[str, list[Path]] = field(default_factory=dict)


class Gap(NamedTuple):
    """Why a metric has no figure."""

    message: str  # it follows "the baseline"
    lines: tuple[str, ...] = ()  # the nearest in the log


def result_files(settings: LaunchSettings) -> list[str]:
    """Return the names of the files that hold figures. They may have wildcards."""
    named = list(dict.fromkeys(metric.file for metric in settings.metrics if metric.file))
    return named or ([ANY_CSV] if settings.log_format == MADENGINE else [])


def find_result_files(settings: LaunchSettings, output: Path) -> dict[str, list[Path]]:
    """Find them in GATE_OUTPUT as it is kept: containers' files are in a folder for each node."""

    def find(name: str) -> list[Path]:
        own, of_nodes = ([*filter(Path.is_file, output.glob(x))] for x in (name, f"*/{name}"))
        return sorted(own + of_nodes if settings.log_format == MADENGINE else own or of_nodes)

    return {name: find(name) for name in result_files(settings)}


def gather_figures(
    settings: LaunchSettings, wanted: Collection[str], readings: Iterable[Reading], outputs: Outputs
) -> tuple[tuple[Point, ...], list[Gap]]:
    """Return the points with the `wanted` names, or else all, and what is wrong with them."""
    points = [point for reading in readings for point in reading.points]
    gaps: list[Gap] = []
    if settings.log_format == MADENGINE:
        every = join_sources(_gather_for_mad(settings, wanted, points, outputs, gaps))
        gaps += find_absent(wanted, every)
        return tuple(point for point in every if not wanted or point.name in wanted), gaps
    joined: list[Point] = []
    for metric in settings.metrics:
        if (wanted and metric.name not in wanted) or (metric.file or "") not in (
            "",
            *outputs.files,
        ):
            continue
        unclear: list[Gap] = []
        if metric.file:
            given = list(_read_files(metric, outputs.files[metric.file], gaps))
        else:
            given = [point for point in points if point.name == metric.name]
            gaps += [] if given else [_describe_no_match(metric, outputs.logs)]
            if any(math.isnan(point.value) for point in given):
                unclear = _find_unclear_match(metric, outputs.logs)
        own = join_sources(given)
        gaps += [*unclear, *_find_mixed_units(given), *_find_unusable(own)][:1]
        joined += [point for point in own if math.isfinite(point.value)]
    return tuple(joined), gaps


def join_sources(points: Iterable[Point]) -> tuple[Point, ...]:
    """Make one point of what several nodes, ranks or files give. A lone value is no step."""
    series: dict[str, dict[int, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        series[point.name][point.step or 1].append(point)

    def join(alike: list[Point], is_step: bool) -> Point:
        values = [point.value for point in alike]
        # No mean may hide a node that gave nothing usable.
        value = next((each for each in values if not 0 < each < math.inf), None)
        mean = float(f"{fmean(values):.12g}") if value is None else value
        step = alike[0].step if is_step else None
        return replace(alike[0], value=mean, step=step, sources=len(alike))

    return tuple(join(own[at], len(own) > 1) for own in series.values() for at in sorted(own))


def _read_files(metric: OwnMetric, files: Sequence[Path], gaps: list[Gap]) -> Iterator[Point]:
    if not files:
        gaps.append(Gap(f"wrote no {metric.file} to GATE_OUTPUT, for {metric.name}"))
    for file in files:
        try:
            yield from read_points(file, metric)
        except ValueError as error:
            gaps.append(Gap(f"gave no figure for {metric.name} in {file.name} ({error})"))


def _describe_no_match(metric: OwnMetric, logs: Sequence[Path]) -> Gap:
    message = f"printed no number that matches `{metric.pattern}`, for {metric.name}"
    return Gap(message, _quote_nearest(metric.pattern or "", logs))


def _find_unclear_match(metric: OwnMetric, logs: Sequence[Path]) -> list[Gap]:
    """Say why the first match that could not be read is unclear, if there is one."""
    pattern = re.compile(metric.pattern or "")
    for raw in (raw for log in logs for block in read_blocks(log) for raw in block.splitlines()):
        line = without_note(plain_text(raw))
        try:
            list(read_matches(metric, pattern, line))
        except ValueError as error:
            return [Gap(f"gave no clear figure for {metric.name} ({error})", (excerpt(line),))]
    return []


def _find_mixed_units(given: Sequence[Point]) -> Iterator[Gap]:
    units = list(dict.fromkeys(point.unit for point in given if point.unit))
    if not all(is_same_unit(unit, units[0]) for unit in units):
        yield Gap(f"gave {given[0].name} in {list_some(units)}; set the metric's `unit`")


def _quote_nearest(pattern: str, logs: Sequence[Path]) -> tuple[str, ...]:
    # Figures come from all nodes, from the first or from the last.
    return tuple(nearest_lines(pattern, logs if len(logs) < 5 else [logs[0], logs[-1]]))


def _find_unusable(own: Sequence[Point]) -> Iterator[Gap]:
    """Yield a gap for a metric with no ratio, or one that stops being finite after its warm-up."""
    warmup = min(WARMUP_STEPS, (len(own) + 1) // 2)
    late = [point for point in own[warmup:] if not math.isfinite(point.value)]
    for point in (late if measured(own) else own[-1:])[:1]:
        figure = f"{point.value:g} {point.unit}".rstrip()
        where = f" at step {point.step}" if point.step else ""
        yield Gap(f"gave {figure} for {point.name}{where}, where a finite number above 0 is needed")


def _gather_for_mad(
    settings: LaunchSettings,
    wanted: Collection[str],
    printed: list[Point],
    outputs: Outputs,
    gaps: list[Gap],
) -> list[Point]:
    points = list(printed)
    for name, files in outputs.files.items():
        if not files and name != ANY_CSV:
            gaps.append(Gap(f"wrote no {name} in its folder, above it, or in GATE_OUTPUT"))
        for file in files:
            try:
                rows = read_results(read_text(file))
                if rows is None and name != ANY_CSV:
                    raise ValueError(f"it needs the columns {list_some(COLUMNS)}")
                points += rows or ()
            except ValueError as error:
                gaps.append(Gap(f"gave no figures in {file.name} ({error})"))
    failed = [point.name for point in points if not math.isfinite(point.value)]
    if failed and not wanted:
        gaps.append(Gap(f"gave no figure for {list_some(list(dict.fromkeys(failed)))}"))
    if not points and not gaps:
        message = f"printed no `{_MAD_LINE}`, and wrote no rows of {list_some(COLUMNS)}"
        gaps.append(Gap(message, _quote_nearest("performance:", outputs.logs)))
    stated = {metric.name: metric.higher_is_better for metric in settings.metrics}
    return [
        replace(point, higher_is_better=stated.get(point.name, point.higher_is_better))
        for point in points
        if math.isfinite(point.value)
    ]


def find_absent(wanted: Collection[str], points: Sequence[Point]) -> Iterator[Gap]:
    """Yield a gap where a model of MAD lacks a figure that is wanted, or has none."""
    given = list(dict.fromkeys(point.name for point in measured(points)))
    for name in wanted:
        if name not in given:
            others = f"; it gave {list_some(given, 8)}" if given else ""
            yield Gap(f"gave no figure above 0 for {name}{others}")
    if points and not given:
        yield Gap("gave no figure above 0")


def shows_its_end(settings: LaunchSettings, points: Sequence[Point]) -> bool:
    """Tell whether the figures show that the work was done, however the command then ended."""
    if last_steps := {point.name: point.step for point in points if point.step}:
        return settings.steps in last_steps.values()
    in_files = {metric.name for metric in settings.metrics if metric.file}
    return settings.log_format == MADENGINE or any(point.name in in_files for point in points)


def warn_of_unscored(launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning for the figures of 0 or less, of which there is no ratio."""
    for launch in (launch for launch in launches if launch.counts):
        own = (p for p in launch.points if not p.work and not measured([p]))
        late = (p for p in own if (p.step or math.inf) > WARMUP_STEPS)
        if names := list(dict.fromkeys(point.name for point in late)):
            yield f"the {launch.side} gave 0 or less for {list_some(names)}, which is not compared"

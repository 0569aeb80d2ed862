"""Throughput per GPU at each scale, and its efficiency against the smallest."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from gate.core.enums import Verdict
from gate.core.naming import describe_build
from gate.core.records import BuildSummary
from gate.core.text import list_some
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by, iso_time
from gate.trends.fingerprints import Setups
from gate.verdict.metrics import format_figure, speed_metric

NEWEST_RUNS = 10  # of a build at a scale
_SERIES_TRIED = 4  # at each scale, in the search for equal settings
_PER_GPU = re.compile(r"(/|(?<![a-z])per[ _-])\s*(gpu|device)(?![a-z])", re.IGNORECASE)
_PER_SECOND = re.compile(r"(/|(?<![a-z])per[ _-])\s*s(ec(ond)?)?$", re.IGNORECASE)
# A bandwidth does not add up over the GPUs, and a figure per node or user is not the whole job's.
_NOT_THE_JOBS = re.compile(r"(?<![a-z])([kmgt]i?)?(b|bits?|bytes?)(?![a-z])|bandwidth|bw", re.I)
_DIVISOR = re.compile(r"/|(?<![a-z])per[ _-]", re.IGNORECASE)


@dataclass(frozen=True)
class ScalePoint:
    nodes: int
    gpus: int | None
    value: float  # the median of its runs
    # The value over that of the smallest scale. None where that would mean something else.
    efficiency: float | None
    runs: int
    last_run: str
    date: str  # of that run
    build: str
    note: str  # what else sets it apart from the smallest scale

    @property
    def percent(self) -> str:
        return format_figure(self.efficiency, as_percent=True)


@dataclass(frozen=True)
class Scaling:
    """One variant's speed at several scales, the smallest first."""

    workload: str
    cluster: str
    variant: str
    unit: str
    per_gpu: bool  # whether it is a throughput per GPU; nothing else has an efficiency
    build: str  # the one that is compared
    scales: list[ScalePoint]
    divided: bool = False  # the log's figure was taken as the whole job's, and divided by its GPUs

    @property
    def caption(self) -> str:
        """Say which build is compared, and why there is no efficiency where there is none."""
        why = "" if self.per_gpu else "; no efficiency, since this is no throughput per GPU"
        if self.divided:
            why = "; the log's figure is taken as the whole job's, and divided by its GPUs"
        return f"with {self.build}{why}"


class _Kind(NamedTuple):
    """What figures must share to stand in one table."""

    variant: str
    unit: str
    higher_is_better: bool
    divided: bool


class _Reading(NamedTuple):
    run: PastRun
    build: BuildSummary
    is_baseline: bool
    value: float


def measure_scaling(runs: list[PastRun], setups: Setups) -> list[Scaling]:
    """Compare the scales of each variant that was measured at several. `runs` are oldest first."""
    usable = (r for r in runs if r.is_comparable and not r.set_aside and r.verdict != Verdict.ERROR)
    groups = group_by(
        usable, lambda run: (run.workload, run.cluster, run.imported, run.scaled_down)
    )
    tables = []
    for _, group in sorted(groups.items()):
        if len(set(map(_scale_of, group))) < 2:
            continue
        readings = (pair for run in group if run.scale for pair in _readings(run))
        for kind, pairs in group_by(readings, lambda pair: pair[0]).items():
            tables.append(_compare_scales(kind, [reading for _, reading in pairs], setups))
    return [table for table in tables if len(table.scales) > 1]


def _scale_of(run: PastRun) -> tuple[int, int]:
    """Return the nodes and the GPUs of each, with 0 for what is unknown."""
    return run.scale or 0, run.gpus_per_node or 0


def _readings(run: PastRun) -> Iterator[tuple[_Kind, _Reading]]:
    for variant in run.variants:
        if variant.cause or variant.verdict == Verdict.ERROR:
            continue
        for build, score in ((run.baseline, variant.baseline), (run.candidate, variant.candidate)):
            if build and (metric := speed_metric(score)) and (value := metric.read(score)):
                unit = (score.unit or "") if metric.unit is None else metric.unit
                higher = score.higher_is_better if metric.unit is None else metric.higher_is_better
                gpus = math.prod(_scale_of(run))
                divided = bool(gpus) and higher and _is_jobs_throughput(unit)
                if divided:
                    unit, value = f"{unit}/GPU", value / gpus
                reading = _Reading(run, build, score is variant.baseline, value)
                yield _Kind(variant.name, unit, higher, divided), reading


def _is_jobs_throughput(unit: str) -> bool:
    """Tell whether a unit counts things per second and per nothing else, as `samples/s` does."""
    is_rate = bool(_PER_SECOND.search(unit)) and len(_DIVISOR.findall(unit)) == 1
    return is_rate and not _NOT_THE_JOBS.search(unit)


def _compare_scales(kind: _Kind, readings: list[_Reading], setups: Setups) -> Scaling:
    """Give each scale the figure of one and the same build, or else of its own newest."""
    own = _choose_build(readings)
    per_gpu = kind.higher_is_better and bool(_PER_GPU.search(kind.unit))
    by_scale = {scale: _split_series(alike) for scale, alike in _split_scales(own).items()}
    chosen = dict(zip(by_scale, _match_settings([*by_scale.values()], kind, setups), strict=True))
    smallest, _ = chosen[min(chosen)]
    points = []
    for scale, alike in _split_scales(readings).items():
        if scale in chosen:
            series, note = chosen[scale]
            has_efficiency = per_gpu and len(chosen) > 1
            points.append(_point(series, _median(smallest) if has_efficiency else None, note))
        else:
            series = _split_series(_choose_build(alike))[0]
            points.append(_point(series, None, f"another build: {describe_build(series[0].build)}"))
    run, build = own[-1].run, describe_build(own[-1].build)
    place = run.workload, run.cluster, kind.variant
    return Scaling(*place, kind.unit, per_gpu, build, points, kind.divided)


def _choose_build(readings: list[_Reading]) -> list[_Reading]:
    """Return the readings of the build seen at most scales: the newest baseline, among equals."""

    def rank(own: list[_Reading]) -> tuple[int, float, float]:
        as_baseline = max((each.run.created for each in own if each.is_baseline), default=0)
        return len({_scale_of(each.run) for each in own}), as_baseline, own[-1].run.created

    builds = group_by(readings, lambda each: each.build.identity or each.build.label)
    return max(builds.values(), key=rank)


def _split_scales(readings: list[_Reading]) -> dict[tuple[int, int], list[_Reading]]:
    return dict(sorted(group_by(readings, lambda each: _scale_of(each.run)).items()))


def _split_series(readings: list[_Reading]) -> list[list[_Reading]]:
    """Split readings by fingerprint, into the few newest series, the newest first."""
    series = group_by(reversed(readings), lambda each: each.run.fingerprint).values()
    return list(series)[:_SERIES_TRIED]


def _match_settings(
    scales: list[list[list[_Reading]]], kind: _Kind, setups: Setups
) -> list[tuple[list[_Reading], str]]:
    """Choose a series at each scale, with equal settings if there are any, and note the rest."""

    def note(smallest: list[_Reading], other: list[_Reading]) -> tuple[list[_Reading], str]:
        changes = setups.compare(smallest[0].run, other[0].run, kind.variant)
        if changes is None:
            return other, "its settings cannot be compared"
        return other, f"not only the scale: {list_some(changes)}" if changes else ""

    def match(smallest: list[_Reading]) -> list[tuple[list[_Reading], str]]:
        choices = ([note(smallest, each) for each in series] for series in scales[1:])
        return [(smallest, ""), *(min(each, key=lambda pair: bool(pair[1])) for each in choices)]

    return min(map(match, scales[0]), key=lambda chosen: sum(bool(text) for _, text in chosen))


def _newest_runs(series: list[_Reading]) -> list[list[_Reading]]:
    """Return the readings by run: both sides of an A/A measure the same build."""
    return list(group_by(series, lambda each: each.run.run).values())[:NEWEST_RUNS]


def _median(series: list[_Reading]) -> float:
    return median(median(each.value for each in sides) for sides in _newest_runs(series))


def _point(series: list[_Reading], smallest: float | None, note: str) -> ScalePoint:
    last, value = series[0].run, _median(series)
    nodes, gpus_per_node = _scale_of(last)
    return ScalePoint(
        nodes=nodes,
        gpus=nodes * gpus_per_node or None,
        value=value,
        efficiency=round(value / smallest, 4) if smallest else None,
        runs=len(_newest_runs(series)),
        last_run=last.run,
        date=iso_time(last.created)[:10],
        build=describe_build(series[0].build),
        note=note,
    )

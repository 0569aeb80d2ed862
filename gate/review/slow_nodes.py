"""Nodes on which the very same baseline is slow again and again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from gate.records.history_runs import PastRun
from gate.review.history_series import comparable, grouped, has_known_baseline

SLOW = 0.98  # of the usual speed
LEAST_SLOW_RUNS = 3
NEWEST_OF_A_BUILD = 100
NEWEST_OF_A_NODE = 10  # so that a repaired node leaves the list
NEWEST_OF_A_CLUSTER = 1000


@dataclass(frozen=True)
class SlowNode:
    node: str
    cluster: str
    slow_runs: int
    runs: int  # its newest that can be compared
    change: float  # the median of its slow runs: -0.05 is 5% below the usual speed
    last_run: str
    summary: str


class _Reading(NamedTuple):
    run: PastRun
    speed: float  # as a share of the usual


def slow_nodes(runs: list[PastRun]) -> list[SlowNode]:
    usable = (run for run in runs if run.nodes and has_known_baseline(run) and not run.set_aside)
    groups = grouped(usable, comparable).values()
    readings = [reading for group in groups for reading in _readings(group[-NEWEST_OF_A_BUILD:])]
    readings.sort(key=lambda reading: reading.run.created)
    clusters = grouped(readings, lambda reading: reading.run.cluster).values()
    return [node for cluster in clusters for node in _blamed(cluster[-NEWEST_OF_A_CLUSTER:])]


def _readings(runs: list[PastRun]) -> Iterator[_Reading]:
    """The usual speed is the upper quartile, which holds even if most runs had the slow node."""
    speeds = [
        {v.name: speed for v in run.variants if (speed := v.baseline.speed) and speed > 0}
        for run in runs
    ]
    variants = grouped((pair for own in speeds for pair in own.items()), lambda pair: pair[0])
    usual = {
        name: sorted(pairs)[len(pairs) * 3 // 4][1]
        for name, pairs in variants.items()
        if len(pairs) > LEAST_SLOW_RUNS
    }
    for run, own in zip(runs, speeds, strict=True):
        if shares := [speed / usual[name] for name, speed in own.items() if name in usual]:
            yield _Reading(run, fmean(shares))


def _blamed(readings: list[_Reading]) -> Iterator[SlowNode]:
    """A slow node slows its partners, so the runs that it explains are not held against them."""
    while suspects := list(_suspects(readings)):
        most = max(map(_evidence, suspects))
        worst = {suspect.node: suspect for suspect in suspects if _evidence(suspect) == most}
        yield from worst.values()
        readings = [reading for reading in readings if worst.keys().isdisjoint(reading.run.nodes)]


def _evidence(suspect: SlowNode) -> tuple[float, int]:
    return suspect.slow_runs**2 / suspect.runs, suspect.slow_runs


def _suspects(readings: list[_Reading]) -> Iterator[SlowNode]:
    places = ((node, index) for index, each in enumerate(readings) for node in each.run.nodes)
    for node, own in sorted(grouped(places, lambda place: place[0]).items()):
        newest = [index for _, index in own[-NEWEST_OF_A_NODE:]]
        slow = [index for index in newest if readings[index].speed < SLOW]
        if len(slow) < max(LEAST_SLOW_RUNS, 0.7 * len(newest)):
            continue
        speed = median(readings[index].speed for index in slow)
        # Where the other nodes have been as slow since, it is the cluster that changed.
        others = [each.speed for each in readings[slow[0] :] if node not in each.run.nodes]
        if others and speed < SLOW * median(others):
            yield _slow_node(node, len(slow), len(newest), speed, readings[slow[-1]].run)


def _slow_node(node: str, slow: int, runs: int, speed: float, last: PastRun) -> SlowNode:
    summary = (
        f"With {node} on {last.cluster}, the baseline was slow in {slow} of the last {runs} runs, "
        f"by {1 - speed:.1%}."
    )
    return SlowNode(node, last.cluster, slow, runs, round(speed - 1, 4), last.run, summary)

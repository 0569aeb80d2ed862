"""Nodes on which the very same baseline is slow again and again."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from gate.store.past_runs import PastRun
from gate.trends.alerts import comparison_key, group_by
from gate.verdict.metrics import speed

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


def find_slow_nodes(runs: list[PastRun]) -> list[SlowNode]:
    """Name the nodes whose runs were slow where those of the other nodes were not."""
    usable = (run for run in runs if run.nodes and run.baseline_identity and not run.set_aside)
    groups = group_by(usable, comparison_key).values()
    readings = [reading for group in groups for reading in _readings(group[-NEWEST_OF_A_BUILD:])]
    readings.sort(key=lambda reading: reading.run.created)
    clusters = group_by(readings, lambda reading: reading.run.cluster).values()
    return [node for cluster in clusters for node in _blame_nodes(cluster[-NEWEST_OF_A_CLUSTER:])]


def _readings(runs: list[PastRun]) -> Iterator[_Reading]:
    """Compare each baseline with the upper quartile, which holds even if most runs were slow."""
    speeds = [
        {v.name: own for v in run.variants if (own := speed(v.baseline)) and own > 0}
        for run in runs
    ]
    variants = group_by((pair for known in speeds for pair in known.items()), lambda pair: pair[0])
    usual = {
        name: sorted(pairs)[len(pairs) * 3 // 4][1]
        for name, pairs in variants.items()
        if len(pairs) > LEAST_SLOW_RUNS
    }
    for run, known in zip(runs, speeds, strict=True):
        if shares := [value / usual[name] for name, value in known.items() if name in usual]:
            yield _Reading(run, fmean(shares))


def _blame_nodes(readings: list[_Reading]) -> Iterator[SlowNode]:
    """Yield the worst suspects in turn. A run that one explains blames none of its partners."""
    while suspects := list(_suspects(readings)):
        most = max(map(_evidence, suspects))
        worst = {suspect.node: suspect for suspect in suspects if _evidence(suspect) == most}
        yield from worst.values()
        readings = [reading for reading in readings if worst.keys().isdisjoint(reading.run.nodes)]


def _evidence(suspect: SlowNode) -> tuple[float, int]:
    return suspect.slow_runs**2 / suspect.runs, suspect.slow_runs


def _suspects(readings: list[_Reading]) -> Iterator[SlowNode]:
    """Yield each node whose newest runs were mostly slow."""
    places = ((node, index) for index, each in enumerate(readings) for node in each.run.nodes)
    for node, own in sorted(group_by(places, lambda place: place[0]).items()):
        newest = [index for _, index in own[-NEWEST_OF_A_NODE:]]
        slow = [index for index in newest if readings[index].speed < SLOW]
        if len(slow) < max(LEAST_SLOW_RUNS, 0.7 * len(newest)):
            continue
        typical = median(readings[index].speed for index in slow)
        # Where the other nodes have been as slow since, it is the cluster that changed.
        others = [each.speed for each in readings[slow[0] :] if node not in each.run.nodes]
        if others and typical < SLOW * median(others):
            last, change = readings[slow[-1]].run, round(typical - 1, 4)
            summary = (
                f"With {node} on {last.cluster}, the baseline was slow in {len(slow)} "
                f"of the last {len(newest)} runs, by {1 - typical:.1%}."
            )
            yield SlowNode(node, last.cluster, len(slow), len(newest), change, last.run, summary)

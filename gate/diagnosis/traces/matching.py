"""Joins the traces of one side's ranks, and tells a collective's transfer from its waiting.

A collective's duration is mostly the wait for its last rank. So the n-th call of a group is matched
across the ranks: the least duration is the transfer, and the rest is waiting. That needs no common
clock.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median_low
from typing import NamedTuple, Optional

from gate.core.diagnosis import CollectiveTime, SideDiagnosis
from gate.diagnosis.traces.names import POINT_TO_POINT
from gate.diagnosis.traces.reducing import Calls, RankTrace

_MOST_LISTED = 24  # collectives, in a result


class Size(NamedTuple):
    """A collective at one size."""

    name: str
    bytes: Optional[int]


@dataclass(frozen=True)
class Cost:
    """What some kernels or collectives take on one rank."""

    ms: tuple[float, ...]  # by step; of a collective, its transfer
    calls: float = 0  # a step
    exposed_ms: float = 0  # a step
    includes_waiting: bool = False  # its calls could not be matched with other ranks'


def add_costs(costs: Iterable[Cost], steps: int) -> Cost:
    parts = [Cost((0.0,) * steps), *costs]
    return Cost(
        tuple(map(sum, zip(*(part.ms for part in parts)))),
        sum(part.calls for part in parts),
        sum(part.exposed_ms for part in parts),
        any(part.includes_waiting for part in parts),
    )


def typical_cost(by_rank: Sequence[Cost]) -> Cost:
    """Return the median rank's figures, so that a single slow rank changes nothing."""
    return Cost(
        tuple(map(median_low, zip(*(cost.ms for cost in by_rank)))),
        median_low(cost.calls for cost in by_rank),
        median_low(cost.exposed_ms for cost in by_rank),
        any(cost.includes_waiting for cost in by_rank),
    )


def _slowest_group(by_rank: Sequence[Cost]) -> Cost:
    """Return the figures of the ranks with the longest transfers, which hold the step up."""
    if any(cost.includes_waiting for cost in by_rank):
        return typical_cost(by_rank)
    longest = max(sum(cost.ms) for cost in by_rank)
    return typical_cost([cost for cost in by_rank if sum(cost.ms) >= 0.99 * longest])


class TracedSide:
    """One side's traces, one for each rank. Where they differ in length, the shortest counts."""

    def __init__(self, traces: Sequence[RankTrace]) -> None:
        self.traces = sorted(traces, key=lambda trace: trace.timeline.rank)
        self.steps = min(len(trace.step_ms) for trace in traces)
        self.has_steps = all(trace.timeline.steps for trace in traces)
        self.unit = "ms a step" if self.has_steps else "ms in the trace"
        self.on_gpu = all(trace.on_gpu for trace in traces)
        self.step_ms = tuple(map(median_low, zip(*(trace.step_ms for trace in traces))))
        self._waits: dict[int, float] = {}
        self.collectives = self._match()

    def figures(self) -> SideDiagnosis:
        """Return what a result keeps: each rank's timeline, and the longest collectives."""
        ranks = []
        for trace in self.traces:
            wait = self._waits.get(trace.timeline.rank)
            ranks.append(replace(trace.timeline, wait_ms=None if wait is None else round(wait, 6)))
        collectives = []
        for size, cost in self.collectives.items():
            per_step = cost.calls, fmean(cost.ms), cost.exposed_ms
            calls, transfer, exposed = (round(each * self.steps, 6) for each in per_step)
            collectives.append(
                CollectiveTime(*size, calls, transfer, exposed, cost.includes_waiting)
            )
        collectives.sort(key=lambda each: -each.transfer_ms)
        return SideDiagnosis(tuple(ranks), tuple(collectives[:_MOST_LISTED]))

    def _match(self) -> dict[Size, Cost]:
        """Return each collective's cost in the slowest group that calls it."""
        groups: dict[object, dict[int, Calls]] = defaultdict(dict)
        for trace in self.traces:
            for calls in trace.calls:
                kind = calls.name, calls.group or calls.bytes[0]
                # Ranks with another number of calls are out of step, or in another group.
                groups[kind, len(calls.ms)][trace.timeline.rank] = calls
        parts: dict[Size, dict[int, list[Cost]]] = defaultdict(lambda: defaultdict(list))
        for members in groups.values():
            least = list(map(min, zip(*(calls.ms for calls in members.values()))))
            for rank, calls in members.items():
                is_matched = len(members) > 1 and calls.name not in POINT_TO_POINT
                if is_matched:
                    self._waits[rank] = self._waits.get(rank, 0) + sum(calls.ms) - sum(least)
                for size, cost in self._split_by_size(calls, least if is_matched else None).items():
                    parts[size][rank].append(cost)
        return {
            size: _slowest_group([add_costs(own, self.steps) for own in by_rank.values()])
            for size, by_rank in parts.items()
        }

    def _split_by_size(self, calls: Calls, least: Sequence[float] | None) -> dict[Size, Cost]:
        rows: dict[Size, list[tuple[int, float, float]]] = defaultdict(list)
        for step, size, *times in zip(
            calls.steps, calls.bytes, least or calls.ms, calls.exposed_ms
        ):
            if size and calls.name == "all-to-all":  # the router gives each call another size
                size = 1 << (size - 1).bit_length()
            if step < self.steps:
                rows[Size(calls.name, size)].append((step, times[0], times[1]))
        costs = {}
        for key, own in rows.items():
            by_step = [0.0] * self.steps
            for step, ms, _ in own:
                by_step[step] += ms
            exposed = sum(row[2] for row in own) / self.steps
            costs[key] = Cost(tuple(by_step), len(own) / self.steps, exposed, least is None)
        return costs

"""Finds the ranks that the others wait for: they spend far less of a step in communication.

Unlike the order of arrival at collectives, that also finds a slow stage of a pipeline, and spares
the stages which it holds up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median, median_high

from gate.core.diagnosis import Explanation
from gate.core.text import name_ranks
from gate.diagnosis.traces.changes import Finding, quartiles
from gate.diagnosis.traces.matching import TracedSide
from gate.diagnosis.traces.reducing import RankTrace
from gate.verdict.metrics import format_figure

_LATE_ALONE = 0.15  # of the step, with no baseline to show what is usual

Leads = dict[int, float]  # by rank, the ms a step that the others wait for it


def find_late_alone(side: TracedSide) -> list[Finding]:
    """Find the late ranks of a side that has no baseline."""
    exposed = {trace.timeline.rank: trace.exposed_ms for trace in side.traces if trace.calls}
    return _describe(side, _find_leads(exposed, _LATE_ALONE * median(side.step_ms)), "")


def find_later(old: TracedSide, new: TracedSide, least: float, is_slower: bool) -> list[Finding]:
    """Find the ranks that are later than in the baseline, by at least so many ms a step."""
    before = {trace.timeline.rank: trace for trace in old.traces}
    after = {trace.timeline.rank: trace for trace in new.traces if trace.calls}
    if not after.keys() <= before.keys():
        return find_late_alone(new)
    growth = {
        rank: [ms - median(before[rank].exposed_ms) for ms in trace.exposed_ms]
        for rank, trace in after.items()
    }
    busier = {rank: _own_ms(trace) - _own_ms(before[rank]) for rank, trace in after.items()}
    waited_for = _find_leads({rank: trace.exposed_ms for rank, trace in after.items()}, least)
    # Others may also have gained on a rank because they were the late ones in the baseline.
    leads = {
        rank: ms
        for rank, ms in _find_leads(growth, least).items()
        if busier[rank] >= least / 2 or rank in waited_for
    }
    if not leads and is_slower:  # most ranks may be late, and then the median is too
        most = _find_leads(growth, least, max)
        leads = {rank: ms for rank, ms in most.items() if busier[rank] >= ms / 2}
    return _describe(new, leads, " more than in the baseline")


def _find_leads(
    by_rank: Mapping[int, Sequence[float]],
    least: float,
    typical: Callable[[Iterable[float]], float] = median_high,
) -> Leads:
    """Return the ranks whose figure lies below the typical rank's in nearly every step."""
    others = list(map(typical, zip(*by_rank.values())))
    if len(by_rank) < 2 or median(others) < least / 2:
        return {}
    leads = {rank: [a - b for a, b in zip(others, own)] for rank, own in by_rank.items()}
    floor = max(least, max(map(median, leads.values())) / 2)
    return {
        rank: median(own)
        for rank, own in leads.items()
        if median(own) >= floor and quartiles(own)[0] >= least / 2
    }


def _own_ms(trace: RankTrace) -> float:
    """Return how long a rank is outside communication in a step."""
    timeline = trace.timeline
    return (timeline.compute_ms + timeline.exposed_copy_ms + timeline.idle_ms) / len(trace.step_ms)


def _describe(side: TracedSide, leads: Leads, than: str) -> list[Finding]:
    if not leads:
        return []

    def describe(traces: Sequence[RankTrace]) -> str:
        compute = median(t.timeline.compute_ms / len(t.step_ms) for t in traces)
        idle = median(t.timeline.idle_ms / len(t.step_ms) for t in traces)
        return f"compute {format_figure(compute)} and idle {format_figure(idle)} {side.unit}"

    late = [trace for trace in side.traces if trace.timeline.rank in leads]
    rest = [trace for trace in side.traces if trace.timeline.rank not in leads]
    who, ms = name_ranks({t.timeline.rank: t.timeline.node for t in late}), median(leads.values())
    text = f"The other ranks wait for {who}, by {format_figure(ms)} {side.unit}{than}."
    details = (f"Late: {describe(late)}. The others: {describe(rest)}.",)
    return [Finding(ms, Explanation("straggler", text, details))]

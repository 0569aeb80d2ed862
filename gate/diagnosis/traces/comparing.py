"""Says what stands out between two sides' traces: a late rank, collectives, kernels or idle time.

Something stands out if it grew in nearly every step, by more than such figures differ between equal
launches, and by enough to matter to the step. Findings are ordered by the time that they explain.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_high
from typing import NamedTuple, TypeVar

from gate.core.diagnosis import Explanation
from gate.core.text import name_ranks, shorten_text
from gate.diagnosis.traces.matching import Cost, Size, TracedSide, add_costs, typical_cost
from gate.diagnosis.traces.names import kernel_family, name_sized
from gate.diagnosis.traces.reducing import Kernel, RankTrace, add_up_families
from gate.verdict.metrics import format_figure

K = TypeVar("K")


class _Floors(NamedTuple):
    """The least that counts as a change."""

    of_step: float  # as a share of the step
    late: float  # the same, for a rank that is later than in the baseline
    kernel: float  # as a factor on the figure itself
    transfer: float
    of_largest: float  # as a share of the time that the first finding explains


# On the CPU, ranks share cores: two equal launches have had transfers 60% apart.
_ON_GPU, _ON_CPU = _Floors(0.01, 0.02, 1.03, 1.1, 0.1), _Floors(0.03, 0.15, 2, 2, 0.25)
_WITH_WAITING = 2  # the factor for a duration that holds waits, and for idle time
_MORE_CALLS = 1.1  # counts have no noise, so with more calls this factor is enough
_LATE_ALONE = 0.15  # of the step, with no baseline to show what is usual
_MOST_FINDINGS, _MOST_DETAILS, _NAME_LENGTH = 5, 3, 110


class _Finding(NamedTuple):
    ms: float  # a step, that it explains
    explanation: Explanation


@dataclass(frozen=True)
class _Change:
    old: Cost
    new: Cost

    @property
    def growth(self) -> float:
        return median(self.new.ms) - median(self.old.ms)

    @property
    def includes_waiting(self) -> bool:
        return self.old.includes_waiting or self.new.includes_waiting

    @property
    def has_more_calls(self) -> bool:
        return self.new.calls >= _MORE_CALLS * self.old.calls

    def stands_out(self, factor: float, least_ms: float) -> bool:
        factor = max(factor, _WITH_WAITING) if self.includes_waiting else factor
        factor = min(factor, _MORE_CALLS) if self.has_more_calls else factor
        is_large = self.growth >= least_ms and median(self.new.ms) / factor >= median(self.old.ms)
        return is_large and _quartiles(self.new.ms)[0] > _quartiles(self.old.ms)[1]

    def describe(self, unit: str) -> str:
        """Return "from 41.0 to 63.0 ms a step", with the calls where their number differs."""
        text = f"from {_span(fmean(self.old.ms), fmean(self.new.ms))} {unit}"
        calls = [f"{round(cost.calls, 1):,g}" for cost in (self.old, self.new)]
        return text if calls[0] == calls[1] else f"{text}, and from {' to '.join(calls)} calls"


def _quartiles(values: Sequence[float]) -> tuple[float, float]:
    """Return the lower and the upper quartile; of up to three values, the least and the most."""
    ordered = sorted(values)
    return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]


def _span(old: float, new: float) -> str:
    return f"{format_figure(old)} to {format_figure(new)}"


def explain_alone(side: TracedSide) -> tuple[Explanation, ...]:
    """Name the ranks that the others wait for. Without a baseline nothing else can stand out."""
    late = _find_late_ranks(side, None, _LATE_ALONE * median(side.step_ms))
    return tuple(finding.explanation for finding in late)


def explain_change(old: TracedSide, new: TracedSide, with_kernels: bool) -> tuple[Explanation, ...]:
    """Return what accounts for the candidate's longer step, the largest part first."""
    floors = _ON_GPU if old.on_gpu and new.on_gpu else _ON_CPU
    is_slower = _Change(Cost(old.step_ms, 1), Cost(new.step_ms, 1)).stands_out(1 + floors.late, 0)
    step, unit = median(old.step_ms), _name_unit(new)
    found = list(_find_late_ranks(new, old, floors.late * step))
    if floors is _ON_CPU and not is_slower:  # then only further calls are no noise
        floors = floors._replace(kernel=math.inf, transfer=math.inf)
    # A late rank explains the waiting in calls that could not be matched.
    found += _find_collectives(old, new, floors.transfer, floors.of_step * step, not found)
    if with_kernels:
        found += _find_kernels(old, new, floors.kernel, floors.of_step * step)
    if not found and is_slower:
        idle = _Change(*(Cost((_idle_ms(side),), 1) for side in (old, new)))
        slowdown = median(new.step_ms) - step
        if idle.stands_out(_WITH_WAITING, slowdown / 2):
            text = f"The gaps between kernels went {idle.describe(unit)}, which points at the host."
            found.append(_Finding(idle.growth, Explanation("kernel", text)))
    found.sort(key=lambda finding: -finding.ms)
    found = [x for x in found if found[0].ms <= 0 or x.ms >= floors.of_largest * found[0].ms]
    return tuple(finding.explanation for finding in found[:_MOST_FINDINGS])


def _name_unit(side: TracedSide) -> str:
    return "ms a step" if side.has_steps else "ms in the trace"


def _idle_ms(side: TracedSide) -> float:
    return median(trace.timeline.idle_ms / len(trace.step_ms) for trace in side.traces)


# A rank that the others wait for


def _find_late_ranks(new: TracedSide, old: TracedSide | None, least: float) -> Iterator[_Finding]:
    """Find the ranks that spend far less in communication than the others, beyond their custom.

    Unlike the order of arrival at collectives, this also finds a slow stage of a pipeline, and
    spares the stages that it holds up.
    """
    usual = {trace.timeline.rank: median(trace.exposed_ms) for trace in old.traces} if old else {}
    traces = [trace for trace in new.traces if trace.calls]
    if old and not all(trace.timeline.rank in usual for trace in traces):
        usual, least = {}, _LATE_ALONE * median(new.step_ms)
    growth = [[ms - usual.get(t.timeline.rank, 0) for ms in t.exposed_ms] for t in traces]
    others = list(map(median_high, zip(*growth)))
    leads = [[theirs - own for theirs, own in zip(others, each)] for each in growth]
    if len(traces) < 2 or median(others) < least / 2:
        return
    floor = max(least, max(map(median, leads)) / 2)
    late = [
        (trace, median(lead))
        for trace, lead in zip(traces, leads)
        if median(lead) >= floor and _quartiles(lead)[0] >= least / 2
    ]
    if late:
        ms = median(lead for _, lead in late)
        who = name_ranks({trace.timeline.rank: trace.timeline.node for trace, _ in late})
        amount = f"{format_figure(ms)} {_name_unit(new)}"
        more = " more than in the baseline" if usual else ""
        rest = [trace for trace in traces if all(trace is not each for each, _ in late)]
        details = _describe_own_time([trace for trace, _ in late], rest, _name_unit(new))
        text = f"The other ranks wait for {who}, by {amount}{more}."
        yield _Finding(ms, Explanation("straggler", text, details))


def _describe_own_time(
    late: Sequence[RankTrace], rest: Sequence[RankTrace], unit: str
) -> tuple[str, ...]:
    """Say whether the late ranks compute for longer, or stand idle."""

    def describe(traces: Sequence[RankTrace]) -> str:
        compute = median(t.timeline.compute_ms / len(t.step_ms) for t in traces)
        idle = median(t.timeline.idle_ms / len(t.step_ms) for t in traces)
        return f"compute {format_figure(compute)} and idle {format_figure(idle)} {unit}"

    return (f"Late: {describe(late)}. The others: {describe(rest)}.",)


# Collectives and kernels: each kind as a whole, and then its parts


def _pair_up(
    old: Mapping[K, Cost], new: Mapping[K, Cost], steps: tuple[int, int]
) -> dict[K, _Change]:
    """Return the change of everything that either side has, the largest growth first."""
    none = [add_costs((), count) for count in steps]
    changes = {key: _Change(old.get(key, none[0]), new.get(key, none[1])) for key in (*old, *new)}
    return dict(sorted(changes.items(), key=lambda item: -item[1].growth))


def _add_changes(changes: Sequence[_Change], steps: tuple[int, int]) -> _Change:
    old, new = [each.old for each in changes], [each.new for each in changes]
    return _Change(add_costs(old, steps[0]), add_costs(new, steps[1]))


def _find_collectives(
    old: TracedSide, new: TracedSide, factor: float, least: float, with_waiting: bool
) -> Iterator[_Finding]:
    steps, unit = (old.steps, new.steps), _name_unit(new)
    by_name: dict[str, dict[Size, _Change]] = defaultdict(dict)
    for size, change in _pair_up(old.collectives, new.collectives, steps).items():
        by_name[size.name][size] = change
    is_sized = all(any(size.bytes for size in side.collectives) for side in (old, new))
    # Where ranks were matched, the rest are sends and receives, whose waits follow from all else.
    is_matched = not all(cost.includes_waiting for cost in new.collectives.values())
    for name, sizes in by_name.items():
        whole = _add_changes(list(sizes.values()), steps)
        grown = [s for s, change in sizes.items() if is_sized and change.stands_out(factor, least)]
        if grown and whole.growth >= sizes[grown[0]].growth / 2 >= whole.growth / 4:
            subject, change = name_sized(*grown[0]), sizes[grown[0]]
        elif whole.stands_out(factor, least):
            subject, change = name, whole
        else:
            continue
        if change.includes_waiting and not with_waiting:
            continue
        text = _describe_collective(subject, change, unit)
        rows = [
            f"{name_sized(*size)}: {each.describe(unit)}"
            for size, each in sizes.items()
            if is_sized and each is not change and (size in grown or not each.new.calls)
        ]
        explained = min(whole.growth, whole.new.exposed_ms - whole.old.exposed_ms)
        if change.includes_waiting and is_matched and not change.has_more_calls:
            explained = 0
        yield _Finding(explained, Explanation("collective", text, tuple(rows[:_MOST_DETAILS])))


def _describe_collective(subject: str, change: _Change, unit: str) -> str:
    old, new = change.old, change.new
    if not old.calls:
        ms, exposed = map(format_figure, (fmean(new.ms), new.exposed_ms))
        calls = f"{round(new.calls, 1):,g} {'call' if new.calls == 1 else 'calls'}"
        return f"Only the candidate has {subject}: {calls} and {ms} {unit} (exposed: {exposed})."
    what = f"Time in {subject}, waits included," if change.includes_waiting else ""
    exposed = _span(old.exposed_ms, new.exposed_ms)
    return f"{what or f'Transfer in {subject}'} went {change.describe(unit)} (exposed: {exposed})."


def _find_kernels(old: TracedSide, new: TracedSide, factor: float, least: float) -> list[_Finding]:
    steps, unit = (old.steps, new.steps), _name_unit(new)
    families = _pair_up(_kernel_costs(old, by_family=True), _kernel_costs(new, True), steps)
    kernels = _pair_up(_kernel_costs(old, by_family=False), _kernel_costs(new, False), steps)
    total, found = _add_changes(list(families.values()), steps), []
    for family, whole in families.items():
        if min(whole.growth, total.growth) < least:
            break  # a kernel that only took another's place explains nothing
        own = {name: each for name, each in kernels.items() if kernel_family(name) == family}
        name, largest = next(iter(own.items()))
        is_alone = largest.old.calls and largest.growth >= whole.growth / 2
        if is_alone and largest.stands_out(factor, least):
            text = f"The kernel {shorten_text(name, _NAME_LENGTH)} went {largest.describe(unit)}."
            del own[name]
        elif whole.stands_out(factor, least):
            text = f"The {family} kernels went {whole.describe(unit)}."
        else:
            continue
        found.append(
            _Finding(
                min(whole.growth, total.growth),
                Explanation("kernel", text, _list_largest(own, least / 2, unit)),
            )
        )
    if not found and total.stands_out(factor, least):
        text = f"Compute went {total.describe(unit)}, spread over many kernels."
        details = _list_largest(families, 0, unit)
        found.append(_Finding(total.growth, Explanation("kernel", text, details)))
    return found


def _kernel_costs(side: TracedSide, by_family: bool) -> dict[str, Cost]:
    """Return each kernel's cost on the typical rank; a rank that lacks it has none."""
    by_rank: list[dict[str, Kernel]] = [
        {each.name: each for each in (add_up_families(t.kernels) if by_family else t.kernels)}
        for t in side.traces
    ]
    none = add_costs((), side.steps)

    def cost_of(kernel: Kernel | None) -> Cost:
        return Cost(kernel.ms[: side.steps], kernel.calls / len(kernel.ms)) if kernel else none

    names = dict.fromkeys(name for own in by_rank for name in own)
    return {name: typical_cost([cost_of(own.get(name)) for own in by_rank]) for name in names}


def _list_largest(changes: Mapping[str, _Change], least: float, unit: str) -> tuple[str, ...]:
    largest = sorted(changes, key=lambda name: -abs(changes[name].growth))[:_MOST_DETAILS]
    return tuple(
        f"{shorten_text(name, _NAME_LENGTH)}: {changes[name].describe(unit)}"
        for name in largest
        if abs(changes[name].growth) > least
    )

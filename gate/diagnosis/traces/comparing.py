"""Says what stands out between two sides' traces: a late rank, collectives, kernels or idle time.

Something stands out if it grew in nearly every step, by more than such figures differ between equal
launches, and by enough to matter to the step. Findings are ordered by the time that they explain.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from gate.core.diagnosis import Explanation, RankTime
from gate.core.text import shorten_text
from gate.diagnosis.traces.changes import Change, Finding, span
from gate.diagnosis.traces.matching import Cost, Size, TracedSide, add_costs, typical_cost
from gate.diagnosis.traces.names import kernel_family, name_sized
from gate.diagnosis.traces.reducing import Kernel, add_up_families
from gate.diagnosis.traces.stragglers import find_late_alone, find_later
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
_MOST_FINDINGS, _MOST_DETAILS, _NAME_LENGTH = 5, 3, 110


def explain_alone(side: TracedSide) -> tuple[Explanation, ...]:
    """Name the ranks that the others wait for. Without a baseline nothing else can stand out."""
    return tuple(finding.explanation for finding in find_late_alone(side))


def explain_change(old: TracedSide, new: TracedSide, with_kernels: bool) -> tuple[Explanation, ...]:
    """Return what accounts for the candidate's longer step, the largest part first."""
    floors = _ON_GPU if old.on_gpu and new.on_gpu else _ON_CPU
    steps, step = Change(Cost(old.step_ms, 1), Cost(new.step_ms, 1)), median(old.step_ms)
    is_slower, least = steps.stands_out(1 + floors.late, 0), floors.of_step * step
    late = find_later(old, new, floors.late * step, is_slower)
    if floors is _ON_CPU and not is_slower:  # then only further calls are no noise
        floors = floors._replace(kernel=math.inf, transfer=math.inf)
    # A late rank explains the waiting in calls that could not be matched.
    found = [*late, *_find_collectives(old, new, floors.transfer, least, with_waiting=not late)]
    if with_kernels:
        found += _find_kernels(old, new, floors.kernel, least)
    left = steps.growth - sum(max(finding.ms, 0) for finding in found)
    if is_slower and not late and left >= steps.growth / 3:
        found += _find_stalls(old, new, floors.transfer, max(least, left / 3))
    found.sort(key=lambda finding: -finding.ms)
    found = [x for x in found if found[0].ms <= 0 or x.ms >= floors.of_largest * found[0].ms]
    return tuple(finding.explanation for finding in found[:_MOST_FINDINGS])


def _find_stalls(old: TracedSide, new: TracedSide, factor: float, least: float) -> list[Finding]:
    """Find time in which nothing is computed, although no transfer or kernel takes longer."""

    def change_of(figure: Callable[[RankTime], float]) -> Change:
        sides = ([figure(t.timeline) / len(t.step_ms) for t in side.traces] for side in (old, new))
        return Change(*(Cost((median(by_rank),), 1) for by_rank in sides))

    stalls: dict[str, Callable[[RankTime], float]] = {
        "The gaps between kernels went {}, which points at the host.": lambda t: t.idle_ms,
        "Copies that no compute overlaps went {}.": lambda t: t.exposed_copy_ms,
    }
    found = [
        Finding(change.growth, Explanation("kernel", text.format(change.describe(new.unit))))
        for text, figure in stalls.items()
        if (change := change_of(figure)).stands_out(factor, least)
    ]
    sizes = _pair_up(old.collectives, new.collectives, (old.steps, new.steps))
    # What of its exposed time is not due to a longer transfer.
    bared = {s: x.new.exposed_ms - x.old.exposed_ms - max(x.growth, 0) for s, x in sizes.items()}
    if bared and change_of(lambda t: t.exposed_comm_ms).stands_out(factor, least):
        size, ms = max(bared, key=bared.__getitem__), sum(bared.values())
        exposed = span(sizes[size].old.exposed_ms, sizes[size].new.exposed_ms)
        text = (
            f"Exposed {name_sized(*size)} went from {exposed} {new.unit}, which its transfer does "
            "not account for: compute overlaps it less, or it waits longer."
        )
        found += [Finding(ms, Explanation("collective", text))] if ms >= least else []
    return found


# Collectives and kernels: each kind as a whole, and then its parts


def _pair_up(
    old: Mapping[K, Cost], new: Mapping[K, Cost], steps: tuple[int, int]
) -> dict[K, Change]:
    """Return the change of everything that either side has, the largest growth first."""
    none = [add_costs((), count) for count in steps]
    changes = {key: Change(old.get(key, none[0]), new.get(key, none[1])) for key in (*old, *new)}
    return dict(sorted(changes.items(), key=lambda item: -item[1].growth))


def _add_changes(changes: Sequence[Change], steps: tuple[int, int]) -> Change:
    old, new = [each.old for each in changes], [each.new for each in changes]
    return Change(add_costs(old, steps[0]), add_costs(new, steps[1]))


def _find_collectives(
    old: TracedSide, new: TracedSide, factor: float, least: float, with_waiting: bool
) -> Iterator[Finding]:
    steps, unit = (old.steps, new.steps), new.unit
    by_name: dict[str, dict[Size, Change]] = defaultdict(dict)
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
        yield Finding(explained, Explanation("collective", text, tuple(rows[:_MOST_DETAILS])))


def _describe_collective(subject: str, change: Change, unit: str) -> str:
    old, new = change.old, change.new
    if not old.calls:
        ms, exposed = map(format_figure, (fmean(new.ms), new.exposed_ms))
        calls = f"{round(new.calls, 1):,g} {'call' if new.calls == 1 else 'calls'}"
        return f"Only the candidate has {subject}: {calls} and {ms} {unit} (exposed: {exposed})."
    what = f"Time in {subject}, waits included," if change.includes_waiting else ""
    exposed = span(old.exposed_ms, new.exposed_ms)
    return f"{what or f'Transfer in {subject}'} went {change.describe(unit)} (exposed: {exposed})."


def _find_kernels(old: TracedSide, new: TracedSide, factor: float, least: float) -> list[Finding]:
    steps, unit = (old.steps, new.steps), new.unit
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
            Finding(
                min(whole.growth, total.growth),
                Explanation("kernel", text, _list_largest(own, least / 2, unit)),
            )
        )
    if not found and total.stands_out(factor, least):
        text = f"Compute went {total.describe(unit)}, spread over many kernels."
        details = _list_largest(families, 0, unit)
        found.append(Finding(total.growth, Explanation("kernel", text, details)))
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


def _list_largest(changes: Mapping[str, Change], least: float, unit: str) -> tuple[str, ...]:
    largest = sorted(changes, key=lambda name: -abs(changes[name].growth))[:_MOST_DETAILS]
    return tuple(
        f"{shorten_text(name, _NAME_LENGTH)}: {changes[name].describe(unit)}"
        for name in largest
        if abs(changes[name].growth) > least
    )

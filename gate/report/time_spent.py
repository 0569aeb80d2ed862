"""Lays out a diagnosis's figures as bars and tables, for the terminal and a run's page alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from gate.core.diagnosis import RankTime, SideDiagnosis
from gate.diagnosis.traces.names import name_sized
from gate.verdict.metrics import format_figure

PARTS = ("compute", "exposed comm.", "copies", "idle")
_MOST_ROWS = 8

Figures = Mapping[str, SideDiagnosis]  # by side


@dataclass(frozen=True)
class Bar:
    """Where the time of one rank went, or of a side's mean rank."""

    label: str
    parts: tuple[float, ...]  # milliseconds, in the order of PARTS
    wait: float | None  # the part of all its communication in which it waited for other ranks

    @property
    def total(self) -> float:
        return sum(self.parts)


@dataclass(frozen=True)
class Table:
    title: str
    head: tuple[str, ...]  # one that starts with `>` is of numbers
    rows: tuple[tuple[str, ...], ...]


def time_unit(figures: Figures) -> str:
    """Name the unit of all bars and tables."""
    return "ms a step" if _has_steps(figures) else "ms in the whole trace"


def side_bars(figures: Figures) -> list[Bar]:
    """Return a bar for each side that was traced: the mean of its ranks."""
    bars = []
    for side, ranks in rank_bars(figures).items():
        parts = tuple(map(fmean, zip(*(rank.parts for rank in ranks), strict=True)))
        waits = [rank.wait for rank in ranks if rank.wait is not None]
        bars.append(Bar(side, parts, fmean(waits) if waits else None))
    return bars


def rank_bars(figures: Figures) -> dict[str, list[Bar]]:
    """Return a bar for each traced rank, by side."""
    per_step = _has_steps(figures)
    return {
        side: [_rank_bar(rank, rank.steps if per_step else 1) for rank in own.ranks]
        for side, own in figures.items()
        if own.ranks
    }


def _has_steps(figures: Figures) -> bool:
    return all(rank.steps for own in figures.values() for rank in own.ranks)


def _rank_bar(rank: RankTime, steps: int) -> Bar:
    parts = rank.compute_ms, rank.exposed_comm_ms, rank.exposed_copy_ms, rank.idle_ms
    label = f"rank {rank.rank}" + (f" on {rank.node}" if rank.node else "")
    wait = None if rank.wait_ms is None else rank.wait_ms / steps
    return Bar(label, tuple(part / steps for part in parts), wait)


def tables(figures: Figures) -> list[Table]:
    """Return the tables that have rows, each with the sides next to each other."""
    steps = {
        side: max(rank.steps for rank in own.ranks) if own.ranks and _has_steps(figures) else 1
        for side, own in figures.items()
    }
    unit = time_unit(figures)
    found = (_collectives(figures, steps, unit), _algorithms(figures))
    return [table for table in found if table.rows]


def _collectives(figures: Figures, steps: Mapping[str, int], unit: str) -> Table:
    waiting = {x.name for own in figures.values() for x in own.collectives if x.includes_waiting}
    values = {
        side: {
            name_sized(each.name, each.bytes) + ", with waits" * (each.name in waiting): tuple(
                value / steps[side] for value in (each.transfer_ms, each.exposed_ms, each.calls)
            )
            for each in own.collectives
        }
        for side, own in figures.items()
        if own.ranks
    }
    head = ("collective", ">transfer", ">exposed", ">calls")
    return Table(f"Collectives, {unit}", head, _compare_rows(values, len(head) - 1))


def _algorithms(figures: Figures) -> Table:
    chosen = {
        side: {(each.name, each.bytes): each.choice for each in own.algorithms}
        for side, own in figures.items()
        if own.algorithms
    }
    keys = {key for own in chosen.values() for key in own}
    rows = {key: tuple(own.get(key, "-") for own in chosen.values()) for key in keys}
    # Where the sides differ, and then the largest.
    shown = sorted(keys, key=lambda key: (len(set(rows[key])) == 1, -key[1], key[0]))[:_MOST_ROWS]
    body = tuple((name_sized(*key), *rows[key]) for key in sorted(shown))
    return Table("RCCL's algorithm and protocol", ("collective", *chosen), body)


def _compare_rows(
    values: Mapping[str, Mapping[str, Sequence[float]]], columns: int
) -> tuple[tuple[str, ...], ...]:
    """Return the rows whose first figure is largest, with "41.0 -> 63.0" for two sides."""
    sides = list(values.values())
    names = dict.fromkeys(name for side in sides for name in side)
    largest = sorted(names, key=lambda name: -max(s[name][0] for s in sides if name in s))

    def cell(name: str, column: int) -> str:
        return " -> ".join(format_figure(s[name][column] if name in s else 0) for s in sides)

    return tuple(
        (name, *(cell(name, at) for at in range(columns))) for name in largest[:_MOST_ROWS]
    )

"""The overview's grid: workloads by night."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from gate.model.result import EXIT_CODES, overall
from gate.records.history_runs import PastRun
from gate.review.history_series import grouped
from gate.review.report.links import night


@dataclass(frozen=True)
class Cell:
    lead: PastRun  # the run whose verdict the cell shows
    runs: list[PastRun]


@dataclass(frozen=True)
class GridRow:
    workload: str
    cluster: str
    runs: list[PastRun]
    cells: dict[str, Cell]  # by night
    latest: PastRun


@dataclass(frozen=True)
class Grid:
    nights: list[str]  # oldest first
    rows: list[GridRow]


def grid(runs: list[PastRun], nights: int) -> Grid:
    """The newest nights on which anything ran. `runs` are oldest first."""
    shown = sorted({night(run.created) for run in runs if run.created})[-nights:]
    rows = []
    for (workload, cluster), own in grouped(runs, lambda run: (run.workload, run.cluster)).items():
        by_night = grouped(own, lambda run: night(run.created))
        cells = {day: Cell(_lead(by_night[day]), by_night[day]) for day in shown if day in by_night}
        latest = _lead(by_night[night(own[-1].created)])
        rows.append(GridRow(workload, cluster, own, cells, latest))
    rows.sort(key=lambda row: (row.latest.scaled_down, row.cluster, row.workload))
    return Grid(shown, rows)


def _lead(runs: list[PastRun]) -> PastRun:
    """The worst of a night's scheduled runs, which no trial hides; or else its newest run."""
    kept = [run for run in runs if not run.set_aside] or runs
    scheduled = {run.verdict: run for run in kept if run.schedule and run.verdict in EXIT_CODES}
    return scheduled[overall(scheduled)] if scheduled else kept[-1]


def deserving_pages(grid: Grid, runs: list[PastRun], most: int) -> list[PastRun]:
    """Each workload's latest, then the cells' runs, then the rest, each newest first."""
    cells = (row.cells.get(day) for day in reversed(grid.nights) for row in grid.rows)
    ranked = chain((row.latest for row in grid.rows), (c.lead for c in cells if c), reversed(runs))
    return list({run.run: run for run in ranked}.values())[:most]

"""The static report: which pages it has, what each shows, and writing them."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate.core.durations import format_duration
from gate.core.enums import EXIT_CODES, overall
from gate.core.errors import GateError, InputError, input_error
from gate.core.plan import UNNAMED
from gate.core.records import BuildSummary, ComparedTest, Launch, Proof, Result
from gate.core.rundir import RunFolder
from gate.report import links
from gate.report.charts import MOST_RUNS, Axis, Chart, eras, launch_charts, value_axis
from gate.report.links import night
from gate.store.home import Home
from gate.store.imported import load_imported_runs
from gate.store.past_runs import PastRun, load_past_run
from gate.trends.alerts import group_by
from gate.trends.coverage import measure_coverage, row_groups
from gate.trends.history import History, load_history
from gate.verdict import metrics as wording
from gate.verdict.variants import RunState, load_run_state

# The most urgent first.
_CHANGES = ("newly_failing", "gone", "flaky", "already_failing", "fixed", "skipped", "passing")


@dataclass(frozen=True)
class Written:
    index: str
    pages: int
    warnings: list[str]


def write_run_report(home: Home, reference: str, out: Path) -> Written:
    """Write one run's page, which links to no other."""
    page = _find_page(home, reference)
    html = _templates(alone=True).get_template("run.html").render(page=page)
    return _write_pages(out, iter([(links.INDEX, html)]), [])


def write_report(home: Home, out: Path, nights: int = 30, most_pages: int = 200) -> Written:
    """Write the overview, the coverage, each workload's page and those of the newest runs."""
    history = load_history(home)
    return _write_pages(out, _render_pages(home, history, nights, most_pages), history.warnings)


def _render_pages(
    home: Home, history: History, nights: int, most: int
) -> Iterator[tuple[str, str]]:
    """Yield each page's file name and HTML."""
    overview = _grid(history.runs, nights)
    suites = measure_coverage(home, history.runs, (), history.warnings)
    templates = _templates(alone=False)
    files = {}
    for run in _runs_with_pages(overview, history.runs, most):
        files[run.run] = links.run_file(run.run)
        page = _run_page(run, home.folder(run.run))
        yield files[run.run], templates.get_template("run.html").render(page=page)
    shared = {"files": files, "history": history}
    alerts = group_by(history.alerts + history.past_alerts, lambda a: (a.workload, a.cluster))
    for row in overview.rows:
        key, shown = (row.workload, row.cluster), row.runs[-MOST_RUNS:]
        trends = eras(shown, alerts.get(key, []), files)
        html = templates.get_template("workload.html").render(
            shared, runs=shown, total=len(row.runs), last=row.latest, eras=trends
        )
        yield links.workload_file(*key), html
    yield links.COVERAGE, templates.get_template("coverage.html").render(shared, suites=suites)
    yield links.INDEX, templates.get_template("overview.html").render(shared, grid=overview)


def _find_page(home: Home, reference: str) -> RunPage:
    try:
        folder = home.find(reference)
    except InputError:
        for run in load_imported_runs(home, None, []):
            if run.run == reference:
                return _run_page(run, home.folder(run.run))
        raise
    if ended := load_past_run(folder):
        return _run_page(ended, folder)
    name = folder.path.name
    raise input_error("run", f"{name} has no verdict yet", f"`gate attach {name}` waits for it")


def _write_pages(out: Path, pages: Iterator[tuple[str, str]], warnings: list[str]) -> Written:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise input_error("option", f"--out {out} is not a folder", "name a folder") from error
    count = 0
    for name, html in pages:
        # A name from the command line can hold bytes that are no text.
        (out / name).write_text(html, encoding="utf-8", errors="replace")
        count += 1
    return Written(str(out.absolute() / links.INDEX), count, warnings)


def _templates(alone: bool) -> Environment:
    templates = Environment(
        loader=PackageLoader("gate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(
        alone=alone,
        written=time.time(),
        links=links,
        wording=wording,
        format_duration=format_duration,
        by_urgency=by_urgency,
        row_groups=row_groups,
        UNNAMED=UNNAMED,
    )
    return templates


# The overview's grid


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


def _grid(runs: list[PastRun], nights: int) -> Grid:
    """Lay out the workloads over the newest nights that have a run. `runs` are oldest first."""
    shown = sorted({night(run.created) for run in runs if run.created})[-nights:]
    rows = []
    for (workload, cluster), own in group_by(runs, lambda run: (run.workload, run.cluster)).items():
        by_night = group_by(own, lambda run: night(run.created))
        cells = {day: Cell(_lead(by_night[day]), by_night[day]) for day in shown if day in by_night}
        latest = _lead(by_night[night(own[-1].created)])
        rows.append(GridRow(workload, cluster, own, cells, latest))
    rows.sort(key=lambda row: (row.latest.scaled_down, row.cluster, row.workload))
    return Grid(shown, rows)


def _lead(runs: list[PastRun]) -> PastRun:
    """Return a night's worst scheduled run, which no trial hides, or else its newest run."""
    kept = [run for run in runs if not run.set_aside] or runs
    scheduled = {run.verdict: run for run in kept if run.schedule and run.verdict in EXIT_CODES}
    return scheduled[overall(scheduled)] if scheduled else kept[-1]


def _runs_with_pages(grid: Grid, runs: list[PastRun], most: int) -> list[PastRun]:
    """Choose each workload's latest run, then the cells' runs, then the rest, each newest first."""
    cells = (row.cells.get(day) for day in reversed(grid.nights) for row in grid.rows)
    ranked = chain((row.latest for row in grid.rows), (c.lead for c in cells if c), reversed(runs))
    return list({run.run: run for run in ranked}.values())[:most]


# A run's page


class Difference(NamedTuple):
    what: str
    baseline: str | None
    candidate: str | None


@dataclass(frozen=True)
class RunPage:
    result: Result
    remarks: list[str]  # what the reader must know about the record itself
    command: str | None = None
    state: RunState | None = None
    charts: dict[str, list[Chart]] = field(default_factory=dict)

    @property
    def launches(self) -> Sequence[Launch]:
        return self.state.launches if self.state else ()

    @property
    def differences(self) -> list[Difference]:
        old, new = self.result.baseline, self.result.candidate
        return [row for row in _differences(old, new) if any(row[1:])] if old and new else []

    @property
    def change_axis(self) -> Axis:
        """Return one scale for the intervals of all the variants."""
        variants = self.result.variants
        bounds = [b - 1 for v in variants for b in (v.ratio, *(v.interval or ())) if b is not None]
        tolerances = [sign * v.tolerance for v in variants if v.tolerance for sign in (-1, 1)]
        return value_axis([0, *bounds, *tolerances], "+.{}%")

    @property
    def proofs(self) -> dict[Proof, list[Launch]]:
        """Return each finding once, with the launches that gave it. Those that fail come first."""
        pairs = [(proof, launch) for launch in self.launches for proof in launch.proofs]
        pairs.sort(key=lambda pair: (pair[0].status == "proved", pair[0].name))
        alike = group_by(pairs, lambda pair: pair[0])
        return {proof: [launch for _, launch in own] for proof, own in alike.items()}


def by_urgency(tests: Sequence[ComparedTest]) -> list[ComparedTest]:
    return sorted(tests, key=lambda t: _CHANGES.index(t.change) if t.change in _CHANGES else 0)


def _differences(old: BuildSummary, new: BuildSummary) -> Iterator[Difference]:
    yield Difference("Build", old.label, new.label)
    yield Difference("Image", old.image, new.image)
    yield Difference("Digest", old.digest, new.digest)
    yield Difference("Library", old.library_version, new.library_version)
    yield Difference("Library SHA-256", old.library_sha256, new.library_sha256)
    for name in sorted({*old.env, *new.env}):
        values = (shlex.quote(side.env[name]) if name in side.env else None for side in (old, new))
        yield Difference(name, *values)


def _run_page(run: PastRun, folder: RunFolder) -> RunPage:
    """Gather what a run's page shows, with its launches where the folder has them."""
    remarks = [f"This run is set aside: {run.set_aside}"] if run.set_aside else []
    if run.imported:
        imported = "This run was imported. Its record has figures, but no launches and no proofs."
        return RunPage(run, [imported, *remarks])
    if folder.pruned_file.exists():
        remarks.append("Its logs were pruned. The figures and the step times were kept.")
    if not folder.plan_file.exists():
        return RunPage(
            run, remarks, shlex.join(["gate", "run", run.workload, "--cluster", run.cluster])
        )
    again = shlex.join(["gate", "run", "--from", run.run])
    try:
        state = load_run_state(folder)
    except (GateError, OSError) as error:
        return RunPage(run, [*remarks, f"Its launches cannot be shown: {error}"], again)
    return RunPage(run, remarks, again, state, launch_charts(state.plan, state.launches))

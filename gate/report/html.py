"""The static report: which pages it has, what each shows, and writing them."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate.core.durations import format_duration
from gate.core.enums import EXIT_CODES, overall
from gate.core.errors import InputError, input_error
from gate.core.naming import describe
from gate.core.plan import UNNAMED
from gate.core.rundir import RunFolder
from gate.core.team import share
from gate.core.text import printable_lines
from gate.report import links, time_spent, triage
from gate.report.charts import MOST_RUNS, change_axis, eras
from gate.report.links import night
from gate.report.ranking import tabulate_rankings
from gate.report.run_page import compare_builds, gather_run_page, group_proofs, sort_by_urgency
from gate.store.home import Home
from gate.store.imported import load_imported_runs
from gate.store.past_runs import PastRun, load_past_run
from gate.trends.alerts import group_by
from gate.trends.coverage import measure_coverage, row_groups
from gate.trends.history import History, load_history
from gate.verdict import metrics as wording


@dataclass(frozen=True)
class Written:
    index: str
    pages: int
    warnings: list[str]


def write_run_report(home: Home, reference: str, out: Path) -> Written:
    """Write one run's page, which links to no other."""
    page = gather_run_page(*_find_run(home, reference))
    html = _load_templates(alone=True).get_template("run.html").render(page)
    return _write_pages(out, [(links.INDEX, html)], [])


def write_report(home: Home, out: Path, nights: int = 30, most_pages: int = 200) -> Written:
    """Write the overview, the coverage, each workload's page and those of the newest runs."""
    history = load_history(home)
    return _write_pages(out, _render_pages(home, history, nights, most_pages), history.warnings)


def _render_pages(
    home: Home, history: History, nights: int, most: int
) -> Iterator[tuple[str, str]]:
    """Yield each page's file name and HTML."""
    shown_nights = sorted({night(run.created) for run in history.runs if run.created})[-nights:]
    rows = _grid_rows(history.runs, shown_nights)
    suites = measure_coverage(home, history.runs, (), history.warnings)
    templates = _load_templates(alone=False)
    files = {}
    for run in _runs_with_pages(rows, shown_nights, history.runs)[:most]:
        try:
            page = gather_run_page(run, home.folder(run.run))
            html = templates.get_template("run.html").render(page)
        except Exception as error:  # noqa: BLE001  # one run's odd records must not cost the rest
            history.warnings.append(f"{run.run} gets no page: {error!r}")
            continue
        files[run.run] = links.run_file(run.run)
        yield files[run.run], html
    shared = {"files": files, "history": history, "rows": rows, "nights": shown_nights}
    alerts = group_by(history.alerts + history.past_alerts, lambda a: (a.workload, a.cluster))
    for row in rows:
        key, shown = (row.workload, row.cluster), row.runs[-MOST_RUNS:]
        trends = eras(shown, alerts.get(key, []), files)
        html = templates.get_template("workload.html").render(
            shared, runs=shown, total=len(row.runs), last=row.latest, eras=trends
        )
        yield links.workload_file(*key), html
    yield links.COVERAGE, templates.get_template("coverage.html").render(shared, suites=suites)
    yield links.INDEX, templates.get_template("overview.html").render(shared)


def _find_run(home: Home, reference: str) -> tuple[PastRun, RunFolder]:
    try:
        folder = home.find(reference)
    except InputError:
        for run in load_imported_runs(home, None, []):
            if run.run == reference:
                return run, home.folder(run.run)
        raise
    if ended := load_past_run(folder):
        return ended, folder
    name = folder.path.name
    raise input_error("run", f"{name} has no verdict yet", f"`gate attach {name}` waits for it")


def _write_pages(out: Path, pages: Iterable[tuple[str, str]], warnings: list[str]) -> Written:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise input_error("option", f"--out {out} is not a folder", "name a folder") from error
    count = 0
    for name, html in pages:
        (out / name).write_text(printable_lines(html), encoding="utf-8")
        count += 1
    share(out)
    return Written(str(out.absolute() / links.INDEX), count, warnings)


def _load_templates(alone: bool) -> Environment:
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
        triage=triage,
        wording=wording,
        time_spent=time_spent,
        format_duration=format_duration,
        change_axis=change_axis,
        compare_builds=compare_builds,
        describe=describe,
        group_proofs=group_proofs,
        sort_by_urgency=sort_by_urgency,
        row_groups=row_groups,
        tabulate_rankings=tabulate_rankings,
        UNNAMED=UNNAMED,
    )
    return templates


# The overview's grid


@dataclass(frozen=True)
class GridRow:
    workload: str
    cluster: str
    runs: list[PastRun]
    by_night: dict[str, list[PastRun]]
    cells: dict[str, PastRun]  # by night, the run whose verdict is shown
    latest: PastRun


def _grid_rows(runs: list[PastRun], nights: list[str]) -> list[GridRow]:
    """Lay out each workload on each cluster over the nights. `runs` are oldest first."""
    rows = []
    for (workload, cluster), own in group_by(runs, lambda run: (run.workload, run.cluster)).items():
        by_night = group_by(own, lambda run: night(run.created))
        cells = {day: _lead(by_night[day]) for day in nights if day in by_night}
        newest = next((run for run in reversed(own) if run.counts), own[-1])
        latest = _lead(by_night[night(newest.created)])
        rows.append(GridRow(workload, cluster, own, by_night, cells, latest))
    return sorted(rows, key=lambda row: (row.latest.scaled_down, row.cluster, row.workload))


def _lead(runs: list[PastRun]) -> PastRun:
    """Return a night's worst scheduled run, or else its newest. A trial hides no other run."""
    kept = [run for run in runs if run.counts] or [run for run in runs if not run.set_aside] or runs
    scheduled = {run.verdict: run for run in kept if run.schedule and run.verdict in EXIT_CODES}
    return scheduled[overall(scheduled)] if scheduled else kept[-1]


def _runs_with_pages(rows: list[GridRow], nights: list[str], runs: list[PastRun]) -> list[PastRun]:
    """Rank each workload's latest run, then the cells' runs, then the rest, each newest first."""
    cells = (row.cells[day] for day in reversed(nights) for row in rows if day in row.cells)
    ranked = chain((row.latest for row in rows), cells, reversed(runs))
    return list({run.run: run for run in ranked}.values())

"""Which pages a report has, and writing them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate.judging import wording
from gate.model.durations import spoken
from gate.model.errors import GateError, InputError, refusal
from gate.model.plan import UNNAMED
from gate.records.history_runs import PastRun
from gate.records.home import Home
from gate.review.coverage import coverage
from gate.review.coverage_text import row_groups
from gate.review.history import History, load_history, load_runs
from gate.review.history_series import grouped
from gate.review.report import links
from gate.review.report.overview import deserving_pages, grid
from gate.review.report.run_page import RunPage, by_urgency, imported_page, recorded_page
from gate.review.report.trends import MOST_RUNS, eras


@dataclass(frozen=True)
class Written:
    index: str
    pages: int
    warnings: list[str]


def write_run_report(home: Home, reference: str, out: Path) -> Written:
    """One page, which links to no other."""
    page = _named_page(home, reference)
    html = _templates(alone=True).get_template("run.html").render(page=page)
    return _write(out, iter([(links.INDEX, html)]), [])


def write_report(home: Home, out: Path, nights: int = 30, most_pages: int = 200) -> Written:
    history = load_history(home)
    return _write(out, _pages(home, history, nights, most_pages), history.warnings)


def _pages(home: Home, history: History, nights: int, most: int) -> Iterator[tuple[str, str]]:
    overview = grid(history.runs, nights)
    suites = coverage(home, history.runs, (), history.warnings)
    templates = _templates(alone=False)
    files = {}
    for run in deserving_pages(overview, history.runs, most):
        if page := _page_of(home, run, history.warnings):
            files[run.run] = links.run_file(run.run)
            yield files[run.run], templates.get_template("run.html").render(page=page)
    shared = {"files": files, "history": history}
    alerts = grouped(history.alerts + history.past_alerts, lambda a: (a.workload, a.cluster))
    for row in overview.rows:
        key, shown = (row.workload, row.cluster), row.runs[-MOST_RUNS:]
        trends = eras(shown, alerts.get(key, []), files)
        html = templates.get_template("workload.html").render(
            shared, runs=shown, total=len(row.runs), last=row.latest, eras=trends
        )
        yield links.workload_file(*key), html
    yield links.COVERAGE, templates.get_template("coverage.html").render(shared, suites=suites)
    yield links.INDEX, templates.get_template("overview.html").render(shared, grid=overview)


def _page_of(home: Home, run: PastRun, warnings: list[str]) -> RunPage | None:
    if run.imported:
        return imported_page(run)
    folder = home.folder(run.run)
    try:
        result = folder.result()
    except GateError as error:
        warnings.append(f"{run.run} has no page: {error}")
        return None
    return recorded_page(folder, result) if result else None


def _named_page(home: Home, reference: str) -> RunPage:
    try:
        folder = home.find(reference)
    except InputError:
        for run in load_runs(home, None, None, []):
            if run.imported and run.run == reference:
                return imported_page(run)
        raise
    result = folder.result()
    if result is None:
        name = folder.path.name
        raise refusal("run", f"{name} has no verdict yet", f"`gate attach {name}` waits for it")
    return recorded_page(folder, result)


def _write(out: Path, pages: Iterator[tuple[str, str]], warnings: list[str]) -> Written:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise refusal("option", f"--out {out} is not a folder", "name a folder") from error
    count = 0
    for name, html in pages:
        # A name from the command line can hold bytes that are no text.
        (out / name).write_text(html, encoding="utf-8", errors="replace")
        count += 1
    return Written(str(out.absolute() / links.INDEX), count, warnings)


def _templates(alone: bool) -> Environment:
    templates = Environment(
        loader=PackageLoader("gate.review.report"),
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
        spoken=spoken,
        by_urgency=by_urgency,
        row_groups=row_groups,
        UNNAMED=UNNAMED,
    )
    return templates

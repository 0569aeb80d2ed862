"""The static report: which pages it has, what each shows, and writing them."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gate.config.site import Site
from gate.core.durations import format_duration
from gate.core.errors import InputError, input_error
from gate.core.naming import describe
from gate.core.plan import UNNAMED
from gate.core.rundir import RunFolder
from gate.core.team import share
from gate.core.text import printable_lines
from gate.report import links, time_spent, triage
from gate.report.charts import change_axis
from gate.report.overview import (
    Row,
    find_neighbours,
    lay_out_days,
    lay_out_rows,
    list_other_alerts,
    rank_runs,
)
from gate.report.ranking import tabulate_rankings
from gate.report.run_logs import LogCopier
from gate.report.run_page import gather_run_page
from gate.report.trend_charts import MOST_RUNS, eras
from gate.store.home import Home
from gate.store.imported import load_imported_runs
from gate.store.past_runs import PastRun, load_past_run
from gate.trends.alerts import group_by, iso_time
from gate.trends.coverage import measure_coverage, passing_title, row_groups
from gate.trends.events import Event, list_events
from gate.trends.history import History, Present, load_history, load_present
from gate.verdict import metrics as wording

_OVERVIEW_TITLE = "<title>Overview · gate</title>"


@dataclass(frozen=True)
class Written:
    index: str
    pages: int
    warnings: list[str]


def write_run_report(home: Home, reference: str, out: Path) -> Written:
    """Write one run's page: as index.html, or under its own name where that is an overview."""
    run, folder = _find_run(home, reference)
    present = load_present(home, run.workload, run.cluster)
    run = next((known for known in present.runs if known.run == run.run), run)
    name = links.run_file(run.run) if _has_overview(out) else links.INDEX
    is_linked = (
        name != links.INDEX and (out / links.workload_file(run.workload, run.cluster)).exists()
    )
    names = {each.run: links.run_file(each.run) for each in present.runs if is_linked}
    files = {each: file for each, file in names.items() if (out / file).exists()}
    _make_folder(out)
    pages = _RunPages(present, list_events(present), files, out, alone=not is_linked)
    return _write_pages(out, [(name, pages.render(run, folder))], name, [])


def _has_overview(out: Path) -> bool:
    with suppress(OSError):
        return _OVERVIEW_TITLE.encode() in (out / links.INDEX).read_bytes()
    return False


def write_report(
    home: Home, out: Path, nights: int = 30, most_pages: int = 200, site: Site | None = None
) -> Written:
    """Write the overview, the coverage, each workload's page and those of the runs that matter."""
    history = load_history(home, site=site, days=nights)
    _make_folder(out)
    pages = _render_pages(home, history, out, nights, most_pages)
    return _write_pages(out, pages, links.INDEX, history.warnings)


def _render_pages(
    home: Home, history: History, out: Path, nights: int, most: int
) -> Iterator[tuple[str, str]]:
    """Yield each page's file name and HTML."""
    calendar, rows = lay_out_days(history, nights), lay_out_rows(history)
    events, suites = list_events(history), measure_coverage(home, history, ())
    chosen = rank_runs(history, rows, events, calendar.days)[:most]
    files = {run.run: links.run_file(run.run) for run in chosen}
    pages = _RunPages(history, events, files, out, alone=False)
    yield from pages.render_all(home, chosen, history.warnings)
    templates, shared = pages.templates, {"files": files, "history": history}
    for (workload, cluster), own in group_by(rows, lambda row: row.track[:2]).items():
        page = _gather_workload_page(history, own, events, files)
        html = templates.get_template("workload.html").render(shared | page)
        yield links.workload_file(workload, cluster), html
    yield links.COVERAGE, templates.get_template("coverage.html").render(shared, suites=suites)
    overview = templates.get_template("overview.html").render(
        shared,
        rows=rows,
        calendar=calendar,
        other_alerts=list_other_alerts(history.states, events),
        past=[
            event
            for event in events
            if event.ended and links.night(event.ended) >= calendar.days[0]
        ],
    )
    yield links.INDEX, overview


def _gather_workload_page(
    history: History, rows: list[Row], events: list[Event], files: dict[str, str]
) -> dict[str, object]:
    place = workload, cluster = rows[0].track[:2]
    runs = sorted((run for row in rows for run in row.runs), key=lambda run: run.created)
    states = [row.state for row in rows if row.state]
    leads = [state.deciding for state in states if state.deciding and not state.retired]
    alerts = [a for a in history.alerts + history.past_alerts if (a.workload, a.cluster) == place]
    own = [event for event in events if event.track[:2] == place]
    # A scale that is added beside another replaces nothing: the earlier series goes on.
    last_seen = {run.fingerprint: iso_time(run.created) for run in runs if run.counts}
    changes = [
        change
        for change in history.fingerprint_changes
        if (change.workload, change.cluster) == place
        and last_seen.get(change.before, "") <= change.since
    ]
    return {
        "changes": changes,
        "workload": workload,
        "cluster": cluster,
        "states": states,
        "other_alerts": list_other_alerts(states, own),
        "past": [event for event in own if event.ended],
        "eras": eras(runs, alerts, files, leads),
        "runs": runs[-MOST_RUNS:],
        "total": len(runs),
    }


class _RunPages:
    """Renders runs' pages, each linked to its neighbours and its alerts."""

    def __init__(
        self, present: Present, events: list[Event], files: dict[str, str], out: Path, alone: bool
    ) -> None:
        self.templates = _load_templates(alone)
        self._neighbours = dict(find_neighbours(present.states))
        self._events, self._files, self._alone = events, files, alone
        self._copier = LogCopier(out)

    def render(self, run: PastRun, folder: RunFolder) -> str:
        previous, following = (
            (each, self._files.get(each.run)) if each else None
            for each in self._neighbours.get(run.run, (None, None))
        )
        page = links.workload_file(run.workload, run.cluster)
        own_alerts = [
            (event.summary, None if self._alone else f"{page}#{'past' if event.ended else 'now'}")
            for event in self._events
            if run.run in event.runs
        ]
        return self.templates.get_template("run.html").render(
            gather_run_page(run, folder, self._copier),
            previous=previous,
            following=following,
            own_alerts=own_alerts,
        )

    def render_all(
        self, home: Home, runs: list[PastRun], warnings: list[str]
    ) -> Iterator[tuple[str, str]]:
        """Yield each run's file and HTML. A run that fails is taken out of the files."""
        queue = deque(runs)
        while queue:
            run = queue.popleft()
            if run.run not in self._files:
                continue
            try:
                html = self.render(run, home.folder(run.run))
            except Exception as error:  # noqa: BLE001  # one run's odd records must not cost the rest
                warnings.append(f"{run.run} gets no page: {error!r}")
                del self._files[run.run]
                queue.extend(filter(None, self._neighbours.get(run.run, ())))  # they may link to it
            else:
                yield self._files[run.run], html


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


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise input_error("option", f"--out {out} is not a folder", "name a folder") from error


def _write_pages(
    out: Path, pages: Iterable[tuple[str, str]], first: str, warnings: list[str]
) -> Written:
    names = set()
    for name, html in pages:
        (out / name).write_text(printable_lines(html), encoding="utf-8")
        names.add(name)
    share(out)
    return Written(str(out.absolute() / first), len(names), warnings)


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
        describe=describe,
        row_groups=row_groups,
        passing_title=passing_title,
        tabulate_rankings=tabulate_rankings,
        UNNAMED=UNNAMED,
    )
    return templates

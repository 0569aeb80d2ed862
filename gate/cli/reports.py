"""`gate report` and `gate coverage`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ConfigOption, JsonOption, site_of
from gate.cli.output import print_json, print_table, print_warnings
from gate.model.errors import refusal

if TYPE_CHECKING:
    from gate.config.site import Site
    from gate.records.history_runs import PastRun
    from gate.review.coverage import SuiteCoverage

commands = Typer()


class Form(StrEnum):
    table = "table"
    markdown = "markdown"
    json = "json"


@commands.command()
def report(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="Only this run's page; it may be `last`.")
    ] = None,
    out: Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")] = Path(
        "gate-report"
    ),
    nights: Annotated[
        int, Option("--nights", metavar="N", min=1, help="How many nights the grid shows.")
    ] = 30,
    pages: Annotated[
        int, Option("--pages", metavar="N", min=0, help="How many runs get a page.")
    ] = 200,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write static pages that open from a file, with no network."""
    from gate.records.home import gate_home
    from gate.review.report.writing import write_report, write_run_report

    home, out = gate_home(), out.expanduser()
    written = write_run_report(home, run, out) if run else write_report(home, out, nights, pages)
    print_warnings(written.warnings)
    print_json(written) if as_json else print(written.index)


@commands.command()
def coverage(
    clusters: Annotated[
        list[str] | None, Option("--cluster", metavar="NAME", help="Only this one; repeatable.")
    ] = None,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="Only suites with it; repeatable.")
    ] = None,
    as_json: JsonOption = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    form: Annotated[Form | None, Option("--format", help="The same choice by name.")] = None,
    config: ConfigOption = None,
) -> None:
    """Show which tests of each suite pass on each cluster."""
    from gate.records.home import gate_home
    from gate.review.coverage import coverage as covered
    from gate.review.history import load_runs
    from gate.review.history_lookup import check_cluster

    forms = {form, Form.json if as_json else None, Form.markdown if as_markdown else None} - {None}
    if len(forms) > 1:
        raise refusal("option", "more than one format is asked for", "choose one")
    home, site = gate_home(), site_of(config)
    warnings: list[str] = []
    runs = load_runs(home, None, None, warnings)
    for name in clusters or ():
        check_cluster(site, name, {run.cluster for run in runs})
    suites = covered(home, _tagged(runs, site, tags) if tags else runs, clusters or [], warnings)
    shown = {tally.cluster for suite in suites for tally in suite.clusters}
    warnings += [f"no suite has results on {name}" for name in clusters or [] if name not in shown]
    print_warnings(warnings)
    if Form.json in forms:
        print_json({"suites": suites})
    else:
        _print_coverage(suites, Form.markdown in forms)


def _tagged(runs: list[PastRun], site: Site, tags: list[str]) -> list[PastRun]:
    from gate.config.listing import list_entries

    names = {entry.name for entry in list_entries(site.root, tags)[0]}
    if not names:
        cause = f"no workload has the tag {' or '.join(tags)}"
        raise refusal("tag", cause, "`gate list` shows the tags")
    return [run for run in runs if run.workload in names]


def _print_coverage(suites: list[SuiteCoverage], as_markdown: bool) -> None:
    from gate.review.coverage_text import markdown, tables

    if not suites:
        print("No suite has results yet. Try `gate run torch-distributed-tests --cluster local`.")
    elif as_markdown:
        print(markdown(suites))
    else:
        for at, table in enumerate(table for suite in suites for table in tables(suite)):
            print(f"\n{table.title}" if at else table.title)
            print_table(table.headings, table.rows)

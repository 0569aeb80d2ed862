"""Commands on past runs: history, import, report and coverage.

`report` imports Jinja or the digest itself, so that `history` starts quickly.
"""

import gc
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from gate.cli.history_tables import print_history
from gate.cli.options import ClusterOption, ConfigOption, JsonOption, load_site_option
from gate.cli.output import print_findings, print_json, print_table, print_warnings
from gate.cli.streams import verbatim
from gate.config.site import Site
from gate.config.workload import list_entries
from gate.core.errors import InputError, input_error
from gate.core.team import share
from gate.store.home import Home, gate_home, mark_set_aside
from gate.store.imported import find_marks_folder
from gate.trends.coverage import markdown, measure_coverage, tables
from gate.trends.export import history_json, write_csv
from gate.trends.history import (
    History,
    check_cluster,
    load_history,
    load_present,
    load_runs,
    resolve_workload,
)
from gate.trends.importer import Choices, Imported, import_files
from gate.trends.rows import parse_time
from gate.verdict.metrics import plural

commands = Typer()

_Format = Literal["table", "markdown", "json"]


@commands.command()
def history(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[WORKLOAD] [FILE.csv]", help="By default every workload."),
    ] = None,
    cluster: ClusterOption = None,
    last: Annotated[int, Option(metavar="N", min=1, help="How many runs the table lists.")] = 20,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, or write it to FILE.csv.")] = False,
    aside: Annotated[
        str | None,
        Option("--set-aside", metavar="RUN", help="Keep this run out of alerts and noise."),
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why it is set aside.")] = None,
    restore: Annotated[str | None, Option(metavar="RUN", help="Take --set-aside back.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each workload's state, runs, alerts and scaling."""
    if (None not in (aside, restore)) or (reason is not None and aside is None):
        raise input_error("option", "--reason goes with --set-aside, and --restore with neither")
    if aside is not None or restore is not None:
        _set_aside(aside or restore or "", None if aside is None else reason or "", as_json)
        return
    # Typer has no option whose value may be left out, so `--csv FILE` arrives as an argument.
    names = list(words or ())
    file = _pop_csv_file(names) if as_csv else None
    if len(names) > 1:
        raise input_error("option", f"name one workload, not {' and '.join(names)}")
    if as_csv and as_json and not file:
        raise input_error("option", "--csv and --json would both print", "write --csv FILE.csv")
    found = _find_history(names[0] if names else None, cluster, config)
    if as_csv:
        _export_csv(found, file)
    if as_json:
        print(history_json(found), file=verbatim(sys.stdout))
    elif not as_csv:
        print_history(found, last)


def _pop_csv_file(words: list[str]) -> str | None:
    """Remove and return the word that names the CSV file: the first *.csv, or else the second."""
    for place, word in enumerate(words):
        if word.lower().endswith(".csv"):
            return words.pop(place)
    return words.pop(1) if len(words) > 1 else None


def _find_history(workload: str | None, cluster: str | None, config: Path | None) -> History:
    """Load the history. If it is empty, resolve or correct the names."""
    gc.disable()  # it would walk the growing history again and again, and find nothing
    home, site = gate_home(), _load_site_if_valid(config)
    found = load_history(home, workload, cluster, site)
    if not found.runs and (workload or cluster):
        names = site or load_site_option(config, valid=False)
        workload = workload and resolve_workload(names, home, workload)
        found = load_history(home, workload, cluster, site)
        if cluster and not found.runs:
            check_cluster(names, cluster, {run.cluster for run in load_runs(home, None, None, [])})
    print_warnings(found.warnings)
    return found


def _load_site_if_valid(config: Path | None) -> Site | None:
    """Load the site, or warn: a mistake in gate.yaml must not hide how the workloads stand."""
    try:
        return load_site_option(config)
    except InputError as error:
        why = error.findings[0].cause
        print_warnings([f"gate.yaml is not used, so it is not known when runs were due: {why}"])
        return None


def _set_aside(reference: str, reason: str | None, as_json: bool) -> None:
    """Set a run aside, or restore it if `reason` is None."""
    if reason is not None and not reason.strip():
        raise input_error("option", "setting a run aside needs a reason", 'add --reason "..."')
    folder = find_marks_folder(gate_home(), reference)
    mark_set_aside(folder, reason and reason.strip())
    run = folder.path.name
    if as_json:
        print_json({"run": run, "set_aside": reason})
    else:
        print(f"{run} is set aside." if reason else f"{run} counts again.")


def _export_csv(found: History, file: str | None) -> None:
    if file is None or file == "-":
        write_csv(found.runs, verbatim(sys.stdout))
        return
    with Path(file).open("w", encoding="utf-8", newline="") as stream:
        write_csv(found.runs, stream)
    share(Path(file).absolute())
    print(f"Wrote {plural(len(found.runs), 'run')} to {file}.", file=sys.stderr)


@commands.command("import")
def import_(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help="madengine_results.jsonl, perf.csv or perf_entry_super.json."
        ),
    ],
    workload: Annotated[
        str | None, Option(metavar="NAME", help="The workload to file the results under.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="NAME", help="Where the runs were made.")] = None,
    date: Annotated[
        str | None, Option(metavar="ISO", help="The date of undated rows. By default the file's.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Add madengine's results to the history."""
    home = gate_home()
    try:
        created = parse_time(date.strip()) if date else None
    except ValueError as error:
        raise input_error("option", f"--date: {error}") from error
    if workload and (workload.endswith((".yaml", ".yml")) or "/" in workload):
        workload = resolve_workload(load_site_option(config, valid=False), home, workload)
    outcomes = import_files(home, files, Choices(workload, cluster, created))
    for outcome in outcomes:
        print_findings(outcome.findings)
    if as_json:
        print_json(outcomes)
    else:
        print(*map(_describe_import, outcomes), sep="\n")


def _describe_import(outcome: Imported) -> str:
    rest = f"already there: {outcome.known}; lines left out: {len(outcome.findings)}"
    if not outcome.added:
        return f"{outcome.file}: nothing new ({rest})."
    what = f"{', '.join(outcome.workloads)} on {', '.join(outcome.clusters)}"
    added = f"{plural(outcome.runs, 'run')} of {what}"
    counts = f"measurements: {outcome.added}; {rest}"
    return f"{outcome.file}: added {added} ({counts}).\n  Kept in {outcome.stored}"


@commands.command()
def report(
    context: Context,
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="Only this run's page; it may be `last`.")
    ] = None,
    out: Annotated[
        Path,
        Option(metavar="DIR", readable=False, help="The folder to write, or the digest's file."),
    ] = Path("gate-report"),
    nights: Annotated[int, Option(metavar="N", min=1, help="How many days the grid shows.")] = 30,
    pages: Annotated[int, Option(metavar="N", min=0, help="How many runs get a page.")] = 200,
    digest: Annotated[
        bool, Option("--digest", help="Print the last week as one page of Markdown instead.")
    ] = False,
    days: Annotated[
        int, Option(metavar="N", min=1, max=3660, help="How many days the digest covers.")
    ] = 7,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write static pages that need no network, or a week's digest."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    given = {name for name, source in sources.items() if source and source.name != "DEFAULT"}
    if digest and given & {"run", "nights", "pages"}:
        cause = "a digest takes no RUN, --nights or --pages"
        raise input_error("option", cause, "choose its period with --days N")
    if "days" in given and not digest:
        raise input_error("option", "--days goes with --digest", "the pages take --nights N")
    home, out = gate_home(), out.expanduser()
    if digest:
        _write_digest(home, config, days, out if "out" in given else None, as_json)
        return
    from gate.report.html import write_report, write_run_report

    if run:
        written = write_run_report(home, run, out)
    else:
        written = write_report(home, out, nights, pages, _load_site_if_valid(config))
    print_warnings(written.warnings)
    if as_json:
        print_json(written)
    else:
        print(written.index)


def _write_digest(
    home: Home, config: Path | None, days: int, out: Path | None, as_json: bool
) -> None:
    """Print the digest, or write it to a file: to digest.md, where `out` is a folder."""
    from gate.report.digest import make_digest
    from gate.report.digest_page import digest_markdown

    site = _load_site_if_valid(config) or load_site_option(config, valid=False)
    digest = make_digest(site, home, days, time.time())
    print_warnings(digest.warnings)
    if out:
        file = out / "digest.md" if out.is_dir() else out
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(digest_markdown(digest), encoding="utf-8")
        except OSError as error:
            raise input_error("option", f"--out {out} cannot be written: {error}") from error
        share(file.absolute())
        print(f"Wrote the digest to {file}.", file=sys.stderr)
    if as_json:
        print_json(digest)
    elif not out:
        print(digest_markdown(digest), end="")


@commands.command()
def coverage(
    clusters: Annotated[
        list[str] | None, Option("--cluster", metavar="NAME", help="Only this cluster; repeatable.")
    ] = None,
    tags: Annotated[
        list[str] | None,
        Option("--tag", metavar="TAG", help="Only suites with this tag; repeatable."),
    ] = None,
    passing: Annotated[bool, Option("--passing", help="List the passing tests too.")] = False,
    as_json: JsonOption = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    form: Annotated[_Format | None, Option("--format", help="The output's format.")] = None,
    config: ConfigOption = None,
) -> None:
    """Show which tests of each suite pass on each cluster."""
    forms = {form, "json" if as_json else None, "markdown" if as_markdown else None} - {None}
    if len(forms) > 1:
        raise input_error("option", "more than one format is asked for", "choose one")
    home, site = gate_home(), load_site_option(config)
    present = load_present(home, site=site)
    warnings = present.warnings
    for name in clusters or ():
        check_cluster(site, name, {run.cluster for run in present.runs})
    if tags:
        tagged = {entry.name for entry in list_entries(site.root, tags)[0]}
        if not tagged:
            cause = f"no workload has the tag {' or '.join(tags)}"
            raise input_error("tag", cause, "`gate list` shows the tags")
        present = replace(present, states=[s for s in present.states if s.track.workload in tagged])
    suites = measure_coverage(home, present, clusters or [])
    shown = {tally.cluster for suite in suites for tally in suite.clusters}
    warnings += [f"no suite has results on {name}" for name in clusters or [] if name not in shown]
    print_warnings(warnings)
    if "json" in forms:
        print_json({"suites": suites})
    elif not suites:
        print("No suite has results yet. Try `gate run torch-distributed-tests --cluster local`.")
    elif "markdown" in forms:
        print(markdown(suites, passing))
    else:
        for at, table in enumerate(table for suite in suites for table in tables(suite, passing)):
            print(f"\n{table.title}" if at else table.title)
            print_table(table.headings, table.rows)

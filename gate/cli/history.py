"""Commands on past runs: history, import, report and coverage.

`report` imports Jinja itself, so that `history` starts quickly.
"""

import gc
import sys
from pathlib import Path
from typing import Annotated, Literal

from rich.text import Text
from typer import Argument, Option, Typer

from gate.cli.options import ClusterOption, ConfigOption, JsonOption, load_site_option
from gate.cli.output import print_findings, print_json, print_table, print_warnings, verdict_text
from gate.cli.streams import verbatim
from gate.config.workload import list_entries
from gate.core.errors import input_error
from gate.core.naming import describe_build
from gate.core.records import VariantResult
from gate.store.home import gate_home, mark_set_aside
from gate.store.imported import find_marks_folder
from gate.store.past_runs import PastRun
from gate.trends.coverage import markdown, measure_coverage, tables
from gate.trends.export import history_json, write_csv
from gate.trends.history import History, check_cluster, load_history, load_runs, resolve_workload
from gate.trends.importer import Choices, Imported, import_files
from gate.trends.rows import parse_time
from gate.verdict.metrics import Detail, plural, shown_figures

commands = Typer()

_Format = Literal["table", "markdown", "json"]
_VARIANTS_SHOWN = 3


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
    """Show past runs, lasting shifts and drift, and slow nodes."""
    if (aside and restore) or (reason is not None and not aside):
        raise input_error("option", "--reason goes with --set-aside, and --restore with neither")
    if aside or restore:
        _set_aside(aside or restore or "", (reason or "") if aside else None, as_json)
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
        _print_history(found, last)


def _pop_csv_file(words: list[str]) -> str | None:
    """Remove and return the word that names the CSV file: the first *.csv, or else the second."""
    for place, word in enumerate(words):
        if word.lower().endswith(".csv"):
            return words.pop(place)
    return words.pop(1) if len(words) > 1 else None


def _find_history(workload: str | None, cluster: str | None, config: Path | None) -> History:
    """Load the history. Only if it is empty, read gate.yaml to resolve or correct the names."""
    gc.disable()  # it would walk the growing history again and again, and find nothing
    home = gate_home()
    found = load_history(home, workload, cluster)
    if not found.runs and (workload or cluster):
        site = load_site_option(config, valid=False)
        found = load_history(home, workload and resolve_workload(site, home, workload), cluster)
        if cluster and not found.runs:
            check_cluster(site, cluster, {run.cluster for run in load_runs(home, None, None, [])})
    print_warnings(found.warnings)
    return found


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
    print(f"Wrote {plural(len(found.runs), 'run')} to {file}.", file=sys.stderr)


def _print_history(found: History, most: int) -> None:
    if not found.runs:
        print("There are no such runs yet.")
        return
    headings = ("run", "cluster", "verdict", "against the baseline", "candidate", "")
    print_table(headings, map(_run_row, found.runs[-most:]))
    if len(found.runs) > most:
        print(f"These are the newest {most} of {len(found.runs)} runs; --last shows more.")
    sections = {
        "Fingerprints": [change.summary for change in found.fingerprint_changes[-most:]],
        "Alerts that have ended": [alert.summary for alert in found.past_alerts[-most:]],
        "Alerts": [f"{alert.kind}: {alert.summary}" for alert in found.alerts] or ["None."],
        "Slow nodes": [node.summary for node in found.slow_nodes],
    }
    for heading, lines in sections.items():
        if lines:
            print(f"\n{heading}", *lines, sep="\n  ")


def _run_row(run: PastRun) -> tuple[str | Text, ...]:
    shown = [_variant_cell(variant) for variant in run.variants]
    if len(shown) > _VARIANTS_SHOWN:
        worst_first = sorted(run.variants, key=lambda variant: variant.ratio or float("inf"))
        shown = [*map(_variant_cell, worst_first[:_VARIANTS_SHOWN]), "..."]
    figures = ", ".join(filter(None, shown))
    marks = (
        run.schedule,
        run.cause.kind if run.cause else None,
        "bisect" if run.bisection else None,
        "scaled down" if run.scaled_down else None,
        f"set aside: {run.set_aside}" if run.set_aside else None,
    )
    label = describe_build(run.candidate) if run.candidate else ""
    notes = "; ".join(filter(None, marks))
    return run.run, run.cluster, verdict_text(run.verdict), figures, label, notes


def _variant_cell(variant: VariantResult) -> str:
    """Give the candidate's figures, with the change in place of its speed where there is one."""
    figures = shown_figures(variant.candidate, Detail.LINE)
    parts = [str(each) for each in figures if not (variant.ratio and each.metric.speed_rank)]
    if variant.ratio:
        parts.insert(0, f"{variant.ratio - 1:+.1%}")
    return f"{variant.name} {' / '.join(parts)}" if parts else ""


@commands.command("import")
def import_(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help="madengine_results.jsonl, perf.csv or perf_entry_super.json."
        ),
    ],
    workload: Annotated[
        str | None, Option(metavar="NAME", help="Instead of the file's name for it.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="NAME", help="Where the runs were made.")] = None,
    date: Annotated[
        str | None, Option(metavar="ISO", help="Of rows with no time; by default the file's.")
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
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="Only this run's page; it may be `last`.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")] = Path("gate-report"),
    nights: Annotated[int, Option(metavar="N", min=1, help="How many nights the grid shows.")] = 30,
    pages: Annotated[int, Option(metavar="N", min=0, help="How many runs get a page.")] = 200,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write static pages that open from a file, with no network."""
    from gate.report.html import write_report, write_run_report

    home, out = gate_home(), out.expanduser()
    written = write_run_report(home, run, out) if run else write_report(home, out, nights, pages)
    print_warnings(written.warnings)
    if as_json:
        print_json(written)
    else:
        print(written.index)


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
    form: Annotated[_Format | None, Option("--format", help="The same choice by name.")] = None,
    config: ConfigOption = None,
) -> None:
    """Show which tests of each suite pass on each cluster."""
    forms = {form, "json" if as_json else None, "markdown" if as_markdown else None} - {None}
    if len(forms) > 1:
        raise input_error("option", "more than one format is asked for", "choose one")
    home, site = gate_home(), load_site_option(config)
    warnings: list[str] = []
    runs = load_runs(home, None, None, warnings)
    for name in clusters or ():
        check_cluster(site, name, {run.cluster for run in runs})
    if tags:
        tagged = {entry.name for entry in list_entries(site.root, tags)[0]}
        if not tagged:
            cause = f"no workload has the tag {' or '.join(tags)}"
            raise input_error("tag", cause, "`gate list` shows the tags")
        runs = [run for run in runs if run.workload in tagged]
    suites = measure_coverage(home, runs, clusters or [], warnings)
    shown = {tally.cluster for suite in suites for tally in suite.clusters}
    warnings += [f"no suite has results on {name}" for name in clusters or [] if name not in shown]
    print_warnings(warnings)
    if "json" in forms:
        print_json({"suites": suites})
    elif not suites:
        print("No suite has results yet. Try `gate run torch-distributed-tests --cluster local`.")
    elif "markdown" in forms:
        print(markdown(suites))
    else:
        for at, table in enumerate(table for suite in suites for table in tables(suite)):
            print(f"\n{table.title}" if at else table.title)
            print_table(table.headings, table.rows)

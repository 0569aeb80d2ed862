"""`gate history` and `gate import`."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ClusterOption, ConfigOption, JsonOption, site_of
from gate.cli.output import print_findings, print_json, print_table, print_warnings, verdict_text
from gate.model.errors import refusal
from gate.model.storage import FORMAT

if TYPE_CHECKING:
    from rich.text import Text

    from gate.records.history_runs import PastRun, PastVariant
    from gate.review.history import History
    from gate.review.importing.files import Imported

commands = Typer()

_VARIANTS_SHOWN = 3


@commands.command()
def history(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[WORKLOAD] [FILE.csv]", help="By default every workload."),
    ] = None,
    cluster: ClusterOption = None,
    most: Annotated[
        int, Option("--last", metavar="N", min=1, help="How many runs the table lists.")
    ] = 20,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, or write it to FILE.csv.")] = False,
    aside: Annotated[
        str | None,
        Option("--set-aside", metavar="RUN", help="Keep this run out of alerts and noise."),
    ] = None,
    reason: Annotated[
        str | None, Option("--reason", metavar="TEXT", help="Why it is set aside.")
    ] = None,
    restore: Annotated[
        str | None, Option("--restore", metavar="RUN", help="Take --set-aside back.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show past runs, lasting steps and drift, and slow nodes."""
    if (aside and restore) or (reason is not None and not aside):
        raise refusal("option", "--reason goes with --set-aside, and --restore with neither")
    if aside or restore:
        _set_aside(aside or restore or "", (reason or "") if aside else None, as_json)
        return
    # Typer has no option whose value may be left out, so `--csv FILE` arrives as an argument.
    names = list(words or ())
    file = names.pop(_csv_place(names)) if as_csv and _csv_place(names) >= 0 else None
    if len(names) > 1:
        raise refusal("option", f"name one workload, not {' and '.join(names)}")
    if as_csv and as_json and not file:
        raise refusal("option", "--csv and --json would both print", "write --csv FILE.csv")
    found = _loaded(names[0] if names else None, cluster, config)
    if as_csv:
        _export(found, file)
    if as_json:
        # Indenting would take most of the time.
        print(json.dumps({"format": FORMAT, **vars(found)}, default=vars, check_circular=False))
    elif not as_csv:
        _print_history(found, most)


def _csv_place(words: list[str]) -> int:
    named = (place for place, word in enumerate(words) if word.lower().endswith(".csv"))
    return next(named, 1 if len(words) > 1 else -1)


def _loaded(workload: str | None, cluster: str | None, config: Path | None) -> History:
    import gc

    from gate.records.home import gate_home
    from gate.review.history import load_history, load_runs

    gc.disable()  # it would walk the growing history again and again, and find nothing
    home = gate_home()
    found = load_history(home, workload, cluster)
    if not found.runs and (workload or cluster):
        from gate.review.history_lookup import check_cluster, workload_name

        site = site_of(config, sound=False)
        found = load_history(home, workload and workload_name(site, home, workload), cluster)
        if cluster and not found.runs:
            check_cluster(site, cluster, {run.cluster for run in load_runs(home, None, None, [])})
    print_warnings(found.warnings)
    return found


def _set_aside(reference: str, reason: str | None, as_json: bool) -> None:
    from gate.records.home import gate_home
    from gate.review.history_lookup import set_aside

    run = set_aside(gate_home(), reference, reason)
    if as_json:
        print_json({"run": run, "set_aside": reason})
    else:
        print(f"{run} is set aside." if reason else f"{run} counts again.")


def _export(found: History, file: str | None) -> None:
    from gate.judging.wording import plural
    from gate.review.history_table import write_csv

    if file in (None, "-"):
        write_csv(found.runs, sys.stdout)
        return
    with Path(str(file)).open("w", encoding="utf-8", newline="") as stream:
        write_csv(found.runs, stream)
    print(f"Wrote {plural(len(found.runs), 'run')} to {file}.", file=sys.stderr)


def _print_history(found: History, most: int) -> None:
    if not found.runs:
        print("There are no such runs yet.")
        return
    headings = ("run", "cluster", "verdict", "against the baseline", "candidate", "")
    print_table(headings, map(_row, found.runs[-most:]))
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


def _row(run: PastRun) -> tuple[str | Text, ...]:
    worst_first = sorted(run.variants, key=lambda variant: variant.ratio or float("inf"))
    many = len(run.variants) > _VARIANTS_SHOWN
    shown = map(_figure, worst_first[:_VARIANTS_SHOWN] if many else run.variants)
    figures = ", ".join(filter(None, (*shown, "..." * many)))
    marks = (
        run.schedule,
        run.cause,
        "bisect" * run.bisect,
        "scaled down" * run.scaled_down,
        run.set_aside and f"set aside: {run.set_aside}",
    )
    label = run.candidate.label if run.candidate else ""
    notes = "; ".join(filter(None, marks))
    return run.run, run.cluster, verdict_text(run.verdict), figures, label, notes


def _figure(variant: PastVariant) -> str:
    if variant.ratio:
        return f"{variant.name} {variant.ratio - 1:+.1%}"
    own = variant.candidate
    if own.tokens_per_s_per_gpu:
        return f"{variant.name} {own.tokens_per_s_per_gpu:g} tok/s/GPU"
    return f"{variant.name} {own.value:g} {own.unit or ''}".rstrip() if own.value else ""


@commands.command("import")
def import_(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help="madengine_results.jsonl, perf.csv or perf_entry_super.json."
        ),
    ],
    workload: Annotated[
        str | None, Option("--workload", metavar="NAME", help="Instead of the file's name for it.")
    ] = None,
    cluster: Annotated[
        str | None, Option("--cluster", metavar="NAME", help="Where the runs were made.")
    ] = None,
    date: Annotated[
        str | None,
        Option("--date", metavar="ISO", help="Of rows with no time; by default the file's."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Add madengine's results to the history."""
    from gate.records.home import gate_home
    from gate.review.history_lookup import workload_name
    from gate.review.importing.cells import seconds_of
    from gate.review.importing.files import Choices, import_files

    home = gate_home()
    try:
        created = seconds_of(date.strip()) if date else None
    except ValueError as error:
        raise refusal("option", f"--date: {error}") from error
    if workload and (workload.endswith((".yaml", ".yml")) or "/" in workload):
        workload = workload_name(site_of(config, sound=False), home, workload)
    outcomes = import_files(home, files, Choices(workload, cluster, created))
    for outcome in outcomes:
        print_findings(outcome.findings)
    if as_json:
        print_json(outcomes)
    else:
        print(*map(_told, outcomes), sep="\n")


def _told(outcome: Imported) -> str:
    from gate.judging.wording import plural

    rest = f"already there: {outcome.known}; lines left out: {len(outcome.findings)}"
    if not outcome.added:
        return f"{outcome.file}: nothing new ({rest})."
    what = f"{', '.join(outcome.workloads)} on {', '.join(outcome.clusters)}"
    added = f"{plural(outcome.runs, 'run')} of {what}"
    counts = f"measurements: {outcome.added}; {rest}"
    return f"{outcome.file}: added {added} ({counts}).\n  Kept in {outcome.stored}"

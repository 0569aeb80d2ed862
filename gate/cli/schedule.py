"""`gate schedule`: nightly and weekly runs."""

from __future__ import annotations

import sys
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from gate.cli.display import exit_for, live_display, print_result, print_verdict
from gate.cli.options import (
    CandidateOption,
    ClusterOption,
    ConfigOption,
    JsonOption,
    JunitOption,
    NoNotifyOption,
    ReportOnlyOption,
    SummaryOption,
    load_site_option,
    send_notifications,
    shared,
)
from gate.cli.output import print_json, print_table, print_warnings, verdict_text
from gate.cli.reporting import ReportingCommand
from gate.core.errors import InputError
from gate.core.text import printable
from gate.report.notify import mute_run
from gate.schedule.entries import make_entries
from gate.schedule.export import Placement, export_entries, list_warnings
from gate.schedule.listing import describe_schedules
from gate.schedule.runner import (
    ScheduleResult,
    run_schedule,
    summarise_input_error,
    summarise_schedule,
)
from gate.store.home import gate_home

commands = Typer()
_schedule = Typer()
commands.add_typer(_schedule, name="schedule")


@_schedule.callback(invoke_without_command=True)
def _without_a_command(
    context: Context, as_json: JsonOption = False, config: ConfigOption = None
) -> None:
    """List, run or export the nightly and weekly schedules."""
    shared.config = config or shared.config
    if context.invoked_subcommand is None:
        list_schedules(as_json)


@_schedule.command("list")
def list_schedules(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the schedules and their legs."""
    schedules = describe_schedules(load_site_option(config))
    if as_json:
        print_json(schedules)
        return
    rows = (
        (
            *(("",) * 4 if at else (each.name, each.cron or "-", each.next or "-", each.cluster)),
            leg.workload,
            str(leg.nodes or "-"),
            f"{leg.budget_minutes:g} min" if leg.valid else "invalid: see `gate validate`",
        )
        for each in schedules
        for at, leg in enumerate(each.legs)
    )
    print_table(("schedule", "cron", "next", "cluster", "leg", ">nodes", ">budget"), rows)


@_schedule.command(cls=ReportingCommand)
def run(
    name: Annotated[
        str, Argument(metavar="NAME", help="A schedule of gate.yaml, `nightly` or `weekly`.")
    ],
    cluster: ClusterOption = None,
    candidate: CandidateOption = None,
    report_only: ReportOnlyOption = False,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    no_notify: NoNotifyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Run a schedule's legs one at a time, against one candidate."""
    site, home = load_site_option(config, valid=False), gate_home()
    destinations = summary, junit, site, no_notify
    try:
        with live_display() as callbacks:
            outcome = run_schedule(site, home, name, cluster, tuple(candidate or ()), callbacks)
    except InputError as error:
        # Nobody reads the log of a night that a mistake in gate.yaml has stopped.
        if not sys.stderr.isatty():
            send_notifications(summarise_input_error(name, error), [], *destinations)
        raise
    folders = [home.folder(leg.run) for leg in outcome.legs]
    if no_notify:
        for folder in folders:
            mute_run(folder)
    standing = send_notifications(summarise_schedule(outcome), folders, *destinations)
    if as_json:
        print_json(outcome)
    else:
        _print_outcome(outcome, standing)
    raise exit_for(outcome.verdict, report_only)


def _print_outcome(outcome: ScheduleResult, standing: tuple[str, ...]) -> None:
    for leg in outcome.legs:
        print(f"\n== {leg.workload}", end="")
        print_result(leg)
    rows = [(leg.workload, verdict_text(leg.verdict), leg.run) for leg in outcome.legs]
    rows += [(workload, verdict_text("skipped"), "") for workload in outcome.skipped]
    if rows:
        print(f"\n== {outcome.schedule} on {outcome.cluster}")
        print_table(("leg", "verdict", "run"), rows)
    for note in (*outcome.notes, *standing):
        print(printable(note))
    print_verdict(outcome.verdict, outcome.summary, None, outcome.warnings)


@_schedule.command()
def export(
    target: Annotated[
        Literal["cron", "scrontab", "github"], Option("--to", help="The scheduler to write for.")
    ],
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME...]", help="By default all with a `cron` line.")
    ] = None,
    cluster: ClusterOption = None,
    partition: Annotated[
        str | None, Option(metavar="NAME", help="For scrontab: where the gate itself waits.")
    ] = None,
    scron_option: Annotated[
        list[str] | None,
        Option(metavar="OPTION", help="For scrontab: that job's options, like --qos=cron."),
    ] = None,
    runner_label: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="For GitHub: the runner's labels, in place of self-hosted."),
    ] = None,
    report_only: ReportOnlyOption = False,
    config: ConfigOption = None,
) -> None:
    """Print entries that start the schedules, for this machine."""
    site = load_site_option(config)
    entries = make_entries(site, gate_home(), names or (), cluster, report_only)
    placement = Placement(partition, scron_option or (), runner_label or ())
    print(export_entries(target, entries, placement), end="")
    print_warnings(list_warnings(target, entries, placement))

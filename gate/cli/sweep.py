"""`gate sweep`: judges and ranks many candidates in one allocation."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.display import conclude_with
from gate.cli.follow import run_or_detach
from gate.cli.options import (
    BaselineOption,
    ConfigOption,
    DetachOption,
    JsonOption,
    JunitOption,
    NoNotifyOption,
    SummaryOption,
    WorkloadArgument,
    load_site_option,
    send_notifications,
)
from gate.cli.reporting import ReportingCommand
from gate.cli.run_options import RunOptions, with_run_options
from gate.plan.sweep_builds import sweep_request
from gate.report.summary import summarise_run
from gate.store.home import gate_home

commands = Typer()


@commands.command(cls=ReportingCommand)
@with_run_options
def sweep(
    workload: WorkloadArgument,
    builds: Annotated[
        list[str] | None,
        Argument(metavar="[BUILD...]", help="The candidates. A pattern or a range gives many."),
    ] = None,
    *,
    vary: Annotated[
        list[str] | None,
        Option("--vary", metavar="NAME=A,B,C", help="Try each value; several make a grid."),
    ] = None,
    baseline: BaselineOption = None,
    chosen: RunOptions,
    detach: DetachOption = False,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    no_notify: NoNotifyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Judge and rank many candidates. The same command takes up a sweep that was cut short."""
    request = sweep_request(chosen.to_request(workload, baseline), builds or (), vary or ())
    site = load_site_option(config, valid=False)
    result = run_or_detach(site, request, detach, as_json, no_notify, summary, junit)
    folders = [gate_home().folder(result.run)]
    send_notifications(summarise_run(result), folders, summary, junit, site, mute=True)
    raise conclude_with(result, as_json)

"""The commands that start, follow and cancel runs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.display import conclude_with, live_display
from gate.cli.follow import run_or_detach
from gate.cli.options import (
    BaselineOption,
    CandidateOption,
    ConfigOption,
    DetachOption,
    JsonOption,
    JunitOption,
    NoNotifyOption,
    ReportOnlyOption,
    RunArgument,
    SummaryOption,
    WorkloadArgument,
    load_site_option,
    send_notifications,
)
from gate.cli.output import print_json, print_warnings
from gate.cli.reporting import ReportingCommand
from gate.cli.run_options import RunOptions, with_run_options
from gate.config.site import Site
from gate.core.enums import CauseKind
from gate.core.errors import InputError, input_error
from gate.plan.request import Request
from gate.report.summary import summarise_run
from gate.run import api
from gate.run.bisect import bisect_request
from gate.run.changes import Changes
from gate.run.supervisor import attach_run
from gate.store.home import gate_home

commands = Typer()


@commands.command(cls=ReportingCommand)
@with_run_options
def run(
    workload: Annotated[
        str | None, Argument(metavar="WORKLOAD", help="A name or a file's path.")
    ] = None,
    *,
    baseline: BaselineOption = None,
    candidate: CandidateOption = None,
    chosen: RunOptions,
    repeat: Annotated[
        str | None, Option("--from", metavar="RUN", help="Repeat that run, with the same builds.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(
            "--env", metavar="NAME=VALUE", help="With --from: set it on both sides; repeatable."
        ),
    ] = None,
    trace: Annotated[
        bool, Option("--trace", help="Trace both sides afterwards, whatever the verdict.")
    ] = False,
    detach: DetachOption = False,
    report_only: ReportOnlyOption = False,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    no_notify: NoNotifyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Judge a candidate against a baseline, on the same nodes."""
    site, home = load_site_option(config, valid=repeat is not None), gate_home()
    fixed = {"a workload": workload, "--cluster": chosen.cluster, "--nodes": chosen.nodes}
    fixed_builds = {"--baseline": baseline, "--candidate": candidate}
    given = [name for name, value in (fixed | fixed_builds).items() if value is not None]
    if repeat is not None and given:
        cause = f"--from repeats a run as it was, so it cannot take {' or '.join(given)}"
        fix = "leave that out, or start a new run"
        raise input_error("option", cause, fix)
    if env and repeat is None:
        fix = "write --baseline env:NAME=VALUE and --candidate env:NAME=VALUE"
        raise input_error("option", "--env goes only with --from", fix)
    if repeat is None and not workload:
        raise input_error("option", "no workload is named", "`gate list` shows them")
    asked = replace(chosen.to_request(workload or "", baseline, candidate), trace=trace)
    request: Request | api.Repeat = asked
    if repeat is not None:
        variables = tuple(env or ())
        # An empty one stays empty, which clears the original's.
        label, url = chosen.label and asked.label, chosen.url and asked.url
        changes = Changes(asked.variants, variables, trace, asked.quick, label, url)
        request = api.Repeat(home.find(repeat, own=True), asked.slurm, changes)
    result = run_or_detach(site, request, detach, as_json, no_notify, summary, junit)
    folders = [home.folder(result.run)]
    standing = send_notifications(summarise_run(result), folders, summary, junit, site, no_notify)
    raise conclude_with(result, as_json, report_only, standing)


@commands.command()
@with_run_options
def bisect(
    workload: WorkloadArgument,
    builds: Annotated[
        list[str],
        Argument(metavar="BUILD...", help="From good to bad, GOOD..BAD or a pattern."),
    ],
    *,
    baseline: Annotated[
        list[str] | None,
        Option("--baseline", metavar="BUILD", help="The good build. By default the first."),
    ] = None,
    chosen: RunOptions,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Find the first bad build. The same command takes up a search that was cut short."""
    request = chosen.to_request(workload, baseline)
    site = load_site_option(config, valid=False)
    result = run_or_detach(site, bisect_request(request, builds), detach, as_json)
    raise conclude_with(result, as_json)


@commands.command(cls=ReportingCommand)
def attach(
    run: RunArgument = "last",
    report_only: ReportOnlyOption = False,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    no_notify: NoNotifyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Follow a run to its end, or show how it ended. Ctrl-C cancels it, if it is yours."""
    home = gate_home()
    folder = home.find(run, own=True)
    with live_display() as callbacks:
        result = attach_run(folder, home, callbacks.progress)
    mute = no_notify or result.is_search
    site = _load_site_if_readable(config, mute)
    standing = send_notifications(summarise_run(result), [folder], summary, junit, site, mute)
    raise conclude_with(result, as_json, report_only, standing)


def _load_site_if_readable(config: Path | None, mute: bool) -> Site | None:
    """Load the site, or warn: a broken gate.yaml must not hide a run's verdict."""
    try:
        return load_site_option(config, valid=False)
    except InputError as error:
        first = error.findings[0]
        print_warnings([] if mute else [f"nobody is notified: {first.file}: {first.cause}"])
        return None


@commands.command()
def cancel(run: RunArgument, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Cancel a run's job, queued or running."""
    home = gate_home()
    result = attach_run(home.find(run, own=True), home, lambda progress: None, cancel=True)
    if as_json:
        print_json(result)
    elif result.cause and result.cause.kind == CauseKind.CANCELLED:
        print(f"{result.run} is cancelled.")
    else:
        print(f"{result.run} had ended already: {result.verdict}.")

"""Commands that start or follow a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gate.cli.options import (
    BaselineOption,
    CandidateOption,
    ClusterOption,
    ConfigOption,
    DetachOption,
    JsonOption,
    NodesOption,
    ReportOnlyOption,
    RunArgument,
    VariantOption,
    WorkloadArgument,
    site_of,
)
from gate.cli.output import Done, print_json, print_warnings
from gate.cli.telling import JunitOption, NoNotifyOption, SummaryOption, tell_people
from gate.model.errors import InputError, refusal

if TYPE_CHECKING:
    from pathlib import Path

    from gate.config.site import Notification
    from gate.model.folder import RunFolder
    from gate.model.result import Result

commands = Typer()


@commands.command()
def run(
    workload: Annotated[
        str | None, Argument(metavar="WORKLOAD", help="A name or a file's path.")
    ] = None,
    cluster: ClusterOption = None,
    baseline: BaselineOption = None,
    candidate: CandidateOption = None,
    variant: VariantOption = None,
    nodes: NodesOption = None,
    repeat: Annotated[
        str | None, Option("--from", metavar="RUN", help="Repeat that run, with the same builds.")
    ] = None,
    detach: DetachOption = False,
    report_only: ReportOnlyOption = False,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    no_notify: NoNotifyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Judge a candidate against a baseline, on the same nodes."""
    from gate.cli.verdicts import conclude_with
    from gate.model.folder import RunFolder
    from gate.records.home import gate_home
    from gate.review.telling.news import news_of
    from gate.review.telling.sending import keep_quiet
    from gate.running.repeating import prepare_repeat
    from gate.running.request import Request
    from gate.running.runs import prepare_run

    site, home = site_of(config, sound=repeat is not None), gate_home()
    prepared: RunFolder | Result
    if repeat and any((workload, cluster, baseline, candidate, variant, nodes)):
        raise refusal("option", "--from repeats a run as it was", "leave the other choices out")
    if detach and (summary or junit):
        fix = "give --summary and --junit to `gate attach`"
        raise refusal("option", "--detach leaves before there is anything to write", fix)
    if repeat:
        prepared = prepare_repeat(home.find(repeat), home)
    elif workload:
        builds = tuple(baseline or ()), tuple(candidate or ())
        prepared = prepare_run(
            site, home, Request(workload, cluster, *builds, tuple(variant or ()), nodes)
        )
    else:
        raise refusal("option", "no workload is named", "`gate list` shows them")
    folder = prepared if isinstance(prepared, RunFolder) else home.folder(prepared.run)
    if no_notify:
        keep_quiet(folder)
    result = _carried_out(prepared, detach, as_json)
    tell_people(news_of(result), [folder], summary, junit, () if no_notify else site.notifications)
    raise conclude_with(result, as_json, report_only)


@commands.command()
def bisect(
    workload: WorkloadArgument,
    builds: Annotated[list[str], Argument(metavar="BUILD...", help="From good to bad.")],
    cluster: ClusterOption = None,
    baseline: Annotated[
        list[str] | None,
        Option("--baseline", metavar="BUILD", help="The good build. By default the first."),
    ] = None,
    variant: VariantOption = None,
    nodes: NodesOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Find the first bad build. The same command takes up a search that was cut short."""
    from gate.cli.verdicts import conclude_with
    from gate.records.home import gate_home
    from gate.review.bisecting import prepare_bisect
    from gate.running.request import Request

    request = Request(workload, cluster, tuple(baseline or ()), (), tuple(variant or ()), nodes)
    prepared = prepare_bisect(site_of(config, sound=False), gate_home(), request, builds)
    raise conclude_with(_carried_out(prepared, detach, as_json), as_json)


def _carried_out(prepared: RunFolder | Result, detach: bool, as_json: bool) -> Result:
    from gate.cli.live import live_audience
    from gate.model.result import Result
    from gate.records.home import gate_home
    from gate.running.runs import carry_out

    if isinstance(prepared, Result):
        return prepared
    with live_audience() as audience:
        result = carry_out(prepared, gate_home(), audience, detach)
    if result:
        return result
    _print_detached(prepared, as_json)
    raise Done(0)


def _print_detached(folder: RunFolder, as_json: bool) -> None:
    plan, job_id = folder.plan(), folder.submissions()[-1].job_id
    if as_json:
        names = {"run": plan.run, "workload": plan.workload, "cluster": plan.cluster}
        print_json({**names, "job_id": job_id, "folder": str(folder.path)})
    else:
        print(plan.run)


@commands.command()
def attach(
    run: RunArgument = "last",
    report_only: ReportOnlyOption = False,
    summary: SummaryOption = None,
    junit: JunitOption = None,
    no_notify: NoNotifyOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Follow a run to its end, or show how it ended. Ctrl-C cancels it."""
    from gate.cli.live import live_audience
    from gate.cli.verdicts import conclude_with
    from gate.records.home import gate_home
    from gate.review.telling.news import news_of
    from gate.running import following

    home = gate_home()
    folder = home.find(run)
    with live_audience() as audience:
        result = following.attach(folder, home, audience.progress)
    notifications = () if no_notify or result.bisection else _notifications(config)
    tell_people(news_of(result), [folder], summary, junit, notifications)
    raise conclude_with(result, as_json, report_only)


def _notifications(config: Path | None) -> tuple[Notification, ...]:
    """A run needs no gate.yaml once it is planned, so a broken one must not hide its verdict."""
    try:
        return site_of(config, sound=False).notifications
    except InputError as error:
        first = error.findings[0]
        print_warnings([f"nobody is notified: {first.file}: {first.cause}"])
        return ()


@commands.command()
def cancel(run: RunArgument, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Cancel a run's job, queued or running."""
    from gate.records.home import gate_home
    from gate.running import following

    home = gate_home()
    result = following.attach(home.find(run), home, lambda progress: None, cancel=True)
    if as_json:
        print_json(result)
    elif result.cause and result.cause.kind == "cancelled":
        print(f"{result.run} is cancelled.")
    else:
        print(f"{result.run} had ended already: {result.verdict}.")

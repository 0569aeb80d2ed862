"""The commands that start, follow, inspect and tidy runs."""

from __future__ import annotations

from collections import deque
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.display import conclude_with, live_display
from gate.cli.options import (
    BaselineOption,
    CandidateOption,
    ClusterOption,
    ConfigOption,
    DetachOption,
    JobidOption,
    JsonOption,
    JunitOption,
    NodelistOption,
    NodesOption,
    NoNotifyOption,
    ReportOnlyOption,
    ReservationOption,
    RunArgument,
    SbatchOption,
    SummaryOption,
    VariantOption,
    WorkloadArgument,
    load_site_option,
    parse_option,
    send_notifications,
)
from gate.cli.output import Done, print_json, print_table, print_warnings, verdict_text
from gate.config.site import Notification, Site
from gate.core.enums import CauseKind
from gate.core.errors import InputError, input_error
from gate.core.plan import Plan
from gate.core.records import Result
from gate.core.rundir import RunFolder
from gate.plan.request import Request, SlurmChoices
from gate.report.notify import mute_run
from gate.report.summary import summarise_run
from gate.run import api
from gate.run.bisect import bisect_request
from gate.run.changes import Changes
from gate.run.manage import list_statuses, log_files, read_status
from gate.run.prune import prune_runs
from gate.run.rescore import rescore_run
from gate.run.supervisor import attach_run
from gate.store.home import gate_home
from gate.verdict.metrics import plural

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
    nodelist: NodelistOption = None,
    reservation: ReservationOption = None,
    sbatch_option: SbatchOption = None,
    jobid: JobidOption = None,
    repeat: Annotated[
        str | None, Option("--from", metavar="RUN", help="Repeat that run, with the same builds.")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option("--env", metavar="NAME=VALUE", help="With --from: for both sides; repeatable."),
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
    slurm = SlurmChoices(nodelist, reservation, tuple(sbatch_option or ()), jobid)
    request: Request | api.Repeat
    fixed = {"a workload": workload, "--cluster": cluster, "--nodes": nodes}
    fixed_builds = {"--baseline": baseline, "--candidate": candidate}
    given = [name for name, value in (fixed | fixed_builds).items() if value is not None]
    if repeat is not None and given:
        cause = f"--from repeats a run as it was, so it cannot take {' or '.join(given)}"
        fix = "give only --variant, --env, --trace and the choices of Slurm, or start a new run"
        raise input_error("option", cause, fix)
    if env and repeat is None:
        fix = "write --baseline env:NAME=VALUE and --candidate env:NAME=VALUE"
        raise input_error("option", "--env goes only with --from", fix)
    if detach and (summary or junit):
        fix = "give --summary and --junit to `gate attach`"
        raise input_error("option", "--detach leaves before there is anything to write", fix)
    variants = tuple(variant or ())
    if repeat is not None:
        request = api.Repeat(
            home.find(repeat, own=True), slurm, Changes(variants, tuple(env or ()), trace)
        )
    elif workload:
        builds = tuple(baseline or ()), tuple(candidate or ())
        request = Request(workload, cluster, *builds, variants, nodes, slurm=slurm, trace=trace)
    else:
        raise input_error("option", "no workload is named", "`gate list` shows them")
    result = _run_or_detach(site, request, detach, as_json, mute=no_notify)
    notifications = () if no_notify else site.notifications
    send_notifications(
        summarise_run(result), [home.folder(result.run)], summary, junit, notifications
    )
    raise conclude_with(result, as_json, report_only)


@commands.command()
def bisect(
    workload: WorkloadArgument,
    builds: Annotated[
        list[str],
        Argument(metavar="BUILD...", help="From good to bad, GOOD..BAD or a pattern."),
    ],
    cluster: ClusterOption = None,
    baseline: Annotated[
        list[str] | None,
        Option("--baseline", metavar="BUILD", help="The good build. By default the first."),
    ] = None,
    variant: VariantOption = None,
    nodes: NodesOption = None,
    nodelist: NodelistOption = None,
    reservation: ReservationOption = None,
    sbatch_option: SbatchOption = None,
    jobid: JobidOption = None,
    detach: DetachOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Find the first bad build. The same command takes up a search that was cut short."""
    slurm = SlurmChoices(nodelist, reservation, tuple(sbatch_option or ()), jobid)
    good = tuple(baseline or ())
    request = Request(workload, cluster, good, (), tuple(variant or ()), nodes, slurm=slurm)
    site = load_site_option(config, valid=False)
    result = _run_or_detach(site, bisect_request(request, builds), detach, as_json)
    raise conclude_with(result, as_json)


def _run_or_detach(
    site: Site, request: Request | api.Repeat, detach: bool, as_json: bool, mute: bool = False
) -> Result:
    """Run with live progress and return the result. A detached run ends the command instead."""
    home = gate_home()
    with live_display() as display:

        def planned(plan: Plan) -> None:
            if mute:  # before it is submitted, since anyone may attach from then on
                mute_run(home.folder(plan.run))
            display.planned(plan)

        callbacks = api.Callbacks(planned, display.progress)
        ended = (api.start if detach else api.run)(site, home, request, callbacks)
    if not isinstance(ended, Result):
        _print_detached(ended, as_json)
        raise Done(0)
    if mute:
        mute_run(home.folder(ended.run))
    return ended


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
    home = gate_home()
    folder = home.find(run, own=True)
    with live_display() as callbacks:
        result = attach_run(folder, home, callbacks.progress)
    notifications = () if no_notify or result.bisection else _notifications(config)
    send_notifications(summarise_run(result), [folder], summary, junit, notifications)
    raise conclude_with(result, as_json, report_only)


def _notifications(config: Path | None) -> tuple[Notification, ...]:
    """Return the site's notifications. A broken gate.yaml must not hide a run's verdict."""
    try:
        return load_site_option(config, valid=False).notifications
    except InputError as error:
        first = error.findings[0]
        print_warnings([f"nobody is notified: {first.file}: {first.cause}"])
        return ()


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


@commands.command()
def status(
    run: Annotated[str | None, Argument(metavar="[RUN]", help="Only this run.")] = None,
    most: Annotated[int, Option("--last", metavar="N", min=1, help="How many to list.")] = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List runs in flight and past."""
    home = gate_home()
    found = [read_status(home, home.find(run))] if run else list_statuses(home, most)
    if as_json:
        print_json(found[0] if run else found)
    elif found:
        rows = (
            (s.run, s.job_id or "", verdict_text(s.verdict or s.state), s.detail) for s in found
        )
        print_table(("run", "job", "state", ""), rows)
    else:
        print(f"There are no runs in {home.runs}.")


@commands.command()
def logs(
    run: RunArgument = "last",
    launch: Annotated[
        int | None, Option("--launch", metavar="N", help="Only the launch of this number.")
    ] = None,
    node: Annotated[str | None, Option("--node", metavar="NAME", help="Only this node's.")] = None,
    tail: Annotated[
        int | None, Option("--tail", metavar="N", min=1, help="Only each log's last lines.")
    ] = None,
    paths: Annotated[bool, Option("--paths", help="Print where they are instead.")] = False,
    config: ConfigOption = None,
) -> None:
    """Print a run's logs, as far as they are written."""

    folder = gate_home().find(run)
    for file in log_files(folder, launch, node):
        print(file if paths else f"==> {file.relative_to(folder.path)} <==", flush=True)
        if not paths:
            _print_log(file, tail)


def _print_log(file: Path, tail: int | None) -> None:
    with file.open(encoding="utf-8", errors="replace", newline="\n") as log:
        if tail:
            print("".join(deque(log, tail)), end="")
            return
        while lines := log.readlines(1 << 20):
            print("".join(lines), end="")


@commands.command()
def rescore(run: RunArgument, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Score a run's saved logs again, with today's waivers."""
    folder = gate_home().find(run, own=True)
    raise conclude_with(rescore_run(folder, load_site_option(config)), as_json)


@commands.command()
def prune(
    older_than: Annotated[
        str, Option("--older-than", metavar="AGE", help="Such as 30d or 12h.")
    ] = "30d",
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Remove old runs' logs and libraries, and unused images. Results and step times stay."""
    age = parse_option("--older-than", "time-span", older_than)
    pruned = prune_runs(gate_home(), load_site_option(config).root, age, dry_run)
    if as_json:
        print_json(pruned)
    else:
        print_warnings(pruned.warnings)
        libraries = plural(len(pruned.libraries), "library", "libraries")
        images = plural(len(pruned.images), "cached image")
        drafts = f"{plural(len(pruned.drafts), 'draft')}, " if pruned.drafts else ""
        what = f"{drafts}{libraries}, {images} and the logs of {plural(len(pruned.runs), 'run')}"
        print(f"{'Would remove' if dry_run else 'Removed'} {what}: {pruned.bytes / 1e6:.1f} MB.")

"""The commands that inspect and tidy stored runs."""

from __future__ import annotations

from collections import deque
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from gate.cli.display import conclude_with
from gate.cli.options import (
    ConfigOption,
    JsonOption,
    RunArgument,
    load_site_option,
    parse_option,
)
from gate.cli.output import print_json, print_table, print_warnings, verdict_text
from gate.run.manage import Status, list_statuses, log_files, read_status
from gate.run.prune import prune_runs
from gate.run.rescore import rescore_run
from gate.store.home import gate_home
from gate.verdict.metrics import plural

commands = Typer()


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
        print_table(("run", "owner", "job", "state", ""), map(_status_row, found))
    else:
        print(f"There are no runs in {home.runs}.")


def _status_row(status: Status) -> tuple[Any, ...]:
    state = verdict_text(status.verdict or status.state)
    detail = f"{status.label}: {status.detail}" if status.label else status.detail
    return status.run, status.owner or "", status.job_id or "", state, detail


@commands.command()
def logs(
    run: RunArgument = "last",
    launch: Annotated[
        int | None, Option("--launch", metavar="N", help="Only the launch of this number.")
    ] = None,
    node: Annotated[
        str | None, Option("--node", metavar="NAME", help="Only this node's log.")
    ] = None,
    tail: Annotated[
        int | None, Option("--tail", metavar="N", min=1, help="Only each log's last lines.")
    ] = None,
    paths: Annotated[bool, Option("--paths", help="Print only the logs' paths.")] = False,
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
        str, Option("--older-than", metavar="AGE", help="The least age to remove, such as 12h.")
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

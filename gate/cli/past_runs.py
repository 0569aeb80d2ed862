"""Commands that look at runs, or tidy them."""

from __future__ import annotations

import sys
from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ConfigOption, JsonOption, RunArgument, converted, site_of
from gate.cli.output import print_json, print_table, verdict_text

commands = Typer()


@commands.command()
def status(
    run: Annotated[str | None, Argument(metavar="[RUN]", help="Only this run.")] = None,
    most: Annotated[int, Option("--last", metavar="N", min=1, help="How many to list.")] = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List runs in flight and past."""
    from gate.records.home import gate_home
    from gate.running import status as runs

    home = gate_home()
    found = [runs.status(home, home.find(run))] if run else runs.statuses(home, most)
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
    from collections import deque

    from gate.records.home import gate_home
    from gate.running.status import log_files

    folder = gate_home().find(run)
    for file in log_files(folder, launch, node):
        print(file if paths else f"==> {file.relative_to(folder.path)} <==", flush=True)
        if not paths:
            with file.open("rb") as log:
                sys.stdout.buffer.writelines(deque(log, tail) if tail else log)


@commands.command()
def rescore(run: RunArgument, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Score a run's saved logs again, with the site's present waivers."""
    from gate.cli.verdicts import conclude_with
    from gate.records.home import gate_home
    from gate.running import rescoring

    raise conclude_with(rescoring.rescore(gate_home().find(run), site_of(config)), as_json)


@commands.command()
def prune(
    older_than: Annotated[
        str, Option("--older-than", metavar="AGE", help="Such as 30d or 12h.")
    ] = "30d",
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Remove old runs' logs and libraries. Results and step times stay."""
    from gate.judging.wording import plural
    from gate.records.home import gate_home
    from gate.running import pruning

    age = converted("--older-than", "time-span", older_than)
    pruned = pruning.prune(gate_home(), site_of(config).root, age, dry_run)
    if as_json:
        print_json(pruned)
    else:
        libraries = plural(len(pruned.libraries), "library", "libraries")
        what = f"{libraries} and the logs of {plural(len(pruned.runs), 'run')}"
        print(f"{'Would remove' if dry_run else 'Removed'} {what}: {pruned.bytes / 1e6:.1f} MB.")

"""`gate reproduce` and `gate shell`: hand a run to the people who will debug it."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.options import (
    ConfigOption,
    JobidOption,
    JsonOption,
    NodelistOption,
    ReservationOption,
    RunArgument,
    SbatchOption,
)
from gate.cli.output import Done, print_json, print_warnings
from gate.core.enums import Side
from gate.core.team import apply_umask
from gate.store.home import gate_home

commands = Typer()


@commands.command()
def reproduce(
    run: RunArgument,
    out: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="A new or empty folder. By default ./reproduce-RUN."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write a folder that repeats a run with sbatch alone."""
    from gate.run.reproduce.folder import SCRIPT, write_reproduction

    home = gate_home()
    written = write_reproduction(home.find(run), home, out)
    apply_umask(Path(written.folder))
    if as_json:
        print_json(written)
        return
    print_warnings(written.warnings)
    print(f"Wrote {written.folder}, with a README.md for whoever gets it. To run it:")
    if written.variables:
        print(f"    export {' '.join(f'{name}=...' for name in written.variables)}")
    print(f"    cd {shlex.quote(written.folder)} && sbatch {SCRIPT}")


@commands.command()
def shell(
    run: RunArgument,
    command: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="Run this instead of a shell.")
    ] = None,
    side: Annotated[Side, Option("--side", help="The side whose build to use.")] = Side.CANDIDATE,
    variant: Annotated[
        str | None,
        Option(
            "--variant", metavar="NAME", help="Use its variables. By default the first red one."
        ),
    ] = None,
    time: Annotated[
        str | None,
        Option("--time", metavar="TIME", help="The time limit. By default an hour at most."),
    ] = None,
    nodelist: NodelistOption = None,
    reservation: ReservationOption = None,
    sbatch_option: SbatchOption = None,
    jobid: JobidOption = None,
    config: ConfigOption = None,
) -> None:
    """Open a shell on a node, in a side's container."""
    from gate.plan.request import SlurmChoices
    from gate.run.shell import ShellRequest, open_shell

    home = gate_home()
    options = (*(sbatch_option or ()), *([] if time is None else [f"--time={time}"]))
    slurm = SlurmChoices(nodelist, reservation, options, jobid)
    request = ShellRequest(home.find(run, own=True), side, variant, slurm, command or ())
    raise Done(open_shell(home, request, lambda line: print(line, file=sys.stderr, flush=True)))

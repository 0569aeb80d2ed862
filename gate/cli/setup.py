"""The commands that set a site up: `gate init` and `gate doctor`."""

import sys
from functools import cache
from typing import Annotated

from typer import Option, Typer

from gate.cli.options import (
    ClusterOption,
    ConfigOption,
    JobidOption,
    JsonOption,
    NodelistOption,
    ReservationOption,
    SbatchOption,
    load_site_option,
    shared,
)
from gate.cli.output import Done, print_json
from gate.config.site import site_file
from gate.plan.request import SlurmChoices
from gate.setup.doctor import Diagnosis, diagnose
from gate.setup.init import initialise
from gate.store.home import gate_home

commands = Typer()


@commands.command()
def init(
    cluster: Annotated[
        str | None, Option(metavar="NAME", help="The cluster's name; `local` needs no Slurm.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing file.")] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write gate.yaml from what Slurm reports."""
    written = initialise(site_file(config or shared.config), gate_home(), cluster, force)
    if json:
        print_json(written)
        return
    print(f"Wrote {written.file}, with the cluster {written.cluster}.")
    for key, reason in written.guesses.items():
        print(f"guess  {key}: {reason}")
    print("Next: gate doctor")


@commands.command()
def doctor(
    cluster: ClusterOption = None,
    image: Annotated[
        str | None, Option(metavar="REF", help="The image to try. By default Primus's.")
    ] = None,
    nodes: Annotated[int, Option(metavar="N", help="How many nodes to try.")] = 2,
    nodelist: NodelistOption = None,
    reservation: ReservationOption = None,
    sbatch_option: SbatchOption = None,
    jobid: JobidOption = None,
    json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check the site, in one short job on its compute nodes too."""
    site = load_site_option(config)
    print_once = cache(lambda activity: print(activity, file=sys.stderr))
    slurm = SlurmChoices(nodelist, reservation, tuple(sbatch_option or ()), jobid)
    diagnosis = diagnose(site, gate_home(), site.cluster(cluster), image, nodes, slurm, print_once)
    if json:
        print_json(diagnosis)
    else:
        _print_diagnosis(diagnosis)
    raise Done(0 if diagnosis.ok else 3)


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    """Print a line for each check. Nodes that found the same share one."""
    places: dict[tuple[str, ...], list[str]] = {}
    for check in diagnosis.checks:
        finding = (check.status, check.name, check.message, check.fix)
        places.setdefault(finding, []).extend(filter(None, [check.node]))
    for (status, name, message, fix), nodes in places.items():
        where = f"{', '.join(nodes)}: " if nodes else ""
        print(f"{status:<8} {name:<11} {where}{'; '.join(message.splitlines())}")
        if fix:
            print(f"{'':<20} fix: {fix}")
    failed = dict.fromkeys(name for status, name, *_ in places if status == "failed")
    print(f"\n{diagnosis.cluster}: " + (f"fix {', '.join(failed)}" if failed else "no check fails"))

"""`gate baseline`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ClusterOption, ConfigOption, JsonOption, site_of
from gate.cli.output import print_json, print_table
from gate.model.errors import refusal

if TYPE_CHECKING:
    from gate.config.site import Site
    from gate.review.baselines_in_force import InForce

commands = Typer()

_ACCEPT = 'gate baseline accept RUN --reason "..."'


@commands.command()
def baseline(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[WORKLOAD | accept RUN]", help="By default every workload."),
    ] = None,
    reason: Annotated[
        str | None, Option("--reason", metavar="TEXT", help="Why the build is accepted.")
    ] = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the baselines in force, or accept a run's candidate as one."""
    first, *rest = words or [""]
    if first == "accept" and len(rest) == 1:
        _accept(site_of(config), rest[0], reason or "", cluster, as_json)
    elif first == "accept" or rest or reason is not None:
        cause = "name one workload to show, or one run to accept"
        raise refusal("option", cause, f"write gate baseline WORKLOAD, or {_ACCEPT}")
    else:
        _show(site_of(config), first, cluster, as_json)


def _accept(site: Site, run: str, reason: str, cluster: str | None, as_json: bool) -> None:
    from gate.records.home import gate_home
    from gate.review.baselines import accept
    from gate.review.baselines_in_force import in_force

    home = gate_home()
    result = home.find(run).result()
    if result is None:
        raise refusal("baseline", f"the run `{run}` has not ended", f"wait: gate attach {run}")
    if cluster not in (None, result.cluster):
        raise refusal("option", f"{result.run} ran on {result.cluster}", "leave --cluster out")
    file = accept(site, home, result, reason)
    [now] = in_force(site, home, result.workload, result.cluster)
    if as_json:
        print_json(now)
    else:
        print(f"The baseline of {now.workload} on {now.cluster} is now {now.label}.")
        print(f"Commit {file}.")


def _show(site: Site, workload: str, cluster: str | None, as_json: bool) -> None:
    from gate.records.accepted import accepted_baselines
    from gate.records.home import gate_home
    from gate.review.baselines_in_force import in_force
    from gate.review.history_lookup import check_cluster, workload_name

    home, accepted = gate_home(), accepted_baselines(site.root)
    check_cluster(site, cluster, [each.cluster for each in accepted])
    if workload and all(each.workload != workload for each in accepted):
        workload = workload_name(site, home, workload)
    found = in_force(site, home, workload or None, cluster)
    if as_json:
        print_json(found)
    else:
        print_table(("workload", "cluster", "baseline", "state", "why"), map(_row, found))


def _row(each: InForce) -> tuple[str, ...]:
    if each.run is None:
        return each.workload, each.cluster, each.label, "", each.reason
    state = "kept" if each.exists else "pinned; its registry was not asked"
    state = f"MISSING {' '.join(each.missing)}" if each.missing else state
    why = f"{each.reason} ({each.by}, {each.accepted}, {each.run})"
    return each.workload, each.cluster, each.label, state, why

"""`gate baseline`: shows the baselines, and moves one."""

from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ClusterOption, ConfigOption, JsonOption, load_site_option
from gate.cli.output import print_json, print_table
from gate.config.site import Site
from gate.core.errors import input_error
from gate.core.naming import describe
from gate.store.home import gate_home, load_all_accepted
from gate.trends.baselines import accept, current_baselines
from gate.trends.history import check_cluster, resolve_workload

commands = Typer()

_ACCEPT = 'gate baseline accept RUN --reason "..."'


@commands.command()
def baseline(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[WORKLOAD | accept RUN]", help="By default every workload."),
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why the build is accepted.")] = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the current baselines, or accept a run's candidate as one."""
    first, *rest = words or [""]
    if first == "accept" and len(rest) == 1:
        _accept(load_site_option(config), rest[0], reason or "", cluster, as_json)
    elif first == "accept" or rest or reason is not None:
        cause = "name one workload to show, or one run to accept"
        raise input_error("option", cause, f"write gate baseline WORKLOAD, or {_ACCEPT}")
    else:
        _show_baselines(load_site_option(config), first, cluster, as_json)


def _accept(site: Site, run: str, reason: str, cluster: str | None, as_json: bool) -> None:
    home = gate_home()
    result = home.find(run).result()
    if result is None:
        raise input_error("baseline", f"the run `{run}` has not ended", f"wait: gate attach {run}")
    if cluster not in (None, result.cluster):
        raise input_error("option", f"{result.run} ran on {result.cluster}", "leave --cluster out")
    file = accept(site, home, result, reason)
    [now] = current_baselines(site, home, result.workload, result.cluster)
    if as_json:
        print_json(now)
    else:
        build = describe(now.label, now.name, now.library_version)
        print(f"The baseline of {now.workload} on {now.cluster} is now {build}.")
        print(f"Commit {file}.")


def _show_baselines(site: Site, workload: str, cluster: str | None, as_json: bool) -> None:
    home, accepted = gate_home(), load_all_accepted(site.root)
    check_cluster(site, cluster, [each.cluster for each in accepted])
    if workload and all(each.workload != workload for each in accepted):
        workload = resolve_workload(site, home, workload)
    found = current_baselines(site, home, workload or None, cluster)
    if as_json:
        print_json(found)
        return
    rows = []
    for each in found:
        state, why = "", each.reason
        if each.run is not None:
            state = "kept" if each.exists else "pinned; its registry was not asked"
            state = f"MISSING {' '.join(each.missing)}" if each.missing else state
            why = f"{each.reason} ({each.by}, {each.accepted}, {each.run})"
        build = describe(each.label, each.name, each.library_version)
        rows.append((each.workload, each.cluster, build, state, why))
    print_table(("workload", "cluster", "baseline", "state", "why"), rows)

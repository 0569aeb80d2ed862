"""`gate baseline`: shows the baselines, and moves one."""

from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ClusterOption, ConfigOption, JsonOption, load_site_option
from gate.cli.output import print_json, print_table, print_warnings
from gate.config.site import Site
from gate.core.errors import input_error
from gate.core.naming import describe
from gate.store.accounts import owner_of
from gate.store.home import Home, accepted_file, gate_home, load_all_accepted, set_aside_reason
from gate.trends.baseline_changes import choose_accepted, undo_acceptance
from gate.trends.baselines import accept, current_baselines
from gate.trends.history import check_cluster, resolve_workload

commands = Typer()

_ACCEPT = 'gate baseline accept RUN --reason "..."'


@commands.command()
def baseline(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[WORKLOAD | accept RUN | undo [WORKLOAD]]", help="By default every workload."
        ),
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why the baseline moves.")] = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show the baselines, accept a run's candidate, or undo that."""
    first, *rest = words or [""]
    if first == "accept" and len(rest) == 1:
        _accept(load_site_option(config), rest[0], reason or "", cluster, as_json)
    elif first == "undo" and len(rest) <= 1:
        _undo(load_site_option(config), "".join(rest), reason or "", cluster, as_json)
    elif first == "accept" or rest or reason is not None:
        cause = "name one workload to show or to undo, or one run to accept"
        fix = f"write gate baseline WORKLOAD, gate baseline undo WORKLOAD, or {_ACCEPT}"
        raise input_error("option", cause, fix)
    else:
        _show_baselines(load_site_option(config), first, cluster, as_json)


def _accept(site: Site, run: str, reason: str, cluster: str | None, as_json: bool) -> None:
    home = gate_home()
    folder = home.find(run, own=True)
    result = folder.result()
    if result is None:
        raise input_error("baseline", f"the run `{run}` has not ended", f"wait: gate attach {run}")
    if cluster not in (None, result.cluster):
        raise input_error("option", f"{result.run} ran on {result.cluster}", "leave --cluster out")
    owner, set_aside = result.owner or owner_of(folder), set_aside_reason(folder)
    file = accept(site, home, result, reason)
    [now] = current_baselines(site, home, result.workload, result.cluster)
    if as_json:
        facts = {"owner": owner, "verdict": result.verdict, "set_aside": set_aside}
        print_json(vars(now) | facts | {"quick": result.quick})
        return
    label = f" ({result.label})" if result.label else ""
    print(f"Accepted {result.run}{label}, run by {owner}, whose verdict is {result.verdict}.")
    if result.quick:
        print(f"It was a quick run: {' '.join(result.quick)}")
    if set_aside:
        print(f"It is set aside: {set_aside}")
        print("If you meant another run, `gate baseline undo` takes this back.")
    build = describe(now.label, now.name, now.library_version)
    print(f"The baseline of {now.workload} on {now.cluster} is now {build}.")
    print(f"Commit {file}.")


def _undo(site: Site, workload: str, reason: str, cluster: str | None, as_json: bool) -> None:
    home = gate_home()
    current = choose_accepted(site, _resolve_names(site, home, workload, cluster), cluster)
    change = undo_acceptance(site, home, current, reason.strip())
    [now] = current_baselines(site, home, change.workload, change.cluster)
    print_warnings([f"{spec} is gone: put it back, or undo once more" for spec in now.missing])
    if as_json:
        print_json(vars(now) | {"undone": current})
        return
    place = f"{change.workload} on {change.cluster}"
    print(f"Undid the acceptance of {current.run} ({current.by}, {current.accepted}).")
    if change.new and change.before == change.after:
        print(f"The baseline of {place} is {change.after}, as accepted earlier from {now.run}.")
    else:
        print(f"The baseline of {place} goes back from {change.before} to {change.after}.")
    file = accepted_file(site.root, change.workload, change.cluster)
    print(f"Commit {file}." if change.new else f"Commit the removal of {file}.")


def _resolve_names(site: Site, home: Home, workload: str, cluster: str | None) -> str | None:
    """Check the cluster's name, and return the workload's. One with a baseline needs no file."""
    accepted = load_all_accepted(site.root)
    check_cluster(site, cluster, [each.cluster for each in accepted])
    if workload and all(each.workload != workload for each in accepted):
        return resolve_workload(site, home, workload)
    return workload or None


def _show_baselines(site: Site, workload: str, cluster: str | None, as_json: bool) -> None:
    home = gate_home()
    found = current_baselines(site, home, _resolve_names(site, home, workload, cluster), cluster)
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

"""Commands that need no allocation: list, validate, knobs, schema and plan.

Each imports what it needs itself, so that `gate list` starts quickly.
"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from gate.cli import options
from gate.cli.output import Done, print_findings, print_json, print_table, print_warnings
from gate.cli.run_options import RunOptions, with_run_options
from gate.core.errors import input_error

commands = Typer()


@commands.command("list")
def list_workloads(
    tag: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="Only those with this tag.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Also those that gate.yaml hides.")] = False,
    as_json: options.JsonOption = False,
    config: options.ConfigOption = None,
) -> None:
    """List the shipped workloads, and those in workloads/."""
    from gate.config.site import load_site_for_listing
    from gate.config.workload import list_entries

    config = config or options.shared.config
    site = load_site_for_listing(config)
    if config and not site.document.file.is_file():
        raise input_error(
            "option", f"--config {site.document.file} is not a file", "check the path"
        )
    entries, findings = list_entries(site.root, tag or ())
    entries = [entry for entry in entries if everything or not site.hides(Path(entry.file))]
    print_findings([*site.document.findings, *findings])
    if as_json:
        print_json(entries)
        return
    rows = (
        (e.name, str(e.required_nodes), e.time_limit, ", ".join(e.tags), e.description)
        for e in entries
    )
    print_table(("workload", ">nodes", "limit", "tags", ""), rows)


@commands.command()
def validate(
    workloads: Annotated[
        list[str] | None,
        Argument(metavar="[WORKLOAD...]", help="By default all of them, and the schedules."),
    ] = None,
    cluster: options.ClusterOption = None,
    nodes: options.NodesOption = None,
    offline: options.OfflineOption = False,
    as_json: options.JsonOption = False,
    config: options.ConfigOption = None,
) -> None:
    """Make every check that needs no allocation."""
    from gate.plan.validate import validate_site
    from gate.store.home import gate_home
    from gate.verdict.metrics import plural

    site, sources = options.load_site_option(config, valid=False), gate_home().sources
    report = validate_site(site, workloads or (), cluster, nodes, sources, offline)
    errors = sum(finding.severity == "error" for finding in report.findings)
    if as_json:
        print_json(report)
    else:
        for finding in report.findings:
            print(finding)
        count = plural(len(report.workloads), "workload")
        outcome = plural(errors, "error") if errors else "valid"
        print(f"{count} on {', '.join(report.clusters)}: {outcome}.")
    raise Done(2 if errors else 0)


@commands.command()
def knobs(
    script: Annotated[Path, Argument(metavar="SCRIPT", help="A shell script.")],
    as_json: options.JsonOption = False,
) -> None:
    """List the environment variables that a shell script reads."""
    from gate.knobs.reader import read_knobs

    found = read_knobs(script)
    print_warnings(found.list_warnings())
    names = sorted(found.reads)
    if as_json:
        print_json(names)
    elif names:
        print(*names, sep="\n")


@commands.command()
def schema(
    kind: Annotated[
        Literal["workload", "site", "expectations"],
        Argument(metavar="[KIND]", help="workload, site (gate.yaml) or expectations."),
    ] = "workload",
) -> None:
    """Print the JSON Schema of a kind of file, for an editor."""
    from gate.config.loader import schema_text

    print(schema_text(kind), end="")


@commands.command()
@with_run_options
def plan(
    workload: options.WorkloadArgument,
    *,
    baseline: options.BaselineOption = None,
    candidate: options.CandidateOption = None,
    chosen: RunOptions,
    offline: options.OfflineOption = False,
    as_json: options.JsonOption = False,
    config: options.ConfigOption = None,
) -> None:
    """Show what a run would submit, and its node-hours."""
    from gate.cli.display import print_preview
    from gate.run.preview import preview
    from gate.run.supervisor import notices_of_shell
    from gate.store.home import gate_home

    request = chosen.to_request(workload, baseline, candidate)
    shown = preview(options.load_site_option(config, valid=False), gate_home(), request, offline)
    print_warnings(notices_of_shell(shown.plan))
    if as_json:
        print_json(shown)
    else:
        print_preview(shown)

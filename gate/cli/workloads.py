"""Commands that need no allocation."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from gate.cli.options import (
    BaselineOption,
    CandidateOption,
    ClusterOption,
    ConfigOption,
    JsonOption,
    NodesOption,
    OfflineOption,
    VariantOption,
    WorkloadArgument,
    shared,
    site_of,
)
from gate.cli.output import Done, print_findings, print_json, print_table, print_warnings
from gate.model.errors import refusal

commands = Typer()


@commands.command("list")
def list_workloads(
    tag: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="Only those with this tag.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the shipped workloads, and those in workloads/."""
    from gate.config.listing import list_entries
    from gate.config.site import site_file

    file = site_file(config or shared.config)
    if (config or shared.config) and not file.is_file():
        raise refusal("option", f"--config {file} is not a file", "check the path")
    entries, findings = list_entries(file.parent, tag or ())
    print_findings(findings)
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
    cluster: ClusterOption = None,
    nodes: NodesOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Make every check that needs no allocation."""
    from gate.checks.site import validate_site
    from gate.judging.wording import plural
    from gate.records.home import gate_home

    site, sources = site_of(config, sound=False), gate_home().sources
    report = validate_site(site, workloads or (), cluster, nodes, sources, offline)
    errors = sum(finding.severity == "error" for finding in report.findings)
    if as_json:
        print_json(report)
    else:
        print(*report.findings, sep="\n", end="\n" * bool(report.findings))
        count = plural(len(report.workloads), "workload")
        outcome = plural(errors, "error") if errors else "valid"
        print(f"{count} on {', '.join(report.clusters)}: {outcome}.")
    raise Done(2 if errors else 0)


@commands.command()
def knobs(
    script: Annotated[Path, Argument(metavar="SCRIPT", help="A shell script.")],
    as_json: JsonOption = False,
) -> None:
    """List the environment variables that a shell script reads."""
    from gate.shell.knobs import read_knobs

    found = read_knobs(script)
    print_warnings(f"{each.place}: not followed: {each.text}" for each in found.unfollowed)
    print_warnings(f"{place}: a syntax error may hide some" for place in found.syntax_errors)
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
    from gate.config.schema import schema_text

    print(schema_text(kind), end="")


@commands.command()
def plan(
    workload: WorkloadArgument,
    cluster: ClusterOption = None,
    baseline: BaselineOption = None,
    candidate: CandidateOption = None,
    variant: VariantOption = None,
    nodes: NodesOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show what a run would submit, and its node-hours."""
    from gate.records.home import gate_home
    from gate.running.preview import preview
    from gate.running.request import Request

    builds = tuple(baseline or ()), tuple(candidate or ())
    request = Request(workload, cluster, *builds, tuple(variant or ()), nodes)
    shown = preview(site_of(config, sound=False), gate_home(), request, offline)
    if as_json:
        print_json(shown)
    else:
        from gate.cli.plans import print_preview

        print_preview(shown)

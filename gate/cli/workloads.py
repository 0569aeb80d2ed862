"""Commands that need no allocation: list, validate, knobs, schema, plan, parse and compare.

Each imports what it needs itself, so that `gate list` starts quickly.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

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
    load_site_option,
    parse_option,
    shared,
)
from gate.cli.output import Done, print_findings, print_json, print_table, print_warnings
from gate.core.errors import input_error

if TYPE_CHECKING:
    from gate.core.records import Reading

commands = Typer()

_EACH = "One launch's log. Give the option again for each further launch."


@commands.command("list")
def list_workloads(
    tag: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="Only those with this tag.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the shipped workloads, and those in workloads/."""
    from gate.config.site import site_file
    from gate.config.workload import list_entries

    file = site_file(config or shared.config)
    if (config or shared.config) and not file.is_file():
        raise input_error("option", f"--config {file} is not a file", "check the path")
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
    from gate.plan.validate import validate_site
    from gate.store.home import gate_home
    from gate.verdict.metrics import plural

    site, sources = load_site_option(config, valid=False), gate_home().sources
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
    as_json: JsonOption = False,
) -> None:
    """List the environment variables that a shell script reads."""
    from gate.knobs.reader import read_knobs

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
    from gate.config.loader import schema_text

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
    from gate.plan.request import Request
    from gate.run.preview import preview
    from gate.store.home import gate_home

    builds = tuple(baseline or ()), tuple(candidate or ())
    request = Request(workload, cluster, *builds, tuple(variant or ()), nodes)
    shown = preview(load_site_option(config, valid=False), gate_home(), request, offline)
    if as_json:
        print_json(shown)
    else:
        from gate.cli.display import print_preview

        print_preview(shown)


# Logs that were made elsewhere


@commands.command()
def parse(
    logs: Annotated[
        list[Path], Argument(metavar="LOG...", help="One launch's: .out and .err, or each node's.")
    ],
    log_format: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="Such as megatron. By default it is worked out."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Read a log's steps or figures, and what ended it."""
    from gate.run.compare_logs import parse_logs

    reading = parse_logs(logs, log_format)
    failure = reading.failure
    if not as_json:
        _print_reading(reading)
        return
    print_json(
        {
            "log_format": reading.log_format,
            "failure": failure.kind if failure else None,
            "failure_lines": failure.lines if failure else [],
            "steps": reading.steps,
            "points": reading.points,
        }
    )


def _print_reading(reading: Reading) -> None:
    def cells(*values: float | None) -> list[str]:
        return ["-" if value is None else f"{value:.8g}" for value in values]

    print(f"format: {reading.log_format or 'not known'}")
    if reading.steps:
        rows = (
            cells(s.step, s.seconds, s.tokens_per_s_per_gpu, s.tflops_per_gpu, s.loss)
            for s in reading.steps
        )
        print_table((">step", ">seconds", ">tok/s/GPU", ">TFLOPS/GPU", ">loss"), rows)
    if reading.points:
        points = ((point.name, *cells(point.value), point.unit) for point in reading.points)
        print_table(("point", ">value", "unit"), points)
    if reading.failure:
        print(f"failure: {reading.failure.kind}", *reading.failure.lines, sep="\n  | ")


@commands.command()
def compare(
    baseline: Annotated[list[Path], Option("--baseline", metavar="LOG", help=_EACH)],
    candidate: Annotated[list[Path], Option("--candidate", metavar="LOG", help=_EACH)],
    tolerance: Annotated[
        str, Option("--tolerance", metavar="FRACTION", help="The slowdown that is accepted.")
    ] = "0.03",
    noise: Annotated[
        str | None,
        Option("--noise", metavar="FRACTION", help="How launches vary, where it is known: 0.008."),
    ] = None,
    loss_tolerance: Annotated[
        str | None,
        Option(
            "--loss-tolerance", metavar="FRACTION", help="How far the training loss may differ."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Judge launches from their logs, as a run does."""
    from gate.cli.display import exit_for, print_variants, print_verdict
    from gate.core.plan import Rules
    from gate.run.compare_logs import compare_logs

    rules = Rules(
        default_noise=parse_option("--noise", "fraction", noise) if noise else None,
        loss_tolerance=parse_option("--loss-tolerance", "fraction", loss_tolerance)
        if loss_tolerance
        else None,
    )
    compared = compare_logs(
        baseline, candidate, parse_option("--tolerance", "fraction", tolerance), rules
    )
    if as_json:
        print_json(compared)
    else:
        print_variants(compared.variants)
        deciding = next(v for v in compared.variants if v.verdict == compared.verdict)
        name = f"{deciding.name}: " if len(compared.variants) > 1 else ""
        print_verdict(compared.verdict, name + deciding.summary, compared.cause, compared.warnings)
    raise exit_for(compared.verdict)

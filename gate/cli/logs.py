"""Commands on logs that were made elsewhere: parse and compare."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from gate.cli import options
from gate.cli.output import Done, print_findings, print_json, print_table
from gate.core.own_metrics import OWN_FORMATS
from gate.core.records import Point, Reading

if TYPE_CHECKING:
    from gate.config.workload import Workload

commands = Typer()

_EACH = "One launch's log, metric's file or folder. Give the option again for each further launch."
_PARTS = "One launch's: .out and .err, or each node's. Also a metric's file, or an output folder."
_WRONG_INPUT = 2
_BETTER = {True: "higher", False: "lower"}

WorkloadOption = Annotated[
    str | None,
    Option("--workload", metavar="WORKLOAD", help="Use its format, metrics, tolerance and noise."),
]


def _load_workload(reference: str | None, config: Path | None) -> Workload | None:
    from gate.run.outside_launch import load_reading_rules

    if reference is None:
        return None
    return load_reading_rules(options.load_site_option(config), reference)


@commands.command()
def parse(
    logs: Annotated[list[Path], Argument(metavar="LOG...", help=_PARTS)],
    log_format: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="Such as megatron. By default it is worked out."),
    ] = None,
    workload: WorkloadOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Read a log's steps or figures, and what ended it."""
    from gate.run.outside_launch import parse_launch, settings_for

    rules = _load_workload(workload, config)
    parsed = parse_launch(logs, settings_for(rules, log_format), rules)
    if as_json:
        print_json(_as_document(parsed.reading) | {"findings": parsed.findings})
    else:
        _print_reading(parsed.reading)
    print_findings(parsed.findings)
    if any(finding.severity == "error" for finding in parsed.findings):
        raise Done(_WRONG_INPUT)


def _as_document(reading: Reading) -> dict[str, object]:
    return {
        "log_format": reading.log_format,
        "failure": reading.failure.kind if reading.failure else None,
        "failure_lines": reading.failure.lines if reading.failure else [],
        "steps": reading.steps,
        "points": reading.points,
    }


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
    if reading.points and reading.log_format in OWN_FORMATS:
        _print_own_figures(reading.points)
    elif reading.points:
        points = ((point.name, *cells(point.value), point.unit) for point in reading.points)
        print_table(("point", ">value", "unit"), points)
    if reading.failure:
        print(f"failure: {reading.failure.kind}", *reading.failure.lines, sep="\n  | ")


def _print_own_figures(points: Sequence[Point]) -> None:
    """Print each metric's steps, and then the figure that a run would compare."""
    from gate.verdict.metrics import measured, point_kinds, point_sample

    metrics = {point.name: point for point in measured(points)}
    kinds = {name: point_kinds(points, name) for name in metrics}
    steps = [
        (p.name, str(p.step), f"{p.value:.8g}", kinds[p.name].get(p.step, "left out"))
        for p in points
        if p.step and p.name in metrics
    ]
    if steps:
        print_table(("metric", ">step", ">value", "counts as"), steps)
    rows = [
        (name, f"{point_sample(points, name).typical:.8g}", p.unit, _BETTER[p.higher_is_better])
        for name, p in metrics.items()
    ]
    if rows:
        print_table(("metric", ">value", "unit", "better"), rows)


@commands.command()
def compare(
    context: Context,
    baseline: Annotated[list[Path], Option(metavar="LOG", help=_EACH)],
    candidate: Annotated[list[Path], Option(metavar="LOG", help=_EACH)],
    tolerance: Annotated[
        str, Option(metavar="FRACTION", help="The slowdown that is accepted.")
    ] = "0.03",
    noise: Annotated[
        str | None, Option(metavar="FRACTION", help="How launches vary, where it is known: 0.008.")
    ] = None,
    loss_tolerance: Annotated[
        str | None, Option(metavar="FRACTION", help="How far the loss may differ; else 0.25.")
    ] = None,
    workload: WorkloadOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Judge launches from their logs, as a run does."""
    from gate.cli.display import exit_for, print_variants, print_verdict
    from gate.core.plan import Rules
    from gate.run.compare_logs import compare_logs
    from gate.verdict.wording import summarise_variants

    def parse_fraction(option: str, text: str) -> float:
        return options.parse_option(option, "fraction", text)

    known_noise = parse_fraction("--noise", noise) if noise else None
    loss_gap = parse_fraction("--loss-tolerance", loss_tolerance) if loss_tolerance else None
    rules = Rules(default_noise=known_noise, loss_tolerance=loss_gap)
    source = context.get_parameter_source("tolerance")
    is_given = source is not None and source.name != "DEFAULT"  # if not, a workload's holds
    accepted = parse_fraction("--tolerance", tolerance) if is_given else None
    compared = compare_logs(baseline, candidate, accepted, rules, _load_workload(workload, config))
    if as_json:
        print_json(compared)
    else:
        print_variants(compared.variants)
        summary = summarise_variants(compared.variants)
        print_verdict(compared.verdict, summary, compared.cause, compared.warnings)
    raise exit_for(compared.verdict)

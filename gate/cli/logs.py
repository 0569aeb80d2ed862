"""Commands on logs that were made elsewhere: parse and compare."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli import options
from gate.cli.output import print_json, print_table
from gate.core.records import Reading

commands = Typer()

_EACH = "One launch's log. Give the option again for each further launch."


@commands.command()
def parse(
    logs: Annotated[
        list[Path], Argument(metavar="LOG...", help="One launch's: .out and .err, or each node's.")
    ],
    log_format: Annotated[
        str | None,
        Option("--format", metavar="NAME", help="Such as megatron. By default it is worked out."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Read a log's steps or figures, and what ended it."""
    from gate.run.compare_logs import parse_logs

    reading = parse_logs(logs, log_format)
    if not as_json:
        _print_reading(reading)
        return
    document = {
        "log_format": reading.log_format,
        "failure": reading.failure.kind if reading.failure else None,
        "failure_lines": reading.failure.lines if reading.failure else [],
        "steps": reading.steps,
        "points": reading.points,
    }
    print_json(document)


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
    as_json: options.JsonOption = False,
) -> None:
    """Judge launches from their logs, as a run does."""
    from gate.cli.display import exit_for, print_variants, print_verdict
    from gate.core.plan import Rules
    from gate.run.compare_logs import compare_logs

    def parse_fraction(option: str, text: str) -> float:
        return options.parse_option(option, "fraction", text)

    known_noise = parse_fraction("--noise", noise) if noise else None
    loss_gap = parse_fraction("--loss-tolerance", loss_tolerance) if loss_tolerance else None
    rules = Rules(default_noise=known_noise, loss_tolerance=loss_gap)
    compared = compare_logs(baseline, candidate, parse_fraction("--tolerance", tolerance), rules)
    if as_json:
        print_json(compared)
    else:
        print_variants(compared.variants)
        deciding = next(v for v in compared.variants if v.verdict == compared.verdict)
        name = f"{deciding.name}: " if len(compared.variants) > 1 else ""
        print_verdict(compared.verdict, name + deciding.summary, compared.cause, compared.warnings)
    raise exit_for(compared.verdict)

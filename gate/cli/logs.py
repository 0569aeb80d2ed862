"""Commands for logs that were made elsewhere."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from gate.cli.options import JsonOption, converted
from gate.cli.output import print_json, print_table

if TYPE_CHECKING:
    from gate.model.reading import Reading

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
    as_json: JsonOption = False,
) -> None:
    """Read a log's steps or figures, and what ended it."""
    from gate.review import outside_logs

    reading = outside_logs.parse(logs, log_format)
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
    def shown(*values: float | None) -> list[str]:
        return ["-" if value is None else f"{value:.8g}" for value in values]

    print(f"format: {reading.log_format or 'not known'}")
    if reading.steps:
        rows = (
            shown(
                step.step, step.seconds, step.tokens_per_s_per_gpu, step.tflops_per_gpu, step.loss
            )
            for step in reading.steps
        )
        print_table((">step", ">seconds", ">tok/s/GPU", ">TFLOPS/GPU", ">loss"), rows)
    if reading.points:
        points = ((point.name, *shown(point.value), point.unit) for point in reading.points)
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
    from gate.cli.verdicts import ending, print_variants, print_verdict
    from gate.model.plan import Rules
    from gate.review.outside_logs import compare_logs

    rules = Rules(
        default_noise=converted("--noise", "fraction", noise) if noise else None,
        loss_tolerance=converted("--loss-tolerance", "fraction", loss_tolerance)
        if loss_tolerance
        else None,
    )
    compared = compare_logs(
        baseline, candidate, converted("--tolerance", "fraction", tolerance), rules
    )
    if as_json:
        print_json(compared)
    else:
        print_variants(compared.variants)
        deciding = next(v for v in compared.variants if v.verdict == compared.verdict)
        name = f"{deciding.name}: " * (len(compared.variants) > 1)
        print_verdict(compared.verdict, name + deciding.summary, compared.cause, compared.warnings)
    raise ending(compared.verdict)

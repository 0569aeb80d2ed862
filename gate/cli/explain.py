"""`gate explain`: says why a candidate is slower, or where it hung."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from gate.cli.options import ConfigOption, JsonOption
from gate.cli.output import console, print_json, print_table
from gate.core.diagnosis import Diagnosis, SideDiagnosis
from gate.core.enums import Side
from gate.core.errors import InputError, input_error
from gate.diagnosis.outside_files import explain_files
from gate.report import time_spent
from gate.report.time_spent import PARTS, Bar, Figures
from gate.run.explain import read_explained
from gate.store.home import gate_home
from gate.verdict.metrics import format_figure

commands = Typer()

_PATH = "A file or a folder of traces, RCCL logs or dumps; repeatable."
_MOST_RANKS = 8
_GLYPHS, _BAR_WIDTH = "#=+.", 30  # one for each of PARTS


@commands.command()
def explain(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="An id, a part of one, a folder, or `last`.")
    ] = None,
    baseline: Annotated[list[Path] | None, Option(metavar="PATH", help=_PATH)] = None,
    candidate: Annotated[list[Path] | None, Option(metavar="PATH", help=_PATH)] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why a run was slow, or where it hung."""
    if run and (baseline or candidate):
        fix = "give a run alone, or put several files in a folder, or repeat --candidate"
        raise input_error("option", f"`{run}` would name a run, and files are named too", fix)
    if baseline and not candidate:
        fix = "give files that stand alone with --candidate"
        raise input_error("option", "--baseline needs --candidate", fix)
    if not candidate:
        _explain_run(run or "last", as_json)
    elif as_json:
        print_json(explain_files(baseline or (), candidate))
    else:
        _print_diagnosis(explain_files(baseline or (), candidate), Path())


def _explain_run(reference: str, as_json: bool) -> None:
    try:
        folder = gate_home().find(reference)
    except InputError:
        if not Path(reference).exists():
            raise
        fix = f"for files that were made elsewhere: gate explain --candidate {reference}"
        raise input_error("run", f"{reference} is not a run's folder", fix) from None
    result = read_explained(folder)
    old, new = (result.diagnosis.get(side, SideDiagnosis()) for side in Side)
    found = Diagnosis(result.explanation, old, new, result.diagnosis_notes)
    if as_json:
        print_json({"run": result.run, "verdict": result.verdict, **vars(found)})
        return
    console().print(f"{result.verdict.upper()}  {result.summary}")
    print()
    _print_diagnosis(found, folder.path)


def _print_diagnosis(found: Diagnosis, folder: Path) -> None:
    """Print the findings, most likely first, then the figures behind them."""
    screen = console()
    for number, each in enumerate(found.explanation, 1):
        screen.print(f"{number}. {each.summary}", style="bold")
        for line in each.details:
            screen.print(f"   {line}")
    if not found.explanation:
        screen.print("No cause found: nothing in the evidence stands out.", style="bold")
    sides = {Side.BASELINE: found.baseline, Side.CANDIDATE: found.candidate}
    figures = {str(side): own for side, own in sides.items() if own}
    _print_time_spent(figures)
    for table in time_spent.tables(figures):
        _print_heading(table.title)
        print_table(table.head, table.rows)
    traces = [(side, folder / name) for side, own in figures.items() for name in own.traces]
    lines = [f"The {side}'s trace: {file}" for side, file in traces if file.exists()]
    if lines or found.notes:
        print()
    for line in (*lines, *found.notes):
        screen.print(line, style="dim")


def _print_time_spent(figures: Figures) -> None:
    """Print a bar for each side and, below it, for those of its ranks that wait least."""
    means, ranks = time_spent.side_bars(figures), time_spent.rank_bars(figures)
    if not means:
        return
    bars = []
    for mean in means:
        own = ranks[mean.label]
        telling = sorted(own, key=lambda bar: bar.wait or 0)[:_MOST_RANKS] if len(own) > 1 else []
        bars += [(mean.label, mean), *((f"  {bar.label}", bar) for bar in own if bar in telling)]
    longest = max(bar.total for _, bar in bars)
    names = (f">{name} {glyph}" for name, glyph in zip(PARTS, _GLYPHS, strict=True))
    _print_heading(f"Where the time went, {time_spent.time_unit(figures)}")
    print_table(("", *names, ">waiting", ""), ((name, *_cells(x, longest)) for name, x in bars))


def _print_heading(text: str) -> None:
    print()
    console().print(text, style="bold")


def _cells(bar: Bar, longest: float) -> Sequence[str]:
    widths = (round(_BAR_WIDTH * part / longest) if longest else 0 for part in bar.parts)
    picture = "".join(glyph * width for glyph, width in zip(_GLYPHS, widths, strict=True))
    return *map(format_figure, bar.parts), format_figure(bar.wait), picture

"""A result on the terminal: the table first, the verdict last."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from gate.cli.output import VERDICT_STYLES, Done, console, print_json, print_table, verdict_text
from gate.judging.wording import change, figure
from gate.model.launch import Cause
from gate.model.result import EXIT_CODES, Bisection, Result, Score, VariantResult

_MOST_TESTS = 20


def conclude_with(result: Result, as_json: bool, report_only: bool = False) -> Done:
    if as_json:
        print_json(result)
    else:
        print_result(result)
    return ending(result.verdict, report_only)


def ending(verdict: str, report_only: bool = False) -> Done:
    return Done(0 if report_only and verdict == "regression" else EXIT_CODES[verdict])


def print_result(result: Result) -> None:
    screen = console()
    screen.print()
    if result.bisection:
        _print_probes(result.bisection)
    else:
        if result.baseline and result.candidate:
            same = " (A/A)" * result.same_build
            screen.print(f"{result.candidate.label} against {result.baseline.label}{same}")
        print_variants(result.variants)
    if result.scaled_down:
        screen.print("Scaled down, on the CPU: not a GPU's figures.", style="dim")
    if result.nodes:
        used = f"{', '.join(result.nodes)}; {result.node_hours:.2f} node-hours"
        screen.print(f"job {result.job_id} on {used}; run {result.run}", style="dim")
    waived = [f"`{name}` is waived: {reason}" for name, reason in result.waivers.items()]
    print_verdict(result.verdict, result.summary, result.cause, (*waived, *result.warnings))


def print_verdict(verdict: str, summary: str, cause: Cause | None, warnings: Sequence[str]) -> None:
    screen = console()
    for warning in warnings:
        screen.print(f"warning: {warning}", style="yellow")
    for line in cause.lines if cause else ():
        screen.print(f"  | {line}", style="dim")
    screen.print(Text.assemble((verdict.upper(), VERDICT_STYLES[verdict]), f"  {summary}"))


def print_variants(variants: Sequence[VariantResult]) -> None:
    measured = [variant for variant in variants if variant.tolerance is not None]
    if any(variant.baseline.launches or variant.candidate.launches for variant in measured):
        headings = ("variant", "verdict", "change", "", ">baseline", ">candidate")
        print_table(headings, (row for variant in measured for row in _rows(variant)))
    changed = [t for v in variants for t in v.tests if t.change not in ("passing", "skipped")]
    if changed:
        changed.sort(key=lambda test: test.change not in ("newly_failing", "gone"))
        rows = (
            (
                t.name,
                t.change.replace("_", " "),
                t.expectation.reason if t.expectation else t.message,
            )
            for t in changed[:_MOST_TESTS]
        )
        print_table(("test", "change", "why"), rows)
    if len(changed) > _MOST_TESTS:
        print(f"and {len(changed) - _MOST_TESTS} more; --json has them all")


def _figures(score: Score) -> dict[str, str | None]:
    timed = score.step_seconds if score.tokens_per_s_per_gpu is None else None
    values = {
        "tok/s/GPU": score.tokens_per_s_per_gpu,
        "s/step": timed,
        "TFLOPS/GPU": score.tflops_per_gpu,
        score.unit or "": score.value,
    }
    shown = {unit: figure(value) if value else None for unit, value in values.items()}
    return shown | {
        "MFU": f"{score.mfu:.1%}" if score.mfu else None,
        "launches": str(score.launches),
    }


def _rows(variant: VariantResult) -> list[tuple[str | Text, ...]]:
    old, new = _figures(variant.baseline), _figures(variant.candidate)
    units = [unit for unit in old | new if old.get(unit) or new.get(unit)]
    if variant.baseline.unit:
        units.remove("launches")  # one line for each of many points
    units.sort(key=lambda unit: unit == "launches")
    lead: list[str | Text] = [variant.name, verdict_text(variant.verdict), change(variant)]
    return [
        (*(lead if at == 0 else ("", "", "")), unit, old.get(unit) or "-", new.get(unit) or "-")
        for at, unit in enumerate(units)
    ]


def _print_probes(bisection: Bisection) -> None:
    styles = {"good": "green", "bad": "red", "skipped": "yellow", "untested": "dim"}
    rows = (
        (
            probe.build,
            Text(probe.status, style=styles[probe.status]),
            f"{probe.ratio - 1:+.1%}" if probe.ratio else "",
            probe.summary if probe.status == "skipped" else "",
        )
        for probe in bisection.probes
    )
    print_table(("build", "found", ">change", ""), rows)

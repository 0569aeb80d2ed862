"""A result on the terminal: the table first, the verdict last."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.status import Status
from rich.text import Text

from gate.cli.output import VERDICT_STYLES, Done, console, print_json, print_table, verdict_text
from gate.core.enums import EXIT_CODES, Verdict
from gate.core.plan import Build, Plan
from gate.core.records import Bisection, Cause, Progress, Result, Score, VariantResult
from gate.run.api import Callbacks
from gate.run.preview import PlannedLaunch, Preview
from gate.verdict.metrics import format_change, format_figure, plural
from gate.verdict.result import SAME_BUILD

_MOST_TESTS = 20


def conclude_with(result: Result, as_json: bool, report_only: bool = False) -> Done:
    if as_json:
        print_json(result)
    else:
        print_result(result)
    return ending(result.verdict, report_only)


def ending(verdict: Verdict, report_only: bool = False) -> Done:
    return Done(0 if report_only and verdict == Verdict.REGRESSION else EXIT_CODES[verdict])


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


def print_verdict(
    verdict: Verdict, summary: str, cause: Cause | None, warnings: Sequence[str]
) -> None:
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
    shown = {unit: format_figure(value) if value else None for unit, value in values.items()}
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
    lead: list[str | Text] = [variant.name, verdict_text(variant.verdict), format_change(variant)]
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


# A run in flight, on standard error: a live line on a terminal, plain lines under cron.


class _Screen:
    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.status = Status("", console=self.console, refresh_per_second=4)
        self._said: set[str] = set()

    def planned(self, plan: Plan) -> None:
        layout = plan.recipes[0].layout
        unit = "ranks on the CPU" if plan.gpu.upper() == "CPU" else "GPUs"
        shape = f"{plan.job.nodes} x {plan.launcher.gpus_per_node} {unit}"
        self._said.clear()
        self.console.print(
            f"{plan.workload} on {plan.cluster}, {shape}{f', {layout}' * bool(layout)}"
        )
        self.console.print(f"run {plan.run}", style="dim")
        same = not plan.bisect and plan.builds[0].identity == plan.builds[1].identity
        for note in (*plan.notes, *[SAME_BUILD] * same):
            self.console.print(note, style="dim")
        for warning in plan.warnings:
            self.console.print(f"warning: {warning}", style="yellow")

    def progress(self, progress: Progress) -> None:
        for line in progress.finished:
            self._say(line)
        if self.console.is_terminal:
            self.status.update(_bar(progress) + progress.describe().replace("[", r"\["))
        elif progress.activity != "comparing":
            self._say(progress.activity)

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.console.print(f"{time.strftime('%H:%M:%S')} {line}")


def _bar(progress: Progress, width: int = 20) -> str:
    if progress.step is None or not progress.steps:
        return ""
    done = min(width, width * progress.step // progress.steps)
    return f"[green]{'━' * done}[/][dim]{'━' * (width - done)}[/] "


@contextmanager
def live_display() -> Iterator[Callbacks]:
    screen = _Screen()
    with screen.status:
        yield Callbacks(screen.planned, screen.progress)


# A plan on the terminal.

_NODE_HOURS = {"one_pair": "for one pair", "three_pairs": "for three", "limit": "at most"}


def print_preview(preview: Preview) -> None:
    plan = preview.plan
    nodes = plural(plan.job.nodes, "node")
    print(f"{plan.workload} on {plan.cluster}: {nodes} x {plan.launcher.gpus_per_node}")
    print(f"baseline    {_build(plan.builds[0])}")
    print(f"candidate   {_build(plan.builds[1])}")
    if source := preview.source:
        print(f"script      {source.folder} in {source.git} at {source.commit}")
    if (image := plan.builds[0].image) and image.recipe:
        print(f"prepared    once, with {image.recipe.dockerfile} in {image.recipe.context}")
    for recipe in plan.recipes:
        for variant in recipe.variants:
            steps = plural(plan.launcher.steps, "step") if plan.launcher.steps else None
            facts = filter(None, (recipe.layout, steps, f"tolerance {100 * variant.tolerance:g}%"))
            print(f"variant     {variant.name}: {', '.join(facts)}")
    print(f"proofs      {', '.join(plan.rules.proofs) or 'none beyond reaching the end'}")
    hours = [f"{value:g} {_NODE_HOURS[key]}" for key, value in preview.node_hours.items() if value]
    print(f"node-hours  {', '.join(hours) or 'unlimited'}")
    for label, lines in (
        ("note", plan.notes),
        ("warning", plan.warnings),
        ("unresolved", preview.unresolved),
    ):
        for line in lines:
            print(f"{label:<11} {line}")
    print(f"\n--- The job script\n{preview.job_script}")
    print(f"--- Each launch is one step, which starts the gate's agent\n{_wrapped(preview.srun)}")
    for launch in preview.launches:
        print(
            f"\n--- {launch.recipe}, {launch.side}: what the first agent starts\n{_shown(launch)}"
        )


def _build(build: Build) -> str:
    facts = []
    if build.image:
        facts.append(" ".join(filter(None, (build.image.reference, build.image.digest))))
    if build.library:
        facts.append(f"every {build.library.name} replaced by {build.library.sha256[:12]}")
    return f"{build.label} ({'; '.join(facts)})" if facts else build.label


def _shown(launch: PlannedLaunch) -> str:
    if launch.in_container:
        return _wrapped(launch.command)
    lines = [f"{name}={shlex.quote(value)} \\" for name, value in launch.env.items()]
    return "\n".join([*lines, shlex.join(launch.command)])


def _wrapped(command: Sequence[str], width: int = 96) -> str:
    """An option stays on one line with its value."""
    parts: list[str] = []
    for word in map(shlex.quote, command):
        is_value = parts and parts[-1].startswith("-") and not {" ", "="} & set(parts[-1])
        parts.append(f"{parts.pop()} {word}" if is_value and not word.startswith("-") else word)
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) < width:
            lines[-1] += f" {part}"
        else:
            lines.append(f"  {part}")
    return " \\\n".join(lines)

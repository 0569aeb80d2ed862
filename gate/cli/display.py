"""Results, runs in flight and plans, as the terminal shows them."""

import shlex
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.status import Status
from rich.text import Text

from gate.builds.spec import join_digest, split_digest
from gate.cli.output import VERDICT_STYLES, Done, console, print_json, print_table, verdict_text
from gate.core.enums import EXIT_CODES, Verdict
from gate.core.naming import describe, describe_build, describe_sides
from gate.core.plan import UNNAMED, Build, Plan, Recipe
from gate.core.records import Bisection, Cause, ComparedTest, Progress, Result, VariantResult
from gate.core.text import printable
from gate.report.ranking import tabulate_rankings
from gate.report.triage import state_age, state_symptom, triage_lines
from gate.run.api import Callbacks
from gate.run.preview import PlannedLaunch, Preview
from gate.verdict.metrics import Detail, format_change, plural, shown_figures
from gate.verdict.result import SAME_BUILD
from gate.verdict.sides import describe_derived

_MOST_TESTS = 20
_NODE_HOURS = {"one_pair": "for one pair", "three_pairs": "for three", "limit": "at most"}


def conclude_with(
    result: Result, as_json: bool, report_only: bool = False, standing: Sequence[str] = ()
) -> Done:
    """Print a result, and return the exception that ends the command with its status."""
    if as_json:
        print_json(result)
    else:
        print_result(result, standing)
    return exit_for(result.verdict, report_only)


def exit_for(verdict: Verdict, report_only: bool = False) -> Done:
    """Return the exception that ends the command with this verdict's status."""
    return Done(0 if report_only and verdict == Verdict.REGRESSION else EXIT_CODES[verdict])


def print_result(result: Result, standing: Sequence[str] = ()) -> None:
    """Print the table first and the verdict last. `standing` tells of the workload's state."""
    screen = console()
    screen.print()
    if result.bisection:
        _print_probes(result.bisection)
    elif result.candidates:
        _print_rankings(result)
    else:
        _print_comparison(result)
    for line in _describe_request(result):
        screen.print(line, soft_wrap=True)
    if result.scaled_down:
        screen.print("Scaled down, on the CPU: not a GPU's figures.", style="dim")
    if result.nodes:
        used = f"{', '.join(result.nodes)}; {result.node_hours or 0:.2f} node-hours"
        screen.print(f"job {result.job_id} on {used}; run {result.run}", style="dim")
    if age := state_age(result):
        screen.print(f"{age.capitalize()}: {state_symptom(result)}", style="bold")
    for line in triage_lines(result):
        screen.print(line, soft_wrap=True)  # a command or a link must stay in one piece
    for line in standing:
        screen.print(line, style="bold", soft_wrap=True)
    waived = [f"`{name}` is waived: {reason}" for name, reason in result.waivers.items()]
    print_verdict(result.verdict, result.summary, result.cause, (*waived, *result.warnings))


def _print_comparison(result: Result) -> None:
    screen = console()
    if result.baseline and result.candidate:
        same = " (A/A)" if result.same_build else ""
        baseline, candidate = describe_sides(result.baseline, result.candidate)
        screen.print(f"{candidate} against {baseline}{same}")
    for line in result.derived:
        screen.print(f"differs: {line}")
    print_variants(result.variants)


def _describe_request(result: Result) -> Iterator[str]:
    if result.label or result.url:
        yield " ".join(filter(None, (result.label, result.url)))
    if result.quick:
        yield f"A quick run ({', '.join(result.quick)}): later runs learn nothing from it."
    if result.left_out:
        yield f"Left out: {', '.join(result.left_out)}."


def print_verdict(
    verdict: Verdict, summary: str, cause: Cause | None, warnings: Sequence[str]
) -> None:
    """Print the warnings, the cause's log lines and the verdict's line."""
    screen = console()
    for warning in warnings:
        if f"{warning.capitalize()}." not in summary:
            screen.print(f"warning: {warning}", style="yellow")
    for line in cause.lines if cause else ():
        screen.print(f"  | {line}", style="dim")
    word = verdict.upper(), VERDICT_STYLES.get(verdict, "")
    screen.print(Text.assemble(word, f"  {printable(summary)}"))


def print_variants(variants: Sequence[VariantResult]) -> None:
    """Print the variants' figures, and the tests that changed."""
    measured = [variant for variant in variants if variant.tolerance is not None]
    if any(variant.baseline.launches or variant.candidate.launches for variant in measured):
        headings = ("variant", "verdict", "change", "", ">baseline", ">candidate")
        print_table(headings, (row for variant in measured for row in _variant_rows(variant)))
    changed = [t for v in variants for t in v.tests if t.change not in ("passing", "skipped")]
    if changed:
        changed.sort(key=lambda test: test.change not in ("newly_failing", "gone"))
        print_table(("test", "change", "why"), map(_test_row, changed[:_MOST_TESTS]))
    if len(changed) > _MOST_TESTS:
        print(f"and {len(changed) - _MOST_TESTS} more; --json has them all")


def _test_row(test: ComparedTest) -> tuple[str, ...]:
    why = test.expectation.reason if test.expectation else test.message
    return test.name, test.change.replace("_", " "), why


def _variant_rows(variant: VariantResult) -> list[tuple[str | Text, ...]]:
    """Return a row for each figure that either side has; the first also gives the verdict."""
    old, new = (
        {
            figure.caption: figure.number
            for figure in shown_figures(score, Detail.FULL, variant.baseline)
        }
        for score in (variant.baseline, variant.candidate)
    )
    cells = [(name, old.get(name, "-"), new.get(name, "-")) for name in old | new]
    if not variant.baseline.unit:  # each of many points gets one line only
        cells.append(("launches", str(variant.baseline.launches), str(variant.candidate.launches)))
    lead: list[str | Text] = [variant.name, verdict_text(variant.verdict), format_change(variant)]
    return [(*(("", "", "") if at else lead), *row) for at, row in enumerate(cells)]


def _print_probes(bisection: Bisection) -> None:
    styles = {"good": "green", "bad": "red", "skipped": "yellow", "untested": "dim"}
    rows = (
        (
            describe(probe.build, None, probe.library_version),
            Text(printable(probe.status), style=styles.get(probe.status, "")),
            f"{probe.ratio - 1:+.1%}" if probe.ratio else "",
            probe.summary if probe.status == "skipped" else "",
        )
        for probe in bisection.probes
    )
    print_table(("build", "found", ">change", ""), rows)


def _print_rankings(result: Result) -> None:
    baseline = describe_build(result.baseline) if result.baseline else "the baseline"
    tables = tabulate_rankings(result)
    for at, (name, rows) in enumerate(tables.items()):
        title = f"{plural(len(rows), 'candidate')} against {baseline}"
        console().print(title if name == UNNAMED else f"{name}: {title}")
        headings = (">#", "candidate", "verdict", "change", ">measured", ">launches", "")
        print_table(headings, ((*row[:2], verdict_text(row.verdict), *row[3:]) for row in rows))
        if at + 1 < len(tables):
            console().print()


# A run in flight


class _Screen:
    """A run in flight, on standard error: a live line on a terminal, plain lines under cron."""

    def __init__(self) -> None:
        self.console = console(stderr=True)
        self.status = Status("", console=self.console, refresh_per_second=4)
        self._printed_lines: set[str] = set()

    def show_plan(self, plan: Plan) -> None:
        layout = plan.recipes[0].layout if plan.sweep else _describe_layouts(plan.recipes[0])
        unit = "ranks on the CPU" if plan.gpu.upper() == "CPU" else "GPUs"
        shape = f"{plan.job.nodes} x {plan.launcher.gpus_per_node} {unit}"
        self._printed_lines.clear()
        facts = f"{plan.workload} on {plan.cluster}", shape, layout
        self.console.print(", ".join(filter(None, facts)))
        self.console.print(f"run {plan.run}", style="dim")
        for note in plan.notes:
            self.console.print(note, style="dim")
        if not plan.is_search and plan.builds[0].identity == plan.builds[1].identity:
            self.console.print(SAME_BUILD, style="dim")
        for line in () if plan.is_search else _differences(plan):
            self.console.print(f"differs: {line}")
        for warning in plan.warnings:
            self.console.print(f"warning: {warning}", style="yellow")

    def show_progress(self, progress: Progress) -> None:
        for line in progress.finished:
            self._print_once(line)
        if self.console.is_terminal:
            self.status.update(Text.from_markup(_bar(progress)) + printable(progress.describe()))
        elif progress.activity != "comparing":
            self._print_once(progress.activity)

    def _print_once(self, line: str) -> None:
        if line not in self._printed_lines:
            self._printed_lines.add(line)
            self.console.print(f"{time.strftime('%H:%M:%S')} {line}")


def _bar(progress: Progress, width: int = 20) -> str:
    if progress.step is None or not progress.steps:
        return ""
    done = min(width, width * progress.step // progress.steps)
    return f"[green]{'━' * done}[/][dim]{'━' * (width - done)}[/] "


@contextmanager
def live_display() -> Iterator[Callbacks]:
    """Yield the callbacks that show a run's progress while the block lasts."""
    screen = _Screen()
    with screen.status:
        yield Callbacks(screen.show_plan, screen.show_progress)


# A plan


def print_preview(preview: Preview) -> None:
    """Print what `gate plan` shows: the builds, the cost, the job script and each command."""
    plan = preview.plan
    nodes = plural(plan.job.nodes, "node")
    print(f"{plan.workload} on {plan.cluster}: {nodes} x {plan.launcher.gpus_per_node}")
    print(f"baseline    {_describe_build(plan.builds[0])}")
    print(f"candidate   {_describe_build(plan.builds[1])}")
    for line in _differences(plan):
        print(f"differs     {line}")
    if source := preview.source:
        print(f"script      {source.folder} in {source.git} at {source.commit}")
    if (image := plan.builds[0].image) and image.recipe:
        print(f"prepared    once, with {image.recipe.dockerfile} in {image.recipe.context}")
    for recipe in plan.recipes:
        for variant in recipe.variants:
            steps = plural(plan.launcher.steps, "step") if plan.launcher.steps else None
            tolerance = f"tolerance {100 * variant.tolerance:g}%"
            facts = filter(None, (_describe_layouts(recipe), steps, tolerance))
            print(f"variant     {variant.name}: {', '.join(facts)}")
    print(f"proofs      {', '.join(plan.rules.proofs) or 'none beyond reaching the end'}")
    hours = [f"{value:g} {_NODE_HOURS[key]}" for key, value in preview.node_hours.items() if value]
    print(f"node-hours  {', '.join(hours) or 'unlimited'}")
    for label, lines in (
        ("label", filter(None, (plan.label, plan.url))),
        ("quick", plan.quick),
        ("note", plan.notes),
        ("warning", plan.warnings),
        ("unresolved", preview.unresolved),
    ):
        for line in lines:
            print(f"{label:<11} {line}")
    print(f"\n--- The job script\n{preview.job_script}")
    print(
        f"--- Each launch is one job step, with a task on each node\n{_wrap_command(preview.srun)}"
    )
    for launch in preview.launches:
        print(f"\n--- {launch.recipe}, {launch.side}: what starts on the first node")
        for note in launch.notes:
            print(textwrap.fill(note, 98, initial_indent="# ", subsequent_indent="# "))
        print(_launch_command(launch))


def _describe_build(build: Build) -> str:
    facts = []
    if build.image:
        facts.append(" ".join(filter(None, (build.image.reference, build.image.digest))))
    if build.library:
        facts.append(f"every {build.library.name} replaced by {build.library.sha256[:12]}")
        facts += filter(None, (build.library.version, build.library.commit))
    return f"{build.label} ({'; '.join(facts)})" if facts else build.label


def _describe_layouts(recipe: Recipe) -> str | None:
    """Return the layout, or both sides' where they differ."""
    own = recipe.for_build(1).layout
    return own if own == recipe.layout else f"{own} against {recipe.layout}"


def _differences(plan: Plan) -> Iterator[str]:
    """Yield a line for each difference in image, library and variables, and for what follows."""
    old, new = map(_parts, plan.builds[:2])
    for name in old | new:
        before, after = (side.get(name, f"no {name}") for side in (old, new))
        if before != after:
            yield f"the baseline has {before}, the candidate {after}"
    yield from describe_derived(plan, 1)


def _parts(build: Build) -> dict[str, str]:
    """Describe a build's image, library and variables, each under its name."""
    parts = {}
    if image := build.image:
        parts["image"] = f"image {join_digest(split_digest(image.reference)[0], image.digest)}"
    parts["RCCL library"] = "the image's own library"
    if library := build.library:
        facts = "library", library.version, library.commit, Path(library.folder).name[:12]
        parts["RCCL library"] = " ".join(filter(None, facts))
    return parts | {name: f"{name}={shlex.quote(value)}" for name, value in build.env.items()}


def _launch_command(launch: PlannedLaunch) -> str:
    if launch.in_container:
        return _wrap_command(launch.command)
    lines = [f"{name}={shlex.quote(value)} \\" for name, value in launch.env.items()]
    return "\n".join([*lines, shlex.join(launch.command)])


def _wrap_command(command: Sequence[str], width: int = 96) -> str:
    """Break a command into lines. An option stays on one line with its value."""
    parts: list[str] = []
    for word in map(shlex.quote, command):
        wants_value = parts and parts[-1].startswith("-") and not {" ", "="} & set(parts[-1])
        parts.append(f"{parts.pop()} {word}" if wants_value and not word.startswith("-") else word)
    lines = [parts[0]]
    for part in parts[1:]:
        if len(lines[-1]) + len(part) < width:
            lines[-1] += f" {part}"
        else:
            lines.append(f"  {part}")
    return " \\\n".join(lines)

"""What `gate history` prints for people."""

from collections.abc import Iterator

from rich.text import Text

from gate.cli.output import print_table, verdict_text
from gate.core.naming import describe_build
from gate.core.plan import UNNAMED
from gate.core.records import VariantResult
from gate.core.text import printable
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by
from gate.trends.history import History
from gate.trends.scaling import Scaling
from gate.verdict.metrics import Detail, format_figure, shown_figures

_VARIANTS_SHOWN = 3
_RUN_HEADINGS = (
    "run",
    "cluster",
    ">nodes",
    "owner",
    "verdict",
    "against the baseline",
    "candidate",
)
_SCALE_HEADINGS = ("variant", ">nodes", ">GPUs", ">median", ">efficiency", ">runs", "last", "")


def print_history(found: History, most: int) -> None:
    """Print the newest `most` runs, and then what all of them show together."""
    if not found.runs:
        print("There are no such runs yet.")
        return
    print_table((*_RUN_HEADINGS, ""), map(_run_row, found.runs[-most:]))
    if len(found.runs) > most:
        print(f"These are the newest {most} of {len(found.runs)} runs; --last shows more.")
    # A table of collectives has dozens of sizes, and none has an efficiency.
    has_one_workload = len({run.workload for run in found.runs}) == 1
    _print_scaling([table for table in found.scaling if table.per_gpu or has_one_workload])
    sections = {
        "What changed": [change.summary for change in found.fingerprint_changes[-most:]],
        "Alerts that have ended": [alert.summary for alert in found.past_alerts[-most:]],
        "Alerts": [f"{alert.kind}: {alert.summary}" for alert in found.alerts] or ["None."],
        "Slow nodes": [node.summary for node in found.slow_nodes],
    }
    for heading, lines in sections.items():
        if lines:
            print(f"\n{heading}", *map(printable, lines), sep="\n  ")


def _run_row(run: PastRun) -> tuple[str | Text, ...]:
    shown = [_variant_cell(variant) for variant in run.variants]
    if len(shown) > _VARIANTS_SHOWN:
        worst_first = sorted(run.variants, key=lambda variant: variant.ratio or float("inf"))
        shown = [*map(_variant_cell, worst_first[:_VARIANTS_SHOWN]), "..."]
    figures = ", ".join(filter(None, shown))
    marks = (
        run.schedule,
        " ".join(filter(None, (run.label, run.url))),
        run.cause.kind if run.cause else None,
        "scaled down" if run.scaled_down else None,
        *run.marks,
    )
    build = describe_build(run.candidate) if run.candidate else ""
    build = f"best: {run.candidates[0].build}" if run.candidates else build
    head = run.run, run.cluster, str(run.scale or "-"), run.owner or "-"
    return *head, verdict_text(run.outcome), figures, build, "; ".join(filter(None, marks))


def _variant_cell(variant: VariantResult) -> str:
    """Give the candidate's figures, with the change in place of its speed where there is one."""
    figures = shown_figures(variant.candidate, Detail.LINE)
    parts = [str(each) for each in figures if not (variant.ratio and each.metric.speed_rank)]
    if variant.ratio:
        parts.insert(0, f"{variant.ratio - 1:+.1%}")
    return f"{variant.name} {' / '.join(parts)}" if parts else ""


def _print_scaling(tables: list[Scaling]) -> None:
    """Print one table for the variants that share a workload, a cluster and a build."""
    groups = group_by(tables, lambda each: f"{each.workload} on {each.cluster}, {each.caption}")
    for title, alike in groups.items():
        print(f"\nBy scale: {printable(title)}")
        print_table(_SCALE_HEADINGS, (row for table in alike for row in _scale_rows(table)))


def _scale_rows(table: Scaling) -> Iterator[tuple[str, ...]]:
    name = "-" if table.variant == UNNAMED else table.variant
    for point in table.scales:
        scale = str(point.nodes), str(point.gpus or "-")
        figure = f"{format_figure(point.value)} {table.unit}"
        yield name, *scale, figure, point.percent, str(point.runs), point.date, point.note

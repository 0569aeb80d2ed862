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
from gate.trends.events import list_events
from gate.trends.history import History
from gate.trends.scaling import Scaling
from gate.trends.state import TrackState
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
    "notes",
)
_STATE_HEADINGS = ("state", "workload", "cluster", ">nodes", "schedule", "why")
_SCALE_HEADINGS = ("variant", ">nodes", ">GPUs", ">median", ">efficiency", ">runs", "last", "")


def print_history(found: History, most: int) -> None:
    """Print the newest `most` runs, and then what all of them show together."""
    if found.runs:
        print_table(_RUN_HEADINGS, map(_run_row, found.runs[-most:]))
    else:
        print("There are no such runs yet.")
    if len(found.runs) > most:
        print(f"These are the newest {most} of {len(found.runs)} runs; --last shows more.")
    # A table of collectives has dozens of sizes, and none has an efficiency.
    has_one_workload = len({run.workload for run in found.runs}) == 1
    _print_scaling([table for table in found.scaling if table.per_gpu or has_one_workload])
    past = [event.summary for event in list_events(found) if event.ended]
    alerts = [f"{alert.kind}: {alert.summary}" for alert in found.alerts]
    sections = {
        "What changed": _newest([each.summary for each in found.fingerprint_changes], most),
        "Incidents and alerts that have ended": _newest(past[::-1], most),
        "Alerts": alerts or (["None."] if found.runs else []),
        "Slow nodes": [node.summary for node in found.slow_nodes],
        "With no verdict": [f"{run.run}: {run.summary}" for run in found.in_flight],
    }
    for heading, lines in sections.items():
        if lines:
            print(f"\n{heading}", *map(printable, lines), sep="\n  ")
    if found.states:  # last, where a terminal leaves it in sight
        print("\nNow")
        print_table(_STATE_HEADINGS, map(_state_row, found.states))


def _newest(lines: list[str], most: int) -> list[str]:
    """Keep the last lines, and count the others."""
    earlier = len(lines) - most
    return [f"{earlier} earlier; --last shows more.", *lines[-most:]] if earlier > 0 else lines


def _state_row(state: TrackState) -> tuple[str | Text, ...]:
    track = state.track
    place = track.workload, track.cluster, str(track.nodes or "-")
    word = verdict_text(state.state)
    if state.needs_attention and not word.style:
        word.style = "bold yellow"
    return word, *place, track.source or "-", " ".join(state.sentences)


def _run_row(run: PastRun) -> tuple[str | Text, ...]:
    is_short = len(run.variants) <= _VARIANTS_SHOWN
    shown = [_variant_cell(variant, is_short) for variant in run.variants]
    if not is_short:
        worst_first = sorted(run.variants, key=lambda v: (not v.cause, v.ratio or float("inf")))
        shown = [*(_variant_cell(v, False) for v in worst_first[:_VARIANTS_SHOWN]), "..."]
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
    outcome = verdict_text(run.outcome) if run.counts else Text(run.outcome, style="dim")
    return *head, outcome, figures, build, "; ".join(filter(None, marks))


def _variant_cell(variant: VariantResult, has_room: bool) -> str:
    """Give the change and the candidate's figures. A speed stays only in a unit of its own."""
    figures = shown_figures(variant.candidate, Detail.LINE)
    keeps_speed = not variant.ratio or (has_room and variant.candidate.unit is not None)
    parts = [str(each) for each in figures if keeps_speed or not each.metric.speed_rank]
    if variant.ratio:
        parts.insert(0, f"{variant.ratio - 1:+.1%}")
    if variant.cause:
        parts.insert(0, f"failed ({variant.cause.kind.replace('_', ' ')})")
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

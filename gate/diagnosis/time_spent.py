"""Where the time went: the traces of one launch a side, reduced on their nodes and compared.

ROCm's profiler can lose kernels or stretch them, so figures that do not fit the step time are shown
with a note, and explain nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from gate.core.diagnosis import Diagnosis, Explanation, SideDiagnosis
from gate.core.enums import Side
from gate.core.errors import input_error
from gate.core.records import Launch
from gate.core.text import list_some, name_ranks
from gate.diagnosis.base import Collector, Evidence, Sides, Task, read_records, write_records
from gate.diagnosis.traces.comparing import explain_alone, explain_change
from gate.diagnosis.traces.matching import TracedSide
from gate.diagnosis.traces.reading import is_trace, read_pieces
from gate.diagnosis.traces.reducing import RankTrace, reduce_trace
from gate.verdict.metrics import format_figure, steady_seconds

RAW_TRACE = "trace.json.gz"  # in a traced launch's folder
_HOW_TO_TRACE = (
    "Have the workload's command write a PyTorch trace into $GATE_OUTPUT when GATE_TRACE is 1, "
    "or skip this launch with `explain: false`."
)
_LEAST_BUSY, _MOST_COMPUTE = 0.5, 1.5  # as shares of the step time in the logs
_MOST_OVERRUN = _MOST_EARLIER = 0.05  # as shares of the GPU's work
_SLOWED = 1.5  # a step under the profiler, against one without


def _gather(task: Task) -> Iterator[bytes]:
    """Reduce the traces that the task wrote, keep the launch's first, and remove them all."""
    files = [file for file in sorted(task.output.rglob("*.json*")) if file.is_file()]
    files = [file for file in files if is_trace(file)]
    first = task.rank * (1 if task.settings.task_per_gpu else len(files))
    traces = {file: reduce_trace(file, task.node, first + at) for at, file in enumerate(files)}
    usable = [file for file in files if not traces[file].problem]
    if usable and task.rank == 0:
        task.keep(RAW_TRACE, read_pieces(min(usable, key=lambda f: traces[f].timeline.rank)))
    for file in files:
        file.unlink()
    return write_records(traces.values())


def _adopt(files: Sequence[Path]) -> Iterator[bytes]:
    traces = [reduce_trace(file, None, at) for at, file in enumerate(files)]
    if all(trace.problem for trace in traces):
        cause = f"the trace {files[0]} cannot be used: {traces[0].problem}"
        raise input_error("evidence", cause, "copy it again, or record another")
    return write_records(traces)


def _compare(sides: Sides) -> Diagnosis:
    notes: list[str] = []
    evidence = {Side.BASELINE: sides.baseline, Side.CANDIDATE: sides.candidate}
    traced: dict[Side, TracedSide] = {}
    figures: dict[Side, SideDiagnosis] = {}
    for side, own in evidence.items():
        if own and (traces := _read_traces(side, own[-1], notes)):
            found = TracedSide(traces)
            figures[side] = replace(found.figures(), traces=_find_raw_trace(own[-1]))
            notes += _note_limits(side, found)
            measured = [launch for launch in sides.measured if launch.side == side]
            if _fits_step_time(side, found, measured, notes):
                traced[side] = found
    explanation: tuple[Explanation, ...] = ()
    old, new = traced.get(Side.BASELINE), traced.get(Side.CANDIDATE)
    if old and new and _are_comparable(old, new, notes):
        explanation = explain_change(old, new, not _overruns(old) and not _overruns(new))
    elif new:
        explanation = explain_alone(new)
    return Diagnosis(
        explanation, figures.get(Side.BASELINE), figures.get(Side.CANDIDATE), tuple(notes)
    )


def _read_traces(side: Side, evidence: Evidence, notes: list[str]) -> list[RankTrace]:
    """Return a usable trace for each rank that has one, and note what is left out."""
    traces = sorted(read_records(evidence, RankTrace), key=lambda trace: trace.file)
    launch = evidence.launch
    if launch and launch.failure and not traces:
        notes.append(f"The {side}'s traced launch {launch.failure.message}.")
    elif not traces:
        notes.append(f"The {side}'s traced launch wrote no trace. {_HOW_TO_TRACE}")
    notes += [f"The {side}'s {t.file} is left out: {t.problem}." for t in traces if t.problem][:1]
    # A profiler's later cycle has a later name, and is further from the warm-up.
    by_rank = {trace.timeline.rank: trace for trace in traces if not trace.problem}
    if others := [t.file for t in traces if not t.problem and by_rank[t.timeline.rank] is not t]:
        notes.append(f"The {side} has further traces of the same ranks: {list_some(others)}.")
    return list(by_rank.values())


def _find_raw_trace(evidence: Evidence) -> tuple[str, ...]:
    if not evidence.folder or not (evidence.folder / RAW_TRACE).exists():
        return ()
    return (f"{evidence.folder.parent.name}/{evidence.folder.name}/{RAW_TRACE}",)


def _note_limits(side: Side, traced: TracedSide) -> Iterator[str]:
    traces = traced.traces
    world = max(trace.world_size or 0 for trace in traces)
    if len(traces) < world and traced.collectives:
        which = name_ranks({trace.timeline.rank: None for trace in traces})
        yield f"The {side} has traces of {which} of {world}, so its transfers may include waiting."
    earlier = median(trace.earlier_ms for trace in traces)
    if earlier > _MOST_EARLIER * median(map(_busy_ms, traces)):
        yield (
            f"The {side}'s timeline includes {format_figure(earlier)} ms of work that was launched "
            "before its trace began. Kernels and collectives are compared without it."
        )
    if _overruns(traced):
        yield f"The {side}'s kernels overrun the next ones of their streams, so none is compared."


def _busy_ms(trace: RankTrace) -> float:
    timeline = trace.timeline
    return timeline.compute_ms + timeline.exposed_comm_ms + timeline.exposed_copy_ms


def _overruns(traced: TracedSide) -> bool:
    return any(trace.overrun_ms > _MOST_OVERRUN * _busy_ms(trace) for trace in traced.traces)


def _fits_step_time(
    side: Side, traced: TracedSide, measured: Sequence[Launch], notes: list[str]
) -> bool:
    """Tell whether the traces account for the step time that the side's logs gave."""
    seconds = [took for launch in measured for took in steady_seconds(launch)]
    if not seconds or not traced.has_steps:
        return True
    logged = 1000 * median(seconds)
    # A late rank idles, and the others then wait in their collectives: so the busiest counts.
    busy = max((_busy_ms(t) - t.earlier_ms) / len(t.step_ms) for t in traced.traces)
    compute = median(sum(sum(k.ms) for k in t.kernels) / len(t.step_ms) for t in traced.traces)
    compute = min(compute, median(t.timeline.compute_ms / len(t.step_ms) for t in traced.traces))
    if traced.on_gpu and (busy < _LEAST_BUSY * logged or compute > _MOST_COMPUTE * logged):
        work = format_figure(busy if busy < logged else compute)
        notes.append(
            f"The {side}'s traces are not trusted: they have {work} ms of GPU work a step, and a "
            f"step took {format_figure(logged)} ms by its logs."
        )
        return False
    if (factor := median(traced.step_ms) / logged) > _SLOWED:
        notes.append(f"Under the profiler, the {side}'s steps took {factor:.1f} times as long.")
    return True


def _are_comparable(old: TracedSide, new: TracedSide, notes: list[str]) -> bool:
    """Tell whether both sides show the same work. Without steps, only equal counts can say so."""
    if old.on_gpu != new.on_gpu:
        notes.append("The traces are not compared: only one side's are of a GPU.")
        return False
    fewer, more = sorted(
        median(sum(kernel.calls for kernel in trace.kernels) for trace in side.traces)
        for side in (old, new)
    )
    if (old.has_steps and new.has_steps) or (old.steps == new.steps and more <= 1.25 * fewer):
        return True
    notes.append("The traces are not compared: they differ in length, and not all mark steps.")
    return False


COLLECTOR = Collector(
    name="time-spent",
    traced=True,
    gather=_gather,
    gives_records=True,
    recognises=is_trace,
    adopt=_adopt,
    compare=_compare,
)

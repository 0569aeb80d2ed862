"""Completes a run's result with what its collectors find between the two sides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gate.core.enums import Side, Verdict
from gate.core.errors import internal_error
from gate.core.records import Explanation, Result
from gate.core.rundir import RunFolder
from gate.diagnosis import COLLECTORS
from gate.diagnosis.base import Collector
from gate.verdict.metrics import sentence
from gate.verdict.result import conclude, shown_candidate
from gate.verdict.variants import RunState


def explain_run(folder: RunFolder, state: RunState) -> Result:
    """Return the run's result with its explanation. Every result.json is made here."""
    result = conclude(state)
    found: list[Explanation] = []
    for collector in COLLECTORS:
        try:
            found += _compare(collector, folder, state)
        except Exception as error:  # noqa: BLE001  # odd evidence must not cost the verdict
            warning = f"the evidence `{collector.name}` cannot be compared: {error!r}"
            result = replace(result, warnings=(*result.warnings, warning))
    return replace(result, explanation=tuple(dict.fromkeys(found)))


def explain_or_fail(folder: RunFolder, state: RunState) -> Result:
    """Return the run's result or, if working it out raises, an `error` that says so."""
    try:
        return explain_run(folder, state)
    except Exception as error:  # noqa: BLE001  # a run must end; `gate rescore` can try again
        plan, cause = state.plan, internal_error(error).cause
        job_id, nodes = next(((a.job_id, a.nodes) for a in state.allocations[-1:]), (None, ()))
        failed = Result(plan.run, plan.workload, plan.cluster, job_id, nodes, Verdict.ERROR, cause)
        summary = sentence(cause.message)
        return replace(failed, summary=summary, created=plan.created, schedule=plan.schedule)


def _compare(collector: Collector, folder: RunFolder, state: RunState) -> Iterator[Explanation]:
    """Give the collector the evidence of each side's last launch, for every recipe."""
    candidate = shown_candidate(state)
    for recipe in state.plan.recipes:
        last = {launch.side: launch for launch in state.launches_of(candidate, recipe)}
        evidence = {side: folder.evidence_by_node(last[side], collector.name) for side in last}
        if len(last) == len(Side) and any(evidence.values()):
            yield from collector.compare(evidence[Side.BASELINE], evidence[Side.CANDIDATE])

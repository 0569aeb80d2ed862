"""What a message says of its workloads' state, so that it agrees with the overview."""

from collections.abc import Iterator
from dataclasses import replace

from gate.config.site import Site
from gate.core.naming import describe_build
from gate.core.records import Result
from gate.report.summary import Summary
from gate.report.triage import state_symptom
from gate.store.home import Home
from gate.store.past_runs import PastRun
from gate.trends.history import load_present
from gate.trends.state import BAD, DRIFT, TrackState

# What a title gains, the most urgent first.
_OVER = "the incident is over"
_MARKS = ("still red", "still failing", _OVER, DRIFT)


def add_standing(summary: Summary, home: Home, site: Site | None = None) -> Summary:
    """Add what the runs' own verdicts do not tell: an incident that they end, or leave open."""
    found: dict[str, str] = {}  # each sentence, with its mark
    own = [result for result in summary.results if not result.is_search]
    # A pull request answers for its own build, and somebody's red experiment is nothing to it.
    is_labelled = not summary.is_schedule and any(result.label or result.url for result in own)
    for workload, cluster in dict.fromkeys((result.workload, result.cluster) for result in own):
        try:
            states = load_present(home, workload, cluster, site).states
        except OSError:
            continue  # the verdict must go out all the same
        for state in states:
            if state.is_regular or not is_labelled:
                found |= _describe_state(state, own)
    said = "\n".join(summary.warnings)  # a schedule names its alerts itself
    lines = [line for line in found if line not in said]
    is_marked = summary.verdict not in BAD and not is_labelled
    marks = [mark for mark in _MARKS if mark in found.values() and is_marked]
    return replace(summary, standing=tuple(lines), title_marks=tuple(marks))


def _describe_state(state: TrackState, results: list[Result]) -> Iterator[tuple[str, str]]:
    ids, name = {result.run for result in results}, state.track.name
    for incident in state.incidents:
        if incident.ended_by and incident.ended_by.run in ids and not state.open_incident:
            dates = incident.describe_dates()
            yield f"The incident is over: {name} was {incident.word} {dates}.", _OVER
    if state.retired:
        return
    if (lasting := state.open_incident) and lasting.latest.run not in ids:
        mark = f"still {lasting.word}"
        what = "a scheduled run" if state.track.schedule else "a later run"
        start = f"Apart from this run, {name} is {mark} {lasting.describe_dates()}"
        yield f"{start}: {_describe_trouble(lasting.latest)}. That lasts until {what} passes.", mark
    elif state.state == DRIFT and state.runs[-1].run in ids:
        yield from ((alert.summary, DRIFT) for alert in state.slowdowns)


def _describe_trouble(run: PastRun) -> str:
    """Say what failed in another run. Its "the candidate" would be taken for the reader's."""
    if run.candidate and (symptom := state_symptom(run)):
        return f"{symptom} with {describe_build(run.candidate)}"
    return f"the cause is `{run.cause.kind}`" if run.cause else f"see the run {run.run}"

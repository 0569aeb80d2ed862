"""Which tests of each suite pass on each cluster, and why the others do not."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import takewhile
from typing import NamedTuple

from gate.core.errors import GateError
from gate.core.plan import UNNAMED, Plan
from gate.core.records import ComparedTest, Expectation, Result
from gate.core.rundir import load_if_present
from gate.core.text import list_some, printable
from gate.store.home import Home
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by
from gate.trends.history import Present
from gate.trends.state import TrackState
from gate.verdict.metrics import plural
from gate.verdict.suites import NOT_ENABLED, PASSING, expectation_for

# An underscore within a word, and brackets with no address after them, are plain text already.
_MARKUP = re.compile(r"[\\|`*<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(")


@dataclass(frozen=True)
class Standing:
    """How one test does on one cluster."""

    status: str  # passed, failed, flaky, gone, absent, no_results, or that of its expectation
    reason: str = ""
    ticket: str | None = None


@dataclass(frozen=True)
class Tally:
    """How many of a suite's tests pass on one cluster."""

    cluster: str
    gpu: str
    passed: int
    enabled: int
    not_enabled: int
    percent: int | None  # None also where the suite has since failed to give results
    summary: str
    run: str
    date: str
    build: str
    state: str  # as in the overview
    last_run: str  # the newest that counts, with or without results
    problem: str | None  # why the counts above are not the whole of tonight's


@dataclass(frozen=True)
class Row:
    test: str
    clusters: dict[str, Standing]


@dataclass(frozen=True)
class SuiteCoverage:
    suite: str
    clusters: list[Tally]
    gap: list[Row]  # tests that pass on some of the clusters
    passing_nowhere: list[Row]
    passing: list[str]  # on every cluster


@dataclass(frozen=True)
class _Source:
    result: PastRun  # the newest that has tests, or else the newest
    tests: dict[str, Standing]
    expectations: Sequence[Expectation]
    failed: list[PastRun]  # the latest runs that gave no results, at any scale; oldest first
    state: TrackState


def measure_coverage(home: Home, present: Present, clusters: Sequence[str]) -> list[SuiteCoverage]:
    """Compare each suite's newest results between clusters.

    `clusters`, if any, choose the columns and their order.
    """
    suites = []
    states = (state for state in present.states if state.runs)
    for suite, own in sorted(group_by(states, lambda state: state.track.workload).items()):
        by_cluster = group_by(own, lambda state: state.track.cluster)
        chosen = [
            name for name in dict.fromkeys(clusters or sorted(by_cluster)) if name in by_cluster
        ]
        found = (_load_source(home, by_cluster[name], present.warnings) for name in chosen)
        if sources := [source for source in found if source]:
            suites.append(_suite(suite, sources))
    return suites


def _load_source(home: Home, states: list[TrackState], warnings: list[str]) -> _Source | None:
    """Load the newest run that has tests, or return None if the workload is no suite."""
    runs = sorted((run for state in states for run in state.runs), key=lambda run: run.created)
    current = [state for state in states if not state.retired] or states
    failed = [run for state in current for run in takewhile(_has_failed, reversed(state.runs))]
    failed.sort(key=lambda run: run.created)
    for run in reversed(runs):
        if tests := _standings(run):
            tests |= _fail_at_other_scales(current, run)
            try:
                plan = load_if_present(home.folder(run.run).plan_file, Plan)
                expectations = plan.rules.expectations if plan else ()
                return _Source(run, tests, expectations, failed, states[0])
            except (GateError, OSError) as error:
                warnings.append(f"{run.run} is left out: {error}")
    if all(map(_has_failed, runs)) and _is_planned_as_suite(home, runs[::-1]):
        return _Source(runs[-1], {}, (), runs, states[0])
    return None


def _fail_at_other_scales(states: list[TrackState], newest: PastRun) -> dict[str, Standing]:
    """Return the enabled tests that do not pass in another track's last results."""
    found = {}
    for state in states:
        run = next(filter(_has_tests, reversed(state.runs)), newest)
        if run is newest:
            continue
        for test, standing in _standings(run).items():
            if standing.status not in ("passed", *NOT_ENABLED):
                reason = f"({state.track.detail}) {standing.reason}".strip()
                found[test] = replace(standing, reason=reason)
    return found


def _has_failed(run: PastRun) -> bool:
    return not (run.verdict.is_green or _has_tests(run))


def _has_tests(run: PastRun) -> bool:
    return any(variant.tests for variant in run.variants)


def _is_planned_as_suite(home: Home, runs: list[PastRun]) -> bool:
    for run in runs:
        with suppress(GateError, OSError):  # it failed before it had a plan
            return home.folder(run.run).plan().launcher.log_format == "junit"
    return False


def _standings(result: Result) -> dict[str, Standing]:
    return {
        test.name if variant.name == UNNAMED else f"{variant.name}/{test.name}": _standing(test)
        for variant in result.variants
        for test in variant.tests
    }


def _standing(test: ComparedTest) -> Standing:
    expected = test.expectation
    if test.change in PASSING and not (expected and expected.status in NOT_ENABLED):
        return Standing("passed")
    if expected:
        return Standing(expected.status, expected.reason, expected.ticket)
    return Standing("failed" if test.change.endswith("failing") else test.change, test.message)


def _standing_in(source: _Source, test: str) -> Standing:
    """Look a test up. One that a cluster does not even collect may still have a reason there."""
    if test in source.tests:
        return source.tests[test]
    if not source.tests:
        return Standing("no_results")
    expected = expectation_for(test, source.expectations, _day(source.result))
    if expected and expected.status in NOT_ENABLED:
        return Standing(expected.status, expected.reason, expected.ticket)
    return Standing("absent")


def _suite(suite: str, sources: list[_Source]) -> SuiteCoverage:
    gap: list[Row] = []
    nowhere: list[Row] = []
    passing = []
    for test in sorted({test for source in sources for test in source.tests}):
        row = Row(test, {source.result.cluster: _standing_in(source, test) for source in sources})
        passes = [standing.status == "passed" for standing in row.clusters.values()]
        if all(passes):
            passing.append(test)
        else:
            (gap if any(passes) else nowhere).append(row)
    return SuiteCoverage(suite, [_tally(source) for source in sources], gap, nowhere, passing)


def _tally(source: _Source) -> Tally:
    result, statuses = source.result, [standing.status for standing in source.tests.values()]
    passed, enabled = statuses.count("passed"), sum(s not in NOT_ENABLED for s in statuses)
    problem = _describe_problem(source)
    percent = _percent(passed, enabled) if enabled and not problem else None
    summary = "no test is enabled"
    if problem:
        counts = f" On {_day(result)}, {passed} of {enabled} enabled tests passed."
        summary = problem + (counts if source.tests else "")
    elif enabled:
        summary = f"{passed} of {enabled} enabled tests pass, {percent}%"
    return Tally(
        cluster=result.cluster,
        gpu=result.gpu,
        passed=passed,
        enabled=enabled,
        not_enabled=len(statuses) - enabled,
        percent=percent,
        summary=summary,
        run=result.run,
        date=_day(result).isoformat(),
        build=result.candidate.label if result.candidate else "",
        state=source.state.state,
        last_run=(source.failed or [result])[-1].run,
        problem=problem,
    )


def _describe_problem(source: _Source) -> str | None:
    """Say why the suite, or a part of it, has no results."""
    if source.failed:
        first, last = source.failed[0], source.failed[-1]
        cause = last.cause or next((each.cause for each in last.variants if each.cause), None)
        why = cause.kind.replace("_", " ") if cause else last.verdict
        runs = plural(len(source.failed), "run")
        if last.scale and last.scale != source.result.scale:
            runs += f" at {plural(last.scale, 'node')}"
        return f"No results in {runs}, since {_day(first)}: {why}."
    empty = {each.name: each.cause for each in source.result.variants if not each.tests}
    lost = [f"{name} ({cause.kind.replace('_', ' ')})" for name, cause in empty.items() if cause]
    return f"No results from {list_some(lost)}." if lost else None


def _percent(passed: int, enabled: int) -> int:
    """Round the share of passing tests, but to 100 only if all pass."""
    return min(int(100 * passed / enabled + 0.5), 100 if passed == enabled else 99)


def _day(result: Result) -> date:
    return datetime.fromtimestamp(result.created, UTC).date()


# Tables of text, for a terminal or as Markdown


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def row_groups(suite: SuiteCoverage) -> list[tuple[str, list[Row]]]:
    """Return the titled groups of tests that do not pass everywhere."""
    names = [tally.cluster for tally in suite.clusters]
    groups = (
        (f"The gap between {' and '.join(names)}", suite.gap),
        ("Passing on no cluster" if len(names) > 1 else "Not passing", suite.passing_nowhere),
    )
    return [(title, rows) for title, rows in groups if rows]


def passing_title(suite: SuiteCoverage) -> str:
    title = "Passing on every cluster" if len(suite.clusters) > 1 else "Passing"
    is_old = any(tally.last_run != tally.run for tally in suite.clusters)
    return f"{title}, as of the last results" if is_old else title


def tables(suite: SuiteCoverage, with_passing: bool = False) -> Iterator[Table]:
    """Yield a suite's tallies, and then a table for each group of tests."""
    tallies = [
        (t.cluster, t.gpu, t.state, t.summary, str(t.not_enabled), t.date, t.build)
        for t in suite.clusters
    ]
    headings = "cluster", "GPU", "state", "coverage", "not enabled", "date", "build"
    yield Table(suite.suite, headings, tallies)
    for title, rows in row_groups(suite):
        cells = [(row.test, *map(_standing_text, row.clusters.values())) for row in rows]
        yield Table(title, ("test", *rows[0].clusters), cells)
    if with_passing and suite.passing:
        yield Table(passing_title(suite), ("test",), [(test,) for test in suite.passing])


def _standing_text(standing: Standing) -> str:
    reason = f": {' '.join(standing.reason.split())}" if standing.reason else ""
    ticket = f" ({standing.ticket})" if standing.ticket else ""
    return standing.status.replace("_", " ") + reason + ticket


def markdown(suites: Sequence[SuiteCoverage], with_passing: bool = False) -> str:
    """Return the suites' tables as Markdown."""
    blocks = []
    for suite in suites:
        for at, table in enumerate(tables(suite, with_passing)):
            rows = (table.headings, ["---"] * len(table.headings), *table.rows)
            blocks.append(f"{'####' if at else '###'} {_escape(table.title)}")
            blocks.append("\n".join(f"| {' | '.join(map(_escape, row))} |" for row in rows))
    return "\n\n".join(blocks)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))

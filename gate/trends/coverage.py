"""Which tests of each suite pass on each cluster, and why the others do not."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import NamedTuple

from gate.core.errors import GateError
from gate.core.plan import UNNAMED, Plan
from gate.core.records import ComparedTest, Expectation, Result
from gate.core.rundir import load_if_present
from gate.core.text import printable
from gate.store.home import Home
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by
from gate.verdict.suites import NOT_ENABLED, PASSING, expectation_for

# An underscore within a word, and brackets with no address after them, are plain text already.
_MARKUP = re.compile(r"[\\|`*<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(")


@dataclass(frozen=True)
class Standing:
    """How one test does on one cluster."""

    status: str  # passed, failed, flaky, gone, absent, or that of its expectation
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
    percent: int | None
    summary: str
    run: str
    date: str
    build: str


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


@dataclass(frozen=True)
class _Source:
    result: Result
    tests: dict[str, Standing]
    expectations: Sequence[Expectation]


def measure_coverage(
    home: Home, runs: Iterable[PastRun], clusters: Sequence[str], warnings: list[str]
) -> list[SuiteCoverage]:
    """Compare each suite's newest results between clusters.

    `runs` are oldest first. `clusters`, if any, choose the columns and their order.
    """
    suites = []
    usable = (run for run in runs if run.counts)
    for suite, own in sorted(group_by(usable, lambda run: run.workload).items()):
        by_cluster = group_by(own, lambda run: run.cluster)
        chosen = dict.fromkeys(clusters or sorted(by_cluster))
        found = (_load_newest(home, by_cluster.get(cluster, []), warnings) for cluster in chosen)
        if sources := [source for source in found if source]:
            suites.append(_suite(suite, sources))
    return suites


def _load_newest(home: Home, runs: list[PastRun], warnings: list[str]) -> _Source | None:
    """Load the newest of the runs that has tests, with its expectations."""
    for run in reversed(runs):
        if tests := _standings(run):
            try:
                plan = load_if_present(home.folder(run.run).plan_file, Plan)
                return _Source(run, tests, plan.rules.expectations if plan else ())
            except (GateError, OSError) as error:
                warnings.append(f"{run.run} is left out: {error}")
    return None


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
    expected = expectation_for(test, source.expectations, _day(source.result))
    if expected and expected.status in NOT_ENABLED:
        return Standing(expected.status, expected.reason, expected.ticket)
    return Standing("absent")


def _suite(suite: str, sources: list[_Source]) -> SuiteCoverage:
    gap: list[Row] = []
    nowhere: list[Row] = []
    for test in sorted({test for source in sources for test in source.tests}):
        row = Row(test, {source.result.cluster: _standing_in(source, test) for source in sources})
        passes = [standing.status == "passed" for standing in row.clusters.values()]
        if not all(passes):
            (gap if any(passes) else nowhere).append(row)
    return SuiteCoverage(suite, [_tally(source) for source in sources], gap, nowhere)


def _tally(source: _Source) -> Tally:
    result, statuses = source.result, [standing.status for standing in source.tests.values()]
    passed, enabled = statuses.count("passed"), sum(s not in NOT_ENABLED for s in statuses)
    percent = _percent(passed, enabled) if enabled else None
    summary = f"{passed} of {enabled} enabled tests pass, {percent}%"
    return Tally(
        cluster=result.cluster,
        gpu=result.gpu,
        passed=passed,
        enabled=enabled,
        not_enabled=len(statuses) - enabled,
        percent=percent,
        summary=summary if enabled else "no test is enabled",
        run=result.run,
        date=_day(result).isoformat(),
        build=result.candidate.label if result.candidate else "",
    )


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


def tables(suite: SuiteCoverage) -> Iterator[Table]:
    """Yield a suite's tallies, and then a table for each group of tests."""
    tallies = [
        (t.cluster, t.gpu, t.summary, str(t.not_enabled), t.date, t.build) for t in suite.clusters
    ]
    headings = "cluster", "GPU", "coverage", "not enabled", "date", "build"
    yield Table(suite.suite, headings, tallies)
    for title, rows in row_groups(suite):
        cells = [(row.test, *map(_standing_text, row.clusters.values())) for row in rows]
        yield Table(title, ("test", *rows[0].clusters), cells)


def _standing_text(standing: Standing) -> str:
    reason = f": {' '.join(standing.reason.split())}" if standing.reason else ""
    ticket = f" ({standing.ticket})" if standing.ticket else ""
    return standing.status.replace("_", " ") + reason + ticket


def markdown(suites: Sequence[SuiteCoverage]) -> str:
    """Return the suites' tables as Markdown."""
    blocks = []
    for suite in suites:
        for at, table in enumerate(tables(suite)):
            rows = (table.headings, ["---"] * len(table.headings), *table.rows)
            blocks.append(f"{'####' if at else '###'} {_escape(table.title)}")
            blocks.append("\n".join(f"| {' | '.join(map(_escape, row))} |" for row in rows))
    return "\n\n".join(blocks)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))

"""Functional suites: reads a launch's JUnit XML, and compares each test between the sides."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from itertools import count
from math import inf
from pathlib import Path
from xml.etree import ElementTree

from gate.core.enums import CauseKind, Verdict
from gate.core.plan import Rules
from gate.core.records import (
    CaseOutcome,
    Cause,
    ComparedTest,
    Expectation,
    Launch,
    Score,
    VariantResult,
)
from gate.verdict.metrics import plural
from gate.verdict.mishaps import warn_of_mishaps, weigh_mishaps

NOT_ENABLED = ("skipped", "backlog", "unsupported")
PASSING = ("passing", "fixed")
_MOST_NAMED = 5
_FALSE_ALARMS = 0.004  # the share of runs in which flaky tests may look like a new failure
_SEVERITY = ("skipped", "passed", "failed")
# GoogleTest and CTest may mark a test that did not run by its `status` or `result` alone.
_NOT_RUN = {
    "notrun": "disabled",
    "disabled": "disabled",
    "suppressed": "disabled",
    "skipped": "skipped",
}


def judge_suite(
    name: str,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
    expectations: Sequence[Expectation],
    today: date,
    failing_pairs: int = Rules.failing_pairs,
) -> VariantResult:
    """Return a suite's verdict: a test that newly fails in enough pairs is a regression."""
    baseline, candidate = _fail_skips(baseline, baseline), _fail_skips(candidate, baseline)
    names = sorted({test for launch in (*baseline, *candidate) for test in launch.tests})
    tests = tuple(
        _compare_test(test, baseline, candidate, expectation_for(test, expectations, today))
        for test in names
    )
    missing = _pairs_needed(tests, (*baseline, *candidate), failing_pairs) - len(candidate)
    verdict, summary, cause = _verdict(tests, len(candidate), missing)
    result = VariantResult(
        name,
        verdict,
        baseline=Score(launches=len(baseline)),
        candidate=Score(launches=len(candidate)),
        summary=summary,
        more_pairs=missing if verdict == Verdict.INCONCLUSIVE else None,
        cause=cause,
        warnings=tuple(_warn_of_stale(expectations, tests, today)),
        tests=tests,
    )
    return _weigh_exits(result, baseline, candidate, failing_pairs)


def _fail_skips(launches: Sequence[Launch], baseline: Sequence[Launch]) -> list[Launch]:
    """Fail each test that more nodes or ranks skip than in the baseline's best launch."""

    def held(test: str, outcome: CaseOutcome) -> CaseOutcome:
        usual = (x.tests[test] for x in baseline if outcome.skips and test in x.tests)
        more = outcome.skips - min((x.skips for x in usual if x.status == "passed"), default=inf)
        message = "skipped on a node or rank that runs it with the baseline"
        return CaseOutcome("failed", message) if more > 0 else outcome

    return [replace(x, tests={t: held(t, o) for t, o in x.tests.items()}) for x in launches]


def _weigh_exits(
    result: VariantResult, baseline: Sequence[Launch], candidate: Sequence[Launch], for_red: int
) -> VariantResult:
    """Count a bad exit status as a crash at exit, unless a failed test explains it."""
    old, new = ([_with_bad_exit(x) for x in side] for side in (baseline, candidate))
    unexplained = [x for x in (*old, *new) if not _has_failed_test(x)]
    warnings = (*result.warnings, *dict.fromkeys(warn_of_mishaps(unexplained)))
    # A baseline that never exits with 0 may have another reason than its failed tests.
    if not all(launch.mishaps for launch in old):
        old = list(map(_excuse_exit, old))
    result = replace(result, warnings=warnings)
    return weigh_mishaps(result, old, list(map(_excuse_exit, new)), for_red)


def _with_bad_exit(launch: Launch) -> Launch:
    """Return the launch with its exit status as its only mishap. A signal is weighed already."""
    node = next((node for node, status in launch.exits.items() if 0 < status < 128), None)
    if node is None:
        return replace(launch, mishaps={})
    message = f"exited with status {launch.exits[node]}, although no test failed"
    return replace(launch, mishaps={"crash": Cause(CauseKind.CRASH, message, node)})


def _excuse_exit(launch: Launch) -> Launch:
    return replace(launch, mishaps={}) if _has_failed_test(launch) else launch


def _has_failed_test(launch: Launch) -> bool:
    return any(outcome.status == "failed" for outcome in launch.tests.values())


def expectation_for(
    test: str, expectations: Sequence[Expectation], today: date
) -> Expectation | None:
    """Return the first expectation that matches the test and has not expired."""
    name = _normalise_name(test)
    matching = (e for e in expectations if _matcher(e.pattern).search(name))
    return next((e for e in matching if not _has_expired(e, today)), None)


def must_run(test: str, expectations: Sequence[Expectation], today: date) -> bool:
    """Tell whether no expectation allows the test to be gone."""
    expected = expectation_for(test, expectations, today)
    return expected is None or expected.status not in NOT_ENABLED


def _normalise_name(name: str) -> str:
    """Give pytest's `dir/file.py::Class::test` and JUnit's `dir.file.Class::test` one spelling."""
    return re.sub(r"\.py::|::|/", ".", name)


@cache
def _matcher(pattern: str) -> re.Pattern[str]:
    # Only `*` is special: the brackets of a parametrised test's name stand for themselves.
    spelt = ".*".join(map(re.escape, _normalise_name(pattern).split("*")))
    return re.compile(rf"(?:^|\.){spelt}(?:\[.*\])?\Z", re.DOTALL)


def _has_expired(expectation: Expectation, today: date) -> bool:
    return expectation.expires is not None and expectation.expires < today.isoformat()


def _statuses(test: str, launches: Sequence[Launch]) -> list[str]:
    return [launch.tests[test].status if test in launch.tests else "absent" for launch in launches]


def _compare_test(
    test: str,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
    expectation: Expectation | None,
) -> ComparedTest:
    outcomes = [launch.tests[test] for launch in (*candidate, *baseline) if test in launch.tests]
    return ComparedTest(
        test,
        _classify_change(_statuses(test, baseline), _statuses(test, candidate)),
        next((outcome.message for outcome in outcomes if outcome.message), ""),
        expectation,
    )


def _classify_change(before: list[str], after: list[str]) -> str:
    """Name how a test changed, from its statuses in the baseline's and candidate's launches."""
    unsteady = "passed" in before and "failed" in before
    if "passed" in after:
        if unsteady or len(set(after)) > 1:
            return "flaky"
        return "fixed" if "failed" in before else "passing"
    if "failed" not in after:
        return "gone" if "passed" in before or set(after) == {"absent"} else "skipped"
    if "failed" in before:
        return "flaky" if unsteady else "already_failing"
    # A failure that did not repeat, in a test that then did not run, is neither flaky nor proved.
    return "newly_failing" if after.count("failed") >= min(2, len(after)) else "gone"


def _is_excused(test: ComparedTest) -> bool:
    """Tell whether an expectation covers this change. A test expected to fail must still run."""
    expected = test.expectation
    return expected is not None and (test.change != "gone" or expected.status in NOT_ENABLED)


def _pairs_needed(tests: Sequence[ComparedTest], launches: Sequence[Launch], least: int) -> int:
    """Return the pairs that must show a change, so that flaky tests would seldom do the same."""
    unexpected = [test for test in tests if not _is_excused(test)]
    if not any(test.change == "newly_failing" for test in unexpected):
        return 2
    flaky = (_statuses(test.name, launches) for test in unexpected if test.change == "flaky")
    rates = [statuses.count("failed") / len(statuses) for statuses in flaky]
    # In each pair, a flaky test fails with the candidate alone with a chance of rate * (1 - rate).
    return next(n for n in count(least) if sum((r * (1 - r)) ** n for r in rates) <= _FALSE_ALARMS)


def _verdict(
    tests: Sequence[ComparedTest], pairs: int, missing: int
) -> tuple[Verdict, str, Cause | None]:
    unexpected = [test for test in tests if not _is_excused(test)]
    failing = [test for test in unexpected if test.change == "newly_failing"]
    gone = [test for test in unexpected if test.change == "gone"]
    if failing or gone:
        what = "newly failing" if failing else "gone with the candidate"
        message = f"{what}: {_list_names(failing or gone)}"
        if missing > 0:
            seen = "once" if pairs == 1 else f"{pairs} times"
            summary = f"Seen {seen}, {message}; {plural(missing, 'more pair')} should settle it."
            return Verdict.INCONCLUSIVE, summary, None
        lines = tuple(f"{test.name}: {test.message}" for test in failing[:_MOST_NAMED])
        cause = Cause(
            CauseKind.TEST_FAILURE if failing else CauseKind.TESTS_GONE, message, lines=lines
        )
        verdict = Verdict.REGRESSION if failing else Verdict.ERROR
        return verdict, f"Seen {pairs} times, {message}.", cause
    counts = Counter(test.change for test in tests)
    if counts.keys().isdisjoint((*PASSING, "flaky")):
        return Verdict.ERROR, "No test passes.", Cause(CauseKind.NO_RESULTS, "no test passes")
    tally = ", ".join(f"{n} {change.replace('_', ' ')}" for change, n in counts.most_common())
    lead = "No unexpected failure" if counts["newly_failing"] else "No new failure"
    return Verdict.PASS, f"{lead}: {tally}.", None


def _list_names(tests: Sequence[ComparedTest]) -> str:
    names = ", ".join(test.name for test in tests[:_MOST_NAMED])
    return names if len(tests) <= _MOST_NAMED else f"{names} and {len(tests) - _MOST_NAMED} more"


def _warn_of_stale(
    expectations: Sequence[Expectation], tests: Sequence[ComparedTest], today: date
) -> Iterator[str]:
    """Yield a warning for each expectation that has expired, matches nothing or now passes."""
    names = [_normalise_name(test.name) for test in tests]
    for expectation in expectations:
        subject = f"the expectation `{expectation.pattern}` ({expectation.status})"
        covered = [test for test in tests if test.expectation == expectation]
        passing = [test for test in covered if test.change in PASSING]
        if _has_expired(expectation, today):
            yield f"{subject} expired on {expectation.expires}"
        if not any(map(_matcher(expectation.pattern).search, names)):
            yield f"{subject} matches nothing"
        elif passing and expectation.status != "flaky":
            partly = f" in part: {_list_names(passing)}" if len(passing) < len(covered) else ""
            yield f"{subject} now passes{partly}"


def read_reports(folder: Path) -> dict[str, dict[str, CaseOutcome]]:
    """Return the tests of each XML file in a folder. It raises ValueError on bad XML."""
    reports = {}
    for file in sorted(filter(Path.is_file, folder.rglob("*.xml"))):
        name = str(file.relative_to(folder))
        try:
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise ValueError(f"{name} is not XML: {error}") from error
        reports[name] = _worst(_cases(root))
    return reports


def merge_reports(reports: Mapping[str, Mapping[str, CaseOutcome]]) -> dict[str, CaseOutcome]:
    """Return each test's outcome. It fails if it fails on any rank."""
    return _worst(case for tests in reports.values() for case in tests.items())


def _worst(cases: Iterable[tuple[str, CaseOutcome]]) -> dict[str, CaseOutcome]:
    tests: dict[str, CaseOutcome] = {}
    skips: Counter[str] = Counter()
    for name, outcome in cases:
        tests[name] = max(tests.get(name, outcome), outcome, key=_severity)
        skips[name] += outcome.skips + (outcome.status == "skipped")
    return {t: replace(o, skips=skips[t]) if o.status == "passed" else o for t, o in tests.items()}


def _cases(root: ElementTree.Element) -> Iterator[tuple[str, CaseOutcome]]:
    for suite in root.iter():
        for case in suite.iterfind("{*}testcase"):
            parts = (case.get("classname", suite.get("name")), case.get("name"))
            yield "::".join(dict.fromkeys(filter(None, parts))), _outcome(case)


def _severity(outcome: CaseOutcome) -> int:
    return _SEVERITY.index(outcome.status)


def _outcome(case: ElementTree.Element) -> CaseOutcome:
    for tag, status in (("failure", "failed"), ("error", "failed"), ("skipped", "skipped")):
        element = case.find("{*}" + tag)
        if element is not None:
            message = (element.get("message") or element.text or "").strip()
            return CaseOutcome(status, message.partition("\n")[0][:300])
    marks = (case.get(name, "").lower() for name in ("status", "result"))
    reason = next((_NOT_RUN[mark] for mark in marks if mark in _NOT_RUN), None)
    return CaseOutcome("skipped", reason) if reason else CaseOutcome("passed")

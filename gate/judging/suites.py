"""A functional suite's verdict: each test is compared between the sides."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

from gate.model.launch import Cause, Launch
from gate.model.result import Score, VariantResult
from gate.model.suite import ComparedTest, Expectation

_NAMED = 5


def judge_suite(
    name: str,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
    expectations: Sequence[Expectation],
    today: date,
) -> VariantResult:
    in_force = [e for e in expectations if not _expired(e, today)]
    names = sorted({test for launch in (*baseline, *candidate) for test in launch.tests})
    tests = tuple(_compared(test, baseline, candidate, in_force) for test in names)
    verdict, summary, cause = _verdict(tests, repeated=len(candidate) > 1)
    return VariantResult(
        name,
        verdict,
        baseline=Score(launches=len(baseline)),
        candidate=Score(launches=len(candidate)),
        summary=summary,
        more_pairs=1 if verdict == "inconclusive" else None,
        cause=cause,
        warnings=tuple(_stale(expectations, tests, today)),
        tests=tests,
    )


def _matches(expectation: Expectation, test: str) -> bool:
    # Only `*` is special: the brackets of a parametrised test's name stand for themselves.
    pattern = ".*".join(map(re.escape, expectation.pattern.split("*")))
    return re.fullmatch(f"(?:.*(?:::|\\.))?{pattern}", test, re.DOTALL) is not None


def _expired(expectation: Expectation, today: date) -> bool:
    return expectation.expires is not None and expectation.expires < today.isoformat()


def _statuses(test: str, launches: Sequence[Launch]) -> set[str]:
    return {launch.tests[test].status if test in launch.tests else "absent" for launch in launches}


def _compared(
    test: str,
    baseline: Sequence[Launch],
    candidate: Sequence[Launch],
    expectations: Sequence[Expectation],
) -> ComparedTest:
    outcomes = [launch.tests[test] for launch in (*candidate, *baseline) if test in launch.tests]
    return ComparedTest(
        test,
        _change(_statuses(test, baseline), _statuses(test, candidate)),
        next((outcome.message for outcome in outcomes if outcome.message), ""),
        next((e for e in expectations if _matches(e, test)), None),
    )


def _change(before: set[str], after: set[str]) -> str:
    if not after & {"passed", "failed"}:
        return "gone" if "passed" in before or after == {"absent"} else "skipped"
    if "passed" in after and len(after) > 1:
        return "flaky"
    if {"passed", "failed"} <= before:
        return "flaky"
    if "passed" in after:
        return "fixed" if "failed" in before else "passing"
    return "already_failing" if "failed" in before else "newly_failing"


def _verdict(tests: Sequence[ComparedTest], repeated: bool) -> tuple[str, str, Cause | None]:
    unexpected = [test for test in tests if test.expectation is None]
    failing = [test for test in unexpected if test.change == "newly_failing"]
    gone = [test for test in unexpected if test.change == "gone"]
    if failing or gone:
        what = "newly failing" if failing else "gone with the candidate"
        message = f"{what}: {_listed(failing or gone)}"
        if not repeated:
            return "inconclusive", f"Seen once, {message}; 1 more pair should settle it.", None
        lines = tuple(f"{test.name}: {test.message}" for test in failing[:_NAMED])
        cause = Cause("test_failure" if failing else "tests_gone", message, lines=lines)
        return "regression" if failing else "error", f"Again and again, {message}.", cause
    counts = Counter(test.change for test in tests)
    if not counts["passing"] + counts["fixed"] + counts["flaky"]:
        return "error", "No test passes.", Cause("no_results", "no test passes")
    tally = ", ".join(f"{count} {change.replace('_', ' ')}" for change, count in counts.items())
    return "pass", f"No new failure: {tally}.", None


def _listed(tests: Sequence[ComparedTest]) -> str:
    names = ", ".join(test.name for test in tests[:_NAMED])
    return names if len(tests) <= _NAMED else f"{names} and {len(tests) - _NAMED} more"


def _stale(
    expectations: Sequence[Expectation], tests: Sequence[ComparedTest], today: date
) -> Iterator[str]:
    for expectation in expectations:
        subject = f"the expectation `{expectation.pattern}` ({expectation.status})"
        changes = {test.change for test in tests if _matches(expectation, test.name)}
        if _expired(expectation, today):
            yield f"{subject} expired on {expectation.expires}"
        if not changes:
            yield f"{subject} matches nothing"
        elif expectation.status != "flaky" and changes <= {"passing", "fixed"}:
            yield f"{subject} now passes: remove it"

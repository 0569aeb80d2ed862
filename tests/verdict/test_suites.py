"""A suite's verdict, and JUnit XML as different tools write it."""

from datetime import date

import pytest

from gate.core.records import CaseOutcome, Expectation, Launch
from gate.verdict.suites import expectation_for, judge_suite, merge_reports, read_reports

TODAY = date(2026, 6, 15)
STATUSES = {"p": "passed", "f": "failed", "s": "skipped"}


def side(letters):
    """A launch for each letter, which is how `m::subject` ends; `-` leaves it out."""
    steady = {"m::steady": CaseOutcome("passed")}
    subjects = (
        {"m::subject": CaseOutcome(STATUSES[x], "why")} if x != "-" else {} for x in letters
    )
    return [Launch(1, 1, "r", "", 1, 0, tests=steady | subject) for subject in subjects]


def read_tests(folder):
    return merge_reports(read_reports(folder))


def judged(before, after, *expectations):
    return judge_suite("default", side(before), side(after), expectations, TODAY)


@pytest.mark.parametrize(
    ("before", "after", "change", "verdict"),
    [
        ("p", "p", "passing", "pass"),
        ("-", "p", "passing", "pass"),
        ("s", "s", "skipped", "pass"),
        ("f", "f", "already_failing", "pass"),
        ("f", "p", "fixed", "pass"),
        ("p", "f", "newly_failing", "inconclusive"),
        ("pp", "ff", "newly_failing", "regression"),
        ("--", "ff", "newly_failing", "regression"),
        ("pp", "fp", "flaky", "pass"),
        ("pf", "ff", "flaky", "pass"),
        ("pp", "-p", "flaky", "pass"),
        ("p", "-", "gone", "inconclusive"),
        ("pp", "--", "gone", "error"),
        ("ff", "--", "gone", "error"),
        ("pp", "ss", "gone", "error"),
        ("pp", "f-", "gone", "error"),
    ],
)
def test_each_kind_of_change(before, after, change, verdict):
    result = judged(before, after)
    assert (result.tests[1].change, result.verdict) == (change, verdict)
    assert ("m::subject" in result.summary) == (verdict != "pass")
    assert result.more_pairs == (1 if verdict == "inconclusive" else None)


def test_a_suite_in_which_nothing_passes_is_an_error():
    launches = [Launch(1, 1, "r", "", 1, 0, tests={"a": CaseOutcome("skipped")})]
    assert judge_suite("default", launches, launches, (), TODAY).verdict == "error"


@pytest.mark.parametrize(
    ("status", "when_gone"),
    [("known_failure", "error"), ("flaky", "error"), ("backlog", "pass"), ("skipped", "pass")],
)
def test_an_expectation_excuses_a_failure_but_an_enabled_test_must_run(status, when_gone):
    expected = Expectation("subject", status, "reason")
    assert judged("pp", "ff", expected).verdict == "pass"
    assert judged("pp", "--", expected).verdict == when_gone


def test_an_expectation_holds_through_its_last_day_and_then_excuses_nothing():
    last_day = judged("pp", "ff", Expectation("subject", "flaky", "r", expires="2026-06-15"))
    assert (last_day.verdict, last_day.warnings) == ("pass", ())
    expired = judged("pp", "ff", Expectation("subject", "flaky", "r", expires="2026-06-14"))
    assert expired.verdict == "regression"
    assert expired.warnings == ("the expectation `subject` (flaky) expired on 2026-06-14",)


@pytest.mark.parametrize(
    ("pattern", "status", "told"),
    [
        ("renamed", "backlog", ["matches nothing"]),
        ("steady", "known_failure", ["now passes"]),
        ("m::*", "known_failure", ["now passes in part: m::steady"]),
        ("subject", "known_failure", []),
        ("steady", "flaky", []),
    ],
)
def test_a_stale_expectation_is_told(pattern, status, told):
    warnings = judged("f", "f", Expectation(pattern, status, "r")).warnings
    assert [warning.partition(") ")[2] for warning in warnings] == told


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("test_sum", True),
        ("test_sum[fp8-2]", True),
        ("test_sum[fp8*]", True),
        ("TestOps::*", True),
        ("tests/test_ops.py::TestOps::test_sum", True),
        ("tests/test_ops.py::*", True),
        ("test_sum[bf16-2]", False),
        ("test_su", False),
        ("sum", False),
    ],
)
def test_patterns(pattern, matches):
    expected = [Expectation(pattern, "flaky", "r")]
    found = expectation_for("tests.test_ops.TestOps::test_sum[fp8-2]", expected, TODAY)
    assert (found is not None) == matches


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ('<testcase classname="c" name="t"><system-out>FAILED</system-out></testcase>', "passed"),
        ('<testcase classname="c" name="t"><error message="in setup"/></testcase>', "failed"),
        ('<testcase classname="c" name="t"><skipped/><error/></testcase>', "failed"),
        ('<testcase classname="c" name="t"><skipped type="pytest.xfail"/></testcase>', "skipped"),
        ('<testcase classname="c" name="t" status="notrun" result="suppressed"/>', "skipped"),
        ('<testcase classname="c" name="t" status="run" result="skipped"/>', "skipped"),
        ('<testcase classname="c" name="t" result="skipped"><failure/></testcase>', "failed"),
        ('<testcase classname="c" name="t" status="run" result="completed"/>', "passed"),
        ('<testcase classname="c" name="t"><flakyFailure/></testcase>', "passed"),
        ('<testsuite name="c"><testcase name="t"><failure/></testcase></testsuite>', "failed"),
    ],
)
@pytest.mark.parametrize("root", ["testsuite", 'testsuites xmlns="urn:junit"'])
def test_xml_as_other_tools_write_it(tmp_path, root, cases, expected):
    (tmp_path / "a.xml").write_text(f"<{root}>{cases}</{root.split()[0]}>")
    assert {name: x.status for name, x in read_tests(tmp_path).items()} == {"c::t": expected}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_failure_on_any_rank_stands_with_its_first_line(tmp_path, encoding):
    (tmp_path / "rank.xml").mkdir()
    for rank, body in enumerate(["", "<failure><![CDATA[\n1 ≠ 2\ntrace]]></failure>", ""]):
        xml = f'<testsuite><testcase name="t">{body}</testcase></testsuite>'
        (tmp_path / "rank.xml" / f"{rank}.xml").write_text(xml, encoding)
    (tmp_path / "topology.xml").write_text("<system/>")
    assert read_tests(tmp_path) == {"t": CaseOutcome("failed", "1 ≠ 2")}


@pytest.mark.parametrize(
    "text", ["", "<testsuite><testc", '<?xml version="1.0" encoding="x"?><a/>']
)
def test_a_broken_file_is_named(tmp_path, text):
    (tmp_path / "cut.xml").write_text(text)
    with pytest.raises(ValueError, match=r"cut\.xml is not XML"):
        read_tests(tmp_path)

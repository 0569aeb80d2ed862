"""Coverage by cluster, from run folders."""

import pytest

from gate.core.plan import Rules
from gate.core.records import CaseOutcome, Expectation, Launch
from gate.store.home import mark_set_aside
from scripts.simulated_runs import launches_of, plan_of, store


def suite_run(space, cluster, statuses, *expectations, night=0):
    plan = plan_of(
        "suite", night, log_format="junit", cluster=cluster, rules=Rules(expectations=expectations)
    )
    tests = {name: CaseOutcome(status) for name, status in statuses.items()}
    sides = enumerate(("baseline", "candidate"), 1)
    launches = [Launch(1, n, "default", side, 1, 0, 1, tests=tests) for n, side in sides]
    return store(space.home, plan, launches if tests else [])


def statuses_of(status, start, stop):
    return {f"t{number}": status for number in range(start, stop)}


def read_coverage(space, *options):
    return space.gate("coverage", "--json", *options).json["suites"]


def test_tests_that_are_not_enabled_do_not_count(space):
    statuses = statuses_of("passed", 0, 71) | statuses_of("failed", 71, 80)
    statuses |= {
        "skipped": "passed",
        "backlog": "failed",
        "unsupported": "skipped",
        "own": "skipped",
    }
    expected = [Expectation(name, name, "r") for name in ("skipped", "backlog", "unsupported")]
    suite_run(space, "a", statuses, *expected, Expectation("t79", "known_failure", "r"))
    assert "71 of 80 enabled tests pass, 89%" in space.gate("coverage").stdout


@pytest.mark.parametrize(
    ("statuses", "summary"),
    [
        (statuses_of("passed", 0, 999) | {"x": "failed"}, "999 of 1000 enabled tests pass, 99%"),
        ({"x": "skipped"}, "no test is enabled"),
    ],
)
def test_the_ends_of_the_scale(space, statuses, summary):
    suite_run(space, "a", statuses)
    assert read_coverage(space)[0]["clusters"][0]["summary"] == summary


def test_the_gap_has_reasons_and_tickets_also_for_a_test_that_is_not_collected(space):
    suite_run(
        space,
        "old",
        {"both": "passed", "neither": "failed", "sum": "failed"},
        Expectation("sum", "known_failure", "rounding", "ROCM-1"),
        Expectation("fp8*", "unsupported", "no FP8"),
    )
    suite_run(space, "new", dict.fromkeys(("both", "sum", "fp8_sum"), "passed"))
    suite_run(space, "other", {"both": "failed"})
    (suite,) = read_coverage(space, "--cluster", "old", "--cluster", "new")
    assert [tally["cluster"] for tally in suite["clusters"]] == ["old", "new"]
    assert {row["test"]: row["clusters"]["old"] for row in suite["gap"]} == {
        "fp8_sum": {"status": "unsupported", "reason": "no FP8", "ticket": None},
        "sum": {"status": "known_failure", "reason": "rounding", "ticket": "ROCM-1"},
    }
    assert [row["test"] for row in suite["passing_nowhere"]] == ["neither"]


def test_the_newest_run_with_results_counts_unless_it_is_set_aside(space):
    suite_run(space, "a", {"t": "failed"}, night=0)
    usable = suite_run(space, "a", {"t": "passed"}, night=1)
    mark_set_aside(suite_run(space, "a", {"t": "failed"}, night=2), "a bad node")
    suite_run(space, "a", {}, night=3)
    store(space.home, plan_of(), launches_of(plan_of()))
    assert [suite["clusters"][0]["run"] for suite in read_coverage(space)] == [usable.path.name]


def test_no_name_or_reason_breaks_the_markdown(space):
    from markdown_it import MarkdownIt

    name, reason = r"test_a[x|y\|`z`]<b>__c__", "see [here](http://x)\n*now* | &amp;"
    suite_run(space, "a", {name: "failed"}, Expectation("*", "known_failure", reason))
    text = space.gate("coverage", "--markdown").stdout
    cells = [t.children for t in MarkdownIt().enable("table").parse(text) if t.type == "inline"]
    shown = [[part.content for part in cell] for cell in cells[-2:]]
    assert shown == [[name], ["known failure: " + reason.replace("\n", " ")]]
    assert space.gate("coverage", "--format", "markdown").stdout == text


def test_tags_choose_suites(space):
    suite_run(space, "a", {"t": "passed"})
    space.workload("suite", log_format="junit", tags=["mine"])
    assert len(read_coverage(space, "--tag", "mine")) == 1
    assert read_coverage(space, "--tag", "functional") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--cluster", "locl"), "did you mean `local`"),
        (("--tag", "none"), "no workload has the tag"),
        (("--json", "--markdown"), "more than one format"),
    ],
)
def test_wrong_options(space, options, message):
    done = space.gate("coverage", *options)
    assert done.status == 2
    assert message in done.stderr

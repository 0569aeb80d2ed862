"""A message says of its workloads what the overview says."""

import pytest

from gate.report.standing import add_standing
from gate.report.summary import Summary, markdown, summarise_run
from gate.store.home import Home
from tests.support.troubles import RED, noisy, tell


@pytest.mark.parametrize(
    ("before", "tonight", "title", "text"),
    [
        ([1, RED, RED], {}, "(the incident is over)", "(2 nodes, nightly) was red from"),
        ([1, RED, RED], {"schedule": None}, "(still red)", "until a scheduled run passes"),
        ([1, RED], {"verdict": "inconclusive"}, "(still red)", "is still red since"),
        ([1, RED], {"required_nodes": 64}, "(still red)", "(2 nodes, nightly) is still red"),
        ([1, RED], {"schedule": None, "label": "PR 7"}, "(PR 7)", "is still red since"),
        ([RED, 1], {}, "w on local", "as fast as the baseline"),
    ],
)
def test_a_message_tells_what_its_verdict_does_not(tmp_path, before, tonight, title, text):
    home = Home(tmp_path)
    tell(home, "w", before, ago=1)
    [result] = tell(home, "w", [1], **tonight)
    summary = add_standing(summarise_run(result), home)
    assert summary.title.endswith(title)
    assert text in markdown(summary)


def test_another_runs_trouble_is_told_with_its_own_build(tmp_path):
    home = Home(tmp_path)
    _, red = tell(home, "w", [1, RED], ago=1)
    [result] = tell(home, "w", [1], schedule=None, label="PR 7")
    [line] = add_standing(summarise_run(result), home).standing
    assert f"w BF16 is 13.0% slower with {red.candidate.label}." in line
    assert "The candidate" not in line


def test_a_pull_request_is_not_told_of_a_red_experiment(tmp_path):
    home = Home(tmp_path)
    tell(home, "w", [RED], ago=1, schedule=None)
    [result] = tell(home, "w", [1], schedule=None, label="PR 7")
    assert add_standing(summarise_run(result), home).standing == ()


def test_drift_is_in_the_title_and_is_told_once(tmp_path):
    home = Home(tmp_path)
    *_, result = tell(home, "w", noisy((1, 15), (0.98, 15)))
    plain = add_standing(summarise_run(result), home)
    warned = Summary("nightly", result.verdict, "", (result,), True, warnings=plain.standing)
    for summary in (plain, add_standing(warned, home)):
        assert summary.title.endswith("(drift)")
        assert markdown(summary).count("slower since") == 1


def test_the_first_green_night_says_that_the_incident_is_over(space):
    space.workload()
    space.site(schedules={"mine": {"legs": [{"workload": "scripted"}]}})
    titles = []
    for candidate in ("env:STEP_MS=1200", "env:A=1", "env:A=2"):
        space.gate("schedule", "run", "mine", "--candidate", candidate, "--summary", "night.md")
        titles.append((space.root / "night.md").read_text().splitlines()[0])
    assert ["the incident is over" in title for title in titles] == [False, True, False]


def test_the_terminal_says_that_a_passing_trial_clears_nothing(space):
    space.workload()
    space.site(schedules={"mine": {"legs": [{"workload": "scripted"}]}})
    space.gate("schedule", "run", "mine", "--candidate", "env:STEP_MS=1200")
    *_, standing, verdict = space.gate("run", "scripted").stdout.splitlines()
    assert ("is still red" in standing, verdict[:4]) == (True, "PASS")


def test_a_message_knows_which_legs_were_dropped(space):
    space.workload()
    space.site(schedules={"mine": {"legs": [{"workload": "scripted", "nodes": 2}]}})
    tell(space.home, "scripted", [1, RED], ago=9, schedule="mine", required_nodes=4)
    space.gate("run", "scripted", "--summary", "run.md")
    assert "retired" in space.gate("history").stdout
    assert "still red" not in (space.root / "run.md").read_text()

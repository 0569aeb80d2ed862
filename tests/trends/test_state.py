"""How a workload stands now, in `gate history` and `gate coverage`."""

import time
from dataclasses import replace

import pytest

from gate.core.enums import CauseKind, Verdict
from gate.core.records import Allocation, Cause, ComparedTest, Score, VariantResult
from gate.store.home import Home, mark_accepted, mark_set_aside
from gate.store.imported import Measurement, store_measurements
from gate.trends.history import load_present
from scripts.simulated_runs import plan_of, store
from tests.support.past import DAY, build
from tests.support.troubles import (
    RED,
    crash_suite,
    fill_with_troubles,
    judged,
    noisy,
    start_run,
    tell,
)

BY_HAND = {"schedule": None, "candidate": build("lib:/home/ann/fix")}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def states(home):
    return [(each.track.detail, each.state) for each in load_present(home).states]


def test_the_command_gives_every_state_the_worst_first(space):
    runs = fill_with_troubles(space.home)
    found = space.gate("history", "--json").json
    listed = [(each["state"], each["workload"], each["nodes"]) for each in found["states"]]
    assert sorted(listed[:3]) == [
        ("regression", name, 2) for name in ("memory", "scales", "weekly")
    ]
    assert listed[3:6] == [
        ("error", "suite", 2),
        ("drift", "drifting", 2),
        ("not run", "silent", 2),
    ]
    assert {state for state, _, _ in listed[6:]} == {"pass"}
    assert [run["run"] for run in found["runs"] if run["trial"]] == [runs["trial"][0].run]
    assert [(run["workload"], run["state"]) for run in found["in_flight"]] == [("gaps", "running")]
    [current], [past] = found["alerts"], found["past_alerts"]
    assert (current["workload"], sorted(current["variants"])) == ("drifting", ["BF16", "FP8"])
    assert current["change"] == current["variants"][current["variant"]]
    red = [run.run for run in runs["fixed"][17:21]]
    assert [past[key] for key in ("run", "last_run", "ended_by")] == [red[0], *red[2:]]
    assert [each["runs"] for each in found["incidents"] if each["ended"]] == [red[:3]]
    text = space.gate("history").stdout
    table = text.partition("\nNow\n")[2].splitlines()[1:]
    assert [line.split("  ")[0] for line in table] == [state for state, _, _ in listed]
    assert "FP8: out of memory." in next(line for line in table if "memory" in line)
    assert (text.count("fixed on local"), "faster" in text) == (1, False)


@pytest.mark.parametrize(
    ("levels", "current", "past"),
    [
        *(([(1, 20), (RED, 3), (1, good)], [], [-13]) for good in (1, 2, 3, 4, 6, 30)),
        ([(RED, 6), (1, 6)], [], [-13]),
        ([(1, 20), (0.98, 15), (1, 15)], [], [-2]),
        ([(1, 20), (RED, 6), (0.98, 20)], [-2], [-13]),
        ([(1, 20), (RED, 6), (0.95, 10), (1, 1)], [], [-13, -5]),
        ([(1, 20), (0.98, 20), (RED, 4), (0.98, 10)], [-2], [-11]),
        ([(1, 20), (RED, 5), (1.05, 10)], [5], [-13]),
        ([(1, 20), (RED, 4), (1, 10), (0.9, 5)], [-10], [-13]),
        ([(1, 20), (1.08, 4), (1, 10)], [], [8]),
        ([(1, 20), (1.05, 20), (1, 10)], [-5], [5]),  # a gain that had lasted is lost
    ],
)
def test_a_change_and_its_return_are_one_alert(home, levels, current, past):
    tell(home, "w", noisy(*levels))
    found = load_present(home)
    assert [100 * alert.change for alert in found.alerts] == pytest.approx(current, abs=0.7)
    assert [100 * alert.change for alert in found.past_alerts] == pytest.approx(past, abs=0.7)
    assert all(f"to {alert.until[:10]}" in alert.summary for alert in found.past_alerts)


def test_variants_that_move_at_other_times_keep_their_alerts(home):
    pairs = zip(noisy((1, 10), (0.98, 30)), noisy((1, 25), (0.98, 15)), strict=True)
    for day, (first, second) in enumerate(pairs):
        tell(home, "w", [1], ago=39 - day, variants=(judged(first), judged(second, "FP8")))
    assert [list(alert.variants) for alert in load_present(home).alerts] == [["BF16"], ["FP8"]]


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ({}, "pass"),
        (BY_HAND, "regression"),
        ({"quick": ("--steps 6",)}, "regression"),
        ({"verdict": Verdict.INCONCLUSIVE}, "regression"),
        ({"verdict": Verdict.ERROR}, "regression"),
        ({"names": ("FP8",), "left_out": ("BF16",)}, "regression"),
        ({"same_build": True}, "regression"),
        ({"same_build": True, "baseline": build("the red one, accepted")}, "pass"),
    ],
)
def test_only_a_pass_of_what_was_red_clears_it(home, later, state):
    tell(home, "w", [1, 1, RED, RED, RED, RED, RED], ago=1)
    tell(home, "w", [1], **later)
    assert states(home) == [("2 nodes, nightly", state)]


def test_a_red_state_says_that_its_build_was_accepted(home):
    _, red = tell(home, "w", [1, RED])
    mark_accepted(home, red.run, time.time())
    [state] = load_present(home).states
    assert (state.state, "has been accepted" in state.sentences[-1]) == ("regression", True)


def test_each_schedule_answers_for_itself(home):
    tell(home, "w", [1, 1, RED], ago=3, every=7, schedule="weekly")
    tell(home, "w", [1] * 3)
    assert states(home) == [("2 nodes, weekly", "regression"), ("2 nodes, nightly", "pass")]


def test_runs_from_cron_are_regular_and_one_by_hand_beside_them_is_a_trial(home):
    tell(home, "w", [1, 1, 1, RED], ago=1, schedule=None)
    tell(home, "w", [1], ago=0.6, **BY_HAND)
    assert states(home) == [("2 nodes", "regression")]
    tell(home, "w", [1], schedule=None, candidate=build("image:renamed"))
    assert states(home) == [("2 nodes", "pass")]


def test_with_only_runs_by_hand_the_newest_decides(home):
    [red] = tell(home, "w", [RED], ago=0.2, schedule=None)
    tell(home, "w", [1], ago=0.1, schedule=None, label="PR 7")
    assert states(home) == [("2 nodes", "regression")]
    mark_set_aside(home.folder(red.run), "a typo")
    assert states(home) == []
    tell(home, "w", [1], **BY_HAND)
    assert states(home) == [("2 nodes", "pass")]


@pytest.mark.parametrize(
    ("every", "ago", "state"),
    [(1, 2, "pass"), (1, 5, "not run"), (7, 9, "pass"), (7, 21, "not run")],
)
def test_with_no_cron_line_the_usual_gap_tells_what_is_overdue(home, every, ago, state):
    tell(home, "w", [1] * 4, ago=ago, every=every)
    assert states(home) == [("2 nodes, nightly", state)]


def test_a_scale_that_was_replaced_is_not_red_for_ever(home):
    tell(home, "w", [1, 1, RED], ago=8)
    tell(home, "w", [1] * 8, required_nodes=4, fingerprint="f4")
    assert states(home) == [("4 nodes, nightly", "pass"), ("2 nodes, nightly", "retired")]


@pytest.mark.parametrize(("hours", "state"), [(1, "in flight"), (30, "not run")])
def test_a_run_with_no_verdict_is_in_flight_until_its_time_is_up(home, hours, state):
    tell(home, "w", [1] * 3, ago=10)
    start_run(home, "w", hours)
    assert states(home) == [("2 nodes, nightly", state)]


def test_imported_runs_stand_until_the_gate_has_its_own(home):
    line = Measurement("k", "k", "w", "local", time.time() - 9 * DAY, "BF16", "candidate", False)
    store_measurements(home, [replace(line, tokens_per_s_per_gpu=1500, ratio=RED)])
    assert states(home) == [("imported", "regression")]
    tell(home, "w", [1])
    assert states(home) == [("2 nodes, nightly", "pass"), ("imported", "retired")]


def test_a_suite_that_never_gave_results_is_listed(space):
    refused = [Allocation(1, cause=Cause(CauseKind.QUEUE, "the job never started"))]
    store(space.home, plan_of("suite", log_format="junit"), [], refused)
    store(space.home, plan_of("training"), [], refused)
    [suite] = space.gate("coverage", "--json").json["suites"]
    assert suite["clusters"][0]["summary"] == "No results in 1 run, since 2026-01-01: queue."


def test_a_broken_site_file_hides_no_state(space):
    tell(space.home, "w", [1, RED])
    space.write("gate.yaml", "schedules: [")
    done = space.gate("history", "--json")
    assert (done.status, done.json["states"][0]["state"]) == (0, "regression")
    assert "gate.yaml is not used" in done.stderr
    assert space.gate("report", "--out", "out").status == 0


def test_a_suite_that_crashes_has_no_coverage_and_its_passing_tests_can_be_listed(space):
    runs = crash_suite(space.home)
    [suite] = space.gate("coverage", "--json").json["suites"]
    [tally] = suite["clusters"]
    assert (tally["percent"], tally["state"], tally["last_run"]) == (None, "error", runs[-1].run)
    assert suite["passing"] == ["copy", "sum"]
    for form in ((), ("--markdown",)):
        plain, listed = (space.gate("coverage", *form, *x).stdout for x in ((), ("--passing",)))
        assert "No results in 5 runs" in plain
        assert ("100%" in plain, "copy" in plain, "copy" in listed) == (False, False, True)


def test_a_suite_that_lost_one_variant_says_so(space):
    whole = VariantResult("a", Verdict.PASS, tests=(ComparedTest("sum", "passing"),))
    lost = VariantResult("b", Verdict.ERROR, cause=Cause("hang", "it hung"))
    tell(space.home, "suite", [1], variants=(whole, lost))
    assert "No results from b (hang)." in space.gate("coverage").stdout


def test_an_own_metric_keeps_its_unit_in_the_table(space):
    old, new = (Score(1, {"value": ms}, "ms", higher_is_better=False) for ms in (12.5, 25.0))
    tell(space.home, "w", [1], variants=(VariantResult("p99", "regression", 0.5, None, old, new),))
    assert "p99 -50.0% / 25.0 ms" in space.gate("history").stdout


@pytest.mark.parametrize("good", [1, 2])
def test_an_early_slowdown_blames_no_good_build(home, good):
    runs = tell(home, "w", noisy((1, good), (RED, 5)))
    assert [alert.run for alert in load_present(home).alerts] == [runs[good].run]


@pytest.mark.parametrize(("every", "ago"), [(7, 10), (7, 3), (1, 1)])
def test_no_run_by_hand_clears_a_red_run_of_cron(home, every, ago):
    tell(home, "w", [1, 1, 1, RED], ago=ago, every=every, schedule=None)
    tell(home, "w", [1], ago=0.45, schedule=None)
    tell(home, "w", [1], ago=0.3, **BY_HAND)
    assert states(home) == [("2 nodes", "regression")]


def test_cron_at_a_new_hour_soon_counts_again(home):
    tell(home, "w", [1] * 20 + [RED], ago=4, schedule=None)
    tell(home, "w", [1] * 3, ago=0.7, schedule=None)
    assert states(home) == [("2 nodes", "pass")]


def test_errors_after_a_red_run_are_counted_and_named(space):
    tell(space.home, "w", [1, RED, RED], ago=3)
    lost = VariantResult("BF16", Verdict.ERROR, cause=Cause(CauseKind.OUT_OF_MEMORY, "no memory"))
    *_, last = tell(space.home, "w", [1] * 3, variants=(lost,), summary="It ran out of memory.")
    [state] = space.gate("history", "--json").json["states"]
    assert "2 red runs and 3 errors" in state["summary"]
    assert state["summary"].endswith("is an error: It ran out of memory.")
    assert "2 red runs and 3 errors" in space.gate("report", "--digest").stdout
    space.gate("report", "--out", "out")
    assert f'{last.run}">Last run' in (space.root / "out/index.html").read_text()


@pytest.mark.parametrize(("left_out", "state"), [((), "pass"), (("FP8",), "drift")])
def test_the_alert_of_a_removed_variant_ends(home, left_out, state):
    for day, ratio in enumerate(noisy((1, 15), (0.98, 15))):
        tell(home, "w", [1], ago=30 - day, variants=(judged(1), judged(ratio, "FP8")))
    tell(home, "w", [1], left_out=left_out)
    assert states(home) == [("2 nodes, nightly", state)]


def test_the_trouble_of_a_retired_leg_is_past(space):
    tell(space.home, "w", noisy((1, 10), (RED, 6)), ago=8)
    tell(space.home, "w", [1] * 8, required_nodes=4, fingerprint="f4")
    found = space.gate("history", "--json").json
    assert (len(found["alerts"]), len(found["past_alerts"])) == (0, 1)
    text = space.gate("history").stdout
    assert ("was red from" in text, "has been" in text) == (True, False)


def test_a_short_table_counts_the_incidents_that_it_leaves_out(space):
    tell(space.home, "w", [RED, 1, RED, 1, RED, 1])
    assert "2 earlier; --last shows more." in space.gate("history", "--last", "1").stdout


def test_a_run_by_hand_is_a_trial_while_it_is_in_flight(home):
    tell(home, "w", [1, 1])
    start_run(home, "w", schedule=None)
    assert [run.summary[:10] for run in load_present(home).in_flight] == ["This trial"]


@pytest.mark.parametrize(
    ("lost", "problem"),
    [
        ({"required_nodes": 4, "verdict": Verdict.ERROR}, "No results in 2 runs at 4 nodes"),
        ({"verdict": Verdict.INCONCLUSIVE, "ago": 0}, "No results in 2 runs, since"),
    ],
)
def test_coverage_tells_of_every_run_that_gave_no_tests(space, lost, problem):
    whole = VariantResult("default", Verdict.PASS, tests=(ComparedTest("sum", "passing"),))
    tell(space.home, "suite", [1] * 2, ago=2, variants=(whole,))
    tell(space.home, "suite", [1] * 2, **{"variants": (judged(1),), "ago": 2.1} | lost)
    text = space.gate("coverage").stdout
    assert (problem in text, "100%" in text) == (True, False)


@pytest.mark.parametrize("first", [None, "nightly"])
@pytest.mark.parametrize("hours", [0.2, 3])
def test_a_second_cron_job_answers_for_itself(home, first, hours):
    tell(home, "w", [1] * 10, ago=1, schedule=first)
    second = {"schedule": None, "candidate": build("lib:develop/1")}
    tell(home, "w", [1] * 5 + [RED] * 5, ago=1 - hours / 24, **second)
    found = load_present(home)
    assert [(each.track.cron_job, each.state) for each in found.states] == [
        ("lib:develop/#", "regression"),
        ("", "pass"),
    ]
    assert len(found.alerts) == 1
    assert load_present(home, now=time.time() + 10 * DAY).states[-1].state == "retired"


@pytest.mark.parametrize(("nights", "by_hand", "state"), [(RED, 1, "regression"), (1, RED, "pass")])
def test_a_run_by_hand_in_crons_hour_is_a_trial(home, nights, by_hand, state):
    tell(home, "w", [1, 1, 1, nights], ago=1, schedule=None)
    tell(home, "w", [by_hand], ago=0.98, **BY_HAND)
    tell(home, "w", [by_hand], owner="ann", **BY_HAND)
    assert states(home) == [("2 nodes", state)]


def test_a_silent_leg_stays_red_while_gate_yaml_has_it(space):
    space.workload()
    space.site(schedules={"mine": {"legs": [{"workload": "scripted"}]}})
    tell(space.home, "scripted", [1, RED], ago=40, schedule="mine")
    [state] = space.gate("history", "--json").json["states"]
    assert (state["state"], "No verdict for" in state["summary"]) == ("regression", True)


def test_a_test_that_fails_at_one_scale_does_not_pass(space):
    for nodes, change, verdict in ((2, "newly_failing", "regression"), (1, "passing", "pass")):
        tests = ComparedTest("sum", "passing"), ComparedTest("copy", change)
        told = {"variants": (VariantResult("default", verdict, tests=tests),)}
        tell(space.home, "suite", [1] * 3, ago=nodes / 24, required_nodes=nodes, **told)
    text = space.gate("coverage").stdout
    assert ("50%" in text, "failed: (2 nodes, nightly)" in text) == (True, True)


def test_an_open_incident_names_what_is_red_now(space):
    tell(space.home, "w", [1] * 2, ago=2, variants=(judged(0.95), judged(1, "FP8")))
    first, _ = tell(space.home, "w", [1] * 2, variants=(judged(1), judged(0.6, "FP8")))
    page = space.gate("report", "--digest").stdout
    assert f"4 runs: FP8 is 40.0% slower. First red with {first.candidate.label}. Open." in page

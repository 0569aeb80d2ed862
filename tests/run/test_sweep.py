import re
from pathlib import Path

import pytest

from gate.job import loop


def sweep(space, *arguments, as_json=True):
    flags = ["--json"] if as_json else []
    return space.gate("sweep", "scripted", "--cluster", "local", *arguments, *flags)


def story(space, attempt=1):
    """The launches by build, with `!` after each that failed: "b 1 2! b"."""
    launches = (x for x in space.last.launches() if x.attempt == attempt)
    return " ".join(f"{x.candidate or 'b'}{'' if x.counts else '!'}" for x in launches)


def verdicts(done):
    return [(each["build"], each["verdict"]) for each in done.json["candidates"]]


def healthy(count):
    return [f"env:BUILD={number}" for number in range(1, count + 1)]


@pytest.fixture
def space(space):
    space.workload(required_nodes=1)
    return space


def test_healthy_candidates_share_two_launches_of_the_baseline(space):
    done = sweep(space, *healthy(5))
    assert (done.status, done.json["verdict"], done.json["attempts"]) == (0, "pass", 1)
    assert story(space) == "b 1 2 3 4 5 b"
    assert all(each["tied_with_best"] for each in done.json["rankings"][0]["standings"])
    assert done.json["summary"].startswith("No candidate is surely faster than the baseline.")


def test_a_long_round_is_split_evenly_by_the_baseline(space):
    sweep(space, *healthy(8))
    assert story(space) == "b 1 2 3 4 b 5 6 7 8 b"


def test_values_are_ranked_and_only_the_open_ones_launch_again(space):
    done = sweep(space, "--vary", "STEP_MS=1300,1000,900,901")
    assert verdicts(done) == [
        ("env:STEP_MS=900", "improved"),
        ("env:STEP_MS=901", "improved"),
        ("env:STEP_MS=1000", "pass"),
        ("env:STEP_MS=1300", "regression"),
    ]
    assert (done.status, done.json["verdict"]) == (0, "improved")
    tied = [each["tied_with_best"] for each in done.json["rankings"][0]["standings"]]
    assert tied == [True, True, False, False]
    assert story(space) == "b 1 2 3 4 b 4 3 1 b"
    assert "It cannot be told from env:STEP_MS=901." in done.json["summary"]
    assert "Worse than the baseline: env:STEP_MS=1300." in done.json["summary"]


def test_the_terminal_and_the_summary_rank_each_variant(space):
    turned = {"env": {"AT_START": "ms=$((2000 - ms))"}}
    space.workload(required_nodes=1, variants={"BF16": {}, "FP8": turned})
    done = sweep(space, "--vary", "STEP_MS=980,1020", "--summary", "s.md", as_json=False)
    firsts = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("1 ")]
    assert firsts == ["env:STEP_MS=980", "env:STEP_MS=1020"]
    markdown = (space.root / "s.md").read_text()
    assert re.findall(r"^\| 1 \| (\S+)", markdown, re.MULTILINE) == firsts
    page = Path(space.gate("report", "last").stdout.strip()).read_text()
    assert re.findall(r">1\. <code>([^<]+)", page) == firsts


def test_a_sweep_is_red_only_where_its_best_is(space):
    done = sweep(space, "--vary", "STEP_MS=1400,1300")
    assert (done.status, verdicts(done)[0]) == (1, ("env:STEP_MS=1300", "regression"))


def test_candidates_that_crash_share_the_launches_that_confirm_it(space):
    crashing = [f"env:FAULT=crash env:BUILD={number}" for number in (1, 2)]
    done = sweep(space, crashing[0], "env:STEP_MS=1001", crashing[1])
    assert story(space) == "b 1! 1! 2 3! 3! b b 1! 3!"
    assert verdicts(done) == [("env:STEP_MS=1001", "pass"), *((c, "regression") for c in crashing)]
    assert len(done.json["rankings"][0]["standings"]) == 1


def test_one_crash_is_a_flake_of_that_candidate_alone(space):
    done = sweep(space, "env:FAULT=crash env:FAULT_TIMES=1", "env:STEP_MS=1001")
    assert {verdict for _, verdict in verdicts(done)} == {"pass"}
    [warning] = done.json["warnings"]
    assert warning.startswith("env:FAULT=crash env:FAULT_TIMES=1: flaky: once")


def test_a_fast_candidate_that_trains_wrongly_has_no_rank(space):
    done = sweep(space, "env:STEP_MS=500 env:LOSS_SHIFT=9", "env:STEP_MS=1001")
    assert [verdict for _, verdict in verdicts(done)] == ["pass", "regression"]
    assert [each["build"] for each in done.json["rankings"][0]["standings"]] == ["env:STEP_MS=1001"]


def test_a_baseline_that_does_not_run_costs_no_candidate_a_launch(space):
    done = sweep(space, "--baseline", "env:FAULT=crash", *healthy(3))
    assert (done.status, story(space)) == (3, "b! b!")
    assert {verdict for _, verdict in verdicts(done)} == {"error"}


def crash_at(space, *numbers):
    """Makes the launches of these numbers crash, whichever build they have."""
    cases = "|".join(map(str, numbers))
    script = f"echo >>$STATE/all; case $(wc -l <$STATE/all) in {cases}) fault=crash;; esac"
    space.workload(required_nodes=1, env={"AT_START": script})


def test_a_baseline_that_dies_midway_leaves_the_sweep_to_be_taken_up(space):
    crash_at(space, 11, 12)
    builds = *healthy(7), "env:STEP_MS=800"
    first = sweep(space, *builds)
    assert (first.status, story(space)) == (3, "b 1 2 3 4 b 5 6 7 8 b! b!")
    second = sweep(space, *builds)
    assert (second.json["run"], story(space, attempt=2)) == (first.json["run"], "b 5 6 7 8 b 8")
    assert verdicts(second)[0] == ("env:STEP_MS=800", "improved")


def test_a_flake_on_each_side_does_not_cost_the_winner_its_place(space):
    crash_at(space, 4, 6)
    done = sweep(space, "env:BUILD=1", "env:STEP_MS=800")
    assert story(space).startswith("b 1 2 b! b 2! 2")
    assert verdicts(done)[0] == ("env:STEP_MS=800", "improved")
    assert any(w.startswith("flaky: once, the baseline") for w in done.json["warnings"])


def test_an_unsteady_candidate_is_not_the_best(space):
    done = sweep(space, "env:STEP_MS=900 1500 900 1500 900 1500", "env:STEP_MS=950")
    assert [verdict for _, verdict in verdicts(done)] == ["improved", "inconclusive"]
    assert done.json["summary"].startswith("The best of 2 candidates is env:STEP_MS=950")


@pytest.mark.parametrize("room", [4, 5, 6])
def test_a_crashing_candidate_does_not_use_up_every_short_job(space, monkeypatch, room):
    monkeypatch.setattr(loop, "_count_room", lambda attempt, recipe: room - len(attempt.launches))
    for _ in range(5):
        done = sweep(space, "env:FAULT=crash", *healthy(2))
        if done.status != 4:
            break
    assert [verdict for _, verdict in verdicts(done)] == ["pass", "pass", "regression"]


def test_a_cluster_that_slows_down_midway_blames_nobody(space):
    slows = "echo >>$STATE/all; (($(wc -l <$STATE/all) < 4)) || ms=1200"
    space.workload(required_nodes=1, env={"AT_START": slows})
    assert "regression" not in dict(verdicts(sweep(space, *healthy(5)))).values()


def test_several_options_make_a_grid_with_each_build(space):
    done = sweep(space, *healthy(2), "--vary", 'A="x,y", {"z":1}', "--vary", "env:B=1,1")
    assert sorted(build for build, _ in verdicts(done)) == [
        f"env:BUILD={n} env:A={value} env:B=1" for n in (1, 2) for value in ("x,y", '{"z":1}')
    ]


def test_values_are_tried_on_the_baseline_that_is_named(space):
    done = sweep(space, "--baseline=env:STEP_MS=500", "--baseline=env:A=0", "--vary", "A=1")
    assert verdicts(done) == [("env:STEP_MS=500 env:A=1", "pass")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "nothing to sweep"),
        (("--vary", "A"), "has no values"),
        (("--vary", "A=1", "--vary", "A=2"), "given twice"),
        (("--vary", 'A="1,2'), "not closed"),
        (("--vary", "A=1,,2"), "an empty value"),
        (("--vary", "2A=1"), "does not set a variable"),
        (("--vary", "NNODES=1,2"), "sets NNODES itself"),
        (("env:A=1", "--vary", "A=2"), "two values"),
        (tuple(f"--vary={name}=1,2,3,4" for name in "ABCD"), "256 candidates"),
    ],
)
def test_wrong_input_submits_nothing(space, arguments, words):
    done = sweep(space, *arguments)
    assert (done.status, space.home.run_ids()) == (2, [])
    assert words in done.stderr


def test_short_jobs_each_settle_some_and_the_same_command_takes_up_the_rest(space, monkeypatch):
    space.workload(required_nodes=1, noise=None)
    monkeypatch.setattr(loop, "_count_room", lambda attempt, recipe: 7 - len(attempt.launches))
    answers = [sweep(space, *healthy(4))]
    while answers[-1].status == 4 and len(answers) < 5:
        assert "Give the same command again" in answers[-1].json["summary"]
        answers.append(sweep(space, *healthy(4)))
    assert len(answers) > 1
    assert (answers[-1].status, len(space.home.run_ids())) == (0, 1)
    assert [x.attempt for x in space.last.launches() if x.candidate == 1] == [1, 1]
    assert sweep(space, *healthy(4)).json["run"] != answers[0].json["run"]


def test_the_job_asks_for_time_by_the_number_of_builds(space):
    sweep(space, *healthy(3))
    assert space.last.plan().job.time_limit == "00:20:00"
    sweep(space, *healthy(3), "--time", "5")
    assert space.last.plan().job.time_limit == "00:05:00"


def test_its_losers_stay_out_of_the_history(space):
    for _ in range(2):
        sweep(space, "--vary", "STEP_MS=1400,1300")
    history = space.gate("history", "--json").json
    assert history["alerts"] == []
    assert "regression" not in space.gate("history").stdout
    assert "regression" not in [run["verdict"] for run in history["runs"]]
    space.run()
    assert space.last.plan().rules.history == {}


def test_rescoring_and_repeating_give_the_same_ranking(space):
    done = sweep(space, "env:STEP_MS=1300", "env:STEP_MS=900", "env:FAULT=early")
    assert space.gate("rescore", "last", "--json").json["candidates"] == done.json["candidates"]
    assert verdicts(space.gate("run", "--from", "last", "--json")) == verdicts(done)


@pytest.mark.slurm
def test_a_sweep_that_was_cancelled_goes_on_where_it_stopped(space):
    pause = "[[ $STEP_MS != 900 || $launch == 1 || -e $STATE/go ]] || { echo waiting; sleep 600; }"
    space.workload(required_nodes=1, env={"AT_START": pause})
    arguments = "--vary", "STEP_MS=1001,900"
    first = space.start("sweep", "scripted", "--cluster", "local", "--json", *arguments)
    space.wait_for_launch(5)
    first.terminate()
    stopped = space.finish(first).json
    finished = [(each["build"], each["finished"]) for each in stopped["candidates"]]
    assert finished == [("env:STEP_MS=1001", True), ("env:STEP_MS=900", False)]
    (space.state / "go").touch()
    resumed = sweep(space, *arguments)
    assert (resumed.json["run"], story(space, attempt=2)) == (stopped["run"], "b 2 b 2")
    assert verdicts(resumed) == [("env:STEP_MS=900", "improved"), ("env:STEP_MS=1001", "pass")]

"""`gate run --from`, narrowed to a variant or with a variable for both sides."""

import pytest

VARIANTS = {"small": {"env": {"MY_LAYOUT": "s"}}, "large": {"env": {"MY_LAYOUT": "l"}}}


def again(space, *arguments, run="last"):
    return space.gate("run", "--from", run, "--json", *arguments)


def printed(space, side):
    folder = space.last
    return "".join(folder.log(x, "n1").read_text() for x in folder.launches() if x.side == side)


def test_a_repeat_runs_only_the_named_variant_with_the_same_builds(space):
    space.workload(variants=VARIANTS)
    first = space.run("--candidate", "env:STEP_MS=1500").json
    done = again(space, "--variant", "LARGE")
    assert (done.status, [v["name"] for v in done.json["variants"]]) == (1, ["large"]), done.text
    assert {launch.recipe for launch in space.last.launches()} == {"large"}
    assert all(done.json[side] == first[side] for side in ("baseline", "candidate"))


def test_a_variable_reaches_both_sides_and_shows_in_the_result(space):
    space.workload()
    space.run("--candidate", "env:STEP_MS=1500")
    done = again(space, "--env", "MY_LAYOUT=a b=c")
    assert done.status == 1, done.text
    for side in ("baseline", "candidate"):
        assert "layout a b=c" in printed(space, side)
        assert "env:MY_LAYOUT=a b=c" in done.json[side]["label"]
    assert done.json["candidate"]["env"] == {"STEP_MS": "1500", "MY_LAYOUT": "a b=c"}


def test_a_variable_replaces_the_value_that_one_side_had(space):
    space.workload()
    space.run("--candidate", "env:STEP_MS=1500")
    done = again(space, "--env", "STEP_MS=1200")
    assert (done.status, done.json["same_build"]) == (0, True), done.text
    assert "1500" not in str(done.json["candidate"])


@pytest.mark.parametrize("change", [("--variant", "small"), ("--env", "STEP_MS=900 1300 700")])
def test_a_changed_repeat_and_its_own_repeat_teach_the_series_nothing(space, change):
    space.workload(variants=VARIANTS)
    first = space.run().json["run"]

    def learnt():
        rules = space.gate("plan", "scripted", "--cluster", "local", "--json").json["plan"]["rules"]
        return rules["noise"], rules["history"]

    before = learnt()
    assert before[1]
    again(space, *change)
    again(space)
    assert learnt() == before
    aside = [run["set_aside"] for run in space.gate("history", "--json").json["runs"]]
    assert [bool(reason) for reason in aside] == [False, True, True]
    assert first in aside[1]
    again(space, run=first)
    assert learnt() != before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--variant", "smal"), "has no variant `smal`"),
        (("--env", "NAME"), "write NAME=VALUE"),
        (("--env", "A=1", "--env", "A=2"), "two values"),
        (("--env", "MASTER_PORT=1"), "the gate sets MASTER_PORT"),
        (("--env", "HF_TOKEN=hf_a-token-for-this-test"), "HF_TOKEN is a secret"),
        (("--candidate", "stock", "--nodes", "0"), "cannot take --nodes or --candidate"),
        (("scripted",), "cannot take a workload"),
    ],
)
def test_what_a_repeat_cannot_take_is_refused(space, arguments, words):
    space.workload(variants=VARIANTS)
    space.run()
    done = again(space, *arguments)
    assert (done.status, len(space.home.run_ids())) == (2, 1)
    assert words in done.stderr
    assert "a-token-for" not in done.text


def test_a_repeat_can_ask_for_traces_unless_its_original_could_have_none(space):
    space.workload()
    space.run()
    assert not space.last.plan().profiling.always
    assert again(space, "--trace").status == 0
    assert space.last.traced_launches()
    space.workload(explain=False)
    space.run()
    done = again(space, "--trace")
    assert (done.status, "--candidate=stock --trace" in done.stderr) == (2, True), done.text


def test_a_variable_for_both_sides_needs_a_run_to_repeat(space):
    space.workload()
    done = space.run("--env", "A=1")
    assert (done.status, space.home.run_ids()) == (2, [])
    assert "--env goes only with --from" in done.stderr


def test_a_variable_replaces_its_own_value_in_an_accepted_builds_label(space):
    space.workload()
    space.run("--candidate=env:A=1", "--candidate=env:B=1")
    space.gate("baseline", "accept", "last", "--reason", "tuned")
    space.run()
    result = space.gate("run", "--from", "last", "--env", "A=2", "--json").json
    assert result["baseline"]["label"] == "env:B=1 env:A=2"

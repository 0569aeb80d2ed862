"""What a run takes from those before it: the side that goes first, and the history."""

import pytest

from gate import compare


def first_sides(space, *runs):
    firsts = []
    for options in runs:
        assert space.run(*options).status < 2
        firsts.append(space.story[0])
    return "".join(firsts)


def test_the_first_side_alternates_and_starts_with_the_baseline(space):
    space.workload(required_nodes=1)
    space.workload("other", required_nodes=1)
    space.run(workload="other")
    assert first_sides(space, (), ("--candidate=env:FAULT=crash",), (), ()) == "bcbc"


def test_two_scales_that_take_turns_each_alternate(space):
    space.workload(required_nodes=1, allowed_nodes=[1, 2])
    assert first_sides(space, *[("--nodes=1",), ("--nodes=2",)] * 2) == "bccb"


def test_a_repeated_run_takes_its_turn_too(space):
    space.workload(required_nodes=1)
    space.run()
    assert space.gate("run", "--from", "last").status == 0
    assert space.story[0] == "c"


@pytest.mark.slow
def test_a_run_learns_what_a_first_launch_is_like_as_compare_does(space):
    slow_at_first = "[[ $GATE_OUTPUT == */01-* ]] && ms=$((ms * 105 / 100))"
    space.workload(required_nodes=1, noise=None, env={"AT_START": slow_at_first})

    def run(spec):
        result, launches = space.run("--candidate", spec).json, space.last.launches()
        old, new = (
            [[step.seconds for step in x.steps] for x in launches if x.side == side]
            for side in ("baseline", "candidate")
        )
        return result, (old, new, launches[0].side.value)

    past = [run(f"env:BUILD={number}")[1] for number in range(8)]
    result, (old, new, first) = run("env:STEP_MS=1050")
    compared = compare(old, new, first=first, history=past)
    assert (result["verdict"], first) == ("regression", "baseline")
    assert result["variants"][0]["ratio"] == compared.ratio
    assert result["summary"] == compared.sentence
    assert (run("env:BUILD=9")[0]["verdict"], space.story) == ("pass", "c b")


def test_only_runs_against_the_same_baseline_are_history(space):
    space.workload(required_nodes=1)
    for baseline in ("env:OLD=1", "env:OLD=1", "env:OLD=2"):
        space.run("--baseline", baseline)
    plan = space.gate("plan", "scripted", "--cluster=local", "--baseline=env:OLD=1", "--json").json
    assert [run["first"] for run in plan["plan"]["rules"]["history"]["default"]] == [
        "baseline",
        "candidate",
    ]

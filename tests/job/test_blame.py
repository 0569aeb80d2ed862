"""Red means the build: what the cluster, chance or the order of launches does is never red."""

from dataclasses import replace

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.records import Allocation, Cause
from gate.verdict.result import conclude
from gate.verdict.variants import RunState
from tests.support.crashes import CRASH, PLAN, add, outcomes

# A launch that reaches step 5 leaves the lock. One that finds it removes it, and dies.
LOCK = {"MIDWAY": 'touch "$STATE/lock"', "AT_START": 'rm "$STATE/lock" 2>/dev/null && exit 1'}


@pytest.mark.parametrize("first", Side)
@pytest.mark.parametrize("rate", [0.05, 0.1, 0.15])
@pytest.mark.slow
def test_crashes_that_hit_both_sides_at_random_are_seldom_red(first, rate):
    found = outcomes(dict.fromkeys(Side, rate), first)
    assert sum(found.values()) == pytest.approx(1)
    assert found["regression"] < 0.005


@pytest.mark.parametrize("first", Side)
def test_a_candidate_that_always_crashes_is_always_red(first):
    assert outcomes({Side.BASELINE: 0, Side.CANDIDATE: 1}, first) == {"regression": 1}


@pytest.mark.parametrize(
    ("story", "verdict"),
    [("b c! c! b", "regression"), ("b c! c!", "error"), ("b c! b c!", "error")],
)
def test_two_hangs_are_enough_where_they_use_up_the_time(story, verdict):
    launches = []
    for word in story.split():
        side = Side.BASELINE if word[0] == "b" else Side.CANDIDATE
        launches = add(launches, side, replace(CRASH, kind=CauseKind.HANG) if "!" in word else None)
    allocation = Allocation(1, cause=Cause(CauseKind.TIME_LIMIT, "the time ran out"))
    assert conclude(RunState(PLAN, [allocation], launches)).verdict == verdict


@pytest.mark.parametrize("candidate", ["stock", "env:NEW=1"])
def test_a_lock_that_each_good_launch_leaves_is_never_red(space, candidate):
    space.workload(required_nodes=1, env=LOCK, noise=None)  # so that one pair settles nothing
    for story, words in (("b c! c c! c b!", "Both sides fail"), ("c b! b b!", "The baseline")):
        (space.state / "lock").unlink(missing_ok=True)
        result = space.run("--candidate", candidate).json
        assert (result["verdict"], space.story) == ("error", story)
        assert words in result["summary"]


@pytest.mark.parametrize(
    ("env", "verdict"),
    [
        ({"STEP_MS": "1000 1250 1250 1000 1000 1250 1250 1000 1000 1250"}, "inconclusive"),
        ({"STEP_MS": "1250 1000 1000 1250 1250 1000 1000 1250 1250 1000"}, "inconclusive"),
        ({"AT_START": "((launch % 4 > 1)) && LOSS_SHIFT=9"}, "error"),
        ({"AT_START": "((launch == 2 || launch == 3 || launch == 6)) && exit 1"}, "error"),
        ({"AT_START": "((launch % 4 > 1)) && fault=exit-1"}, "error"),
    ],
)
def test_identical_builds_that_differ_or_fail_blame_the_cluster(space, env, verdict):
    space.workload(required_nodes=1, env=env)
    result = space.run().json
    assert result["verdict"] == verdict
    assert "the cause is the cluster" in result["summary"]


def test_a_candidate_that_fails_every_other_launch_does_not_pass(space):
    space.workload(required_nodes=1)
    odd = "((launch % 2)) && exit 1"
    result = space.run("--candidate=env:FAULT=none", f"--candidate=env:AT_START={odd}").json
    assert result["verdict"] != "pass"
    assert "the candidate" in result["summary"]

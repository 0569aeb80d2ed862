import math

import pytest

from gate.verdict.loss import loss_gap


@pytest.mark.parametrize(
    ("baseline", "candidate", "gap"),
    [
        ({1: 10, 2: 8, 3: 4}, {2: 9, 3: 3, 4: 99}, (3, 0.25)),
        ({1: 0.0, 2: 5}, {1: 0.0, 2: 5}, (1, 0.0)),
        ({1: 0.0}, {1: 2.0}, (1, 1.0)),
        ({1: 5, 2: 5}, {1: 9, 2: math.nan}, (2, math.inf)),
        ({1: 5}, {2: 5}, None),
    ],
)
def test_the_largest_departure_at_equal_steps(baseline, candidate, gap):
    assert loss_gap(baseline, candidate) == gap


@pytest.mark.parametrize(
    ("script", "verdict", "story"),
    [
        ("LOSS_SHIFT=-12", "regression", "b c c b"),
        ("LOSS_SHIFT=9", "regression", "b c c b"),
        ("LOSS_SHIFT=2", "pass", "b c"),
        ("((launch == 1)) && LOSS_SHIFT=9", "pass", "b c c b b c"),
    ],
)
def test_a_loss_far_from_the_baselines_is_red_where_it_repeats(space, script, verdict, story):
    space.workload(required_nodes=1)
    result = space.run("--candidate=env:FAULT=none", f"--candidate=env:AT_START={script}").json
    assert (result["verdict"], space.story) == (verdict, story)
    assert "loss leaves the baseline's" in " ".join([result["summary"], *result["warnings"]])


def test_a_loss_that_differs_in_every_launch_of_both_sides_is_not_red(space):
    space.workload(required_nodes=1, env={"AT_START": "LOSS_SHIFT=$((launch * launch * 5))"})
    assert space.run("--candidate=env:NEW=1").json["verdict"] != "regression"

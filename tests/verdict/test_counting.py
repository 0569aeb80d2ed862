"""Which launches count, and what a run makes of odd ones."""

import math
from dataclasses import replace

import pytest

from gate.core.enums import CauseKind, Side
from gate.core.records import Allocation, Cause, Failure, Launch, Point, Reading, Step
from gate.core.rundir import RunFolder
from gate.verdict.launch_check import judge_launch
from gate.verdict.metrics import step_sample
from gate.verdict.result import conclude
from gate.verdict.variants import RunState
from tests.support.faults.plans import plan_with


def steps(count=12, seconds=1.0):
    return tuple(Step(number, seconds, work=128) for number in range(1, count + 1))


def launch(side=Side.BASELINE, number=1, **seen):
    return Launch(1, number, "BF16", side, 1, started=0, ended=1, **seen)


@pytest.fixture
def failure(tmp_path):
    def found(launcher, readings, exits, before=()):
        plan, allocation = plan_with(launcher=launcher), Allocation(1, nodes=tuple(readings))
        seen = launch(exits=exits)
        return judge_launch(plan, RunFolder(tmp_path), allocation, seen, readings, before).failure

    return found


@pytest.mark.parametrize("damage", [{"work": None}, {"seconds": math.nan}, {"seconds": -1.0}])
def test_one_damaged_line_leaves_the_score_as_it_is(damage):
    damaged = [replace(step, **damage) if step.step == 7 else step for step in steps()]
    assert step_sample(damaged).score == step_sample(steps()).score


@pytest.mark.parametrize(
    ("count", "stated", "status", "kind"),
    [
        (5, None, 0, None),
        (5, Failure("out_of_memory"), 0, "out_of_memory"),
        (5, None, 1, "crash"),
        (12, Failure("crash"), 1, None),
        (20, Failure("crash"), 0, None),
        (20, None, 1, "crash"),
    ],
)
def test_the_end_of_a_log_that_states_no_total(failure, count, stated, status, kind):
    reading = Reading("torchtitan", stated, steps(count))
    cause = failure({"log_format": "torchtitan", "steps": None}, {"n1": reading}, {"n1": status})
    assert (cause and cause.kind) == kind


@pytest.mark.parametrize(("reached", "node"), [(4, "n2"), (11, None), (0, None)])
def test_a_node_that_died_on_the_way_fails_the_launch(failure, reached, node):
    readings = {
        node: Reading("megatron", None, steps(n)) for node, n in (("n1", 12), ("n2", reached))
    }
    cause = failure({}, readings, {"n2": 1, "n1": 0})
    assert (cause and cause.node) == node


def test_a_scored_point_below_one_must_be_there_too(failure):
    points = (Point("1KiB", 0.02, "GB/s"), Point("1MiB", 0.6, "GB/s"))
    readings = {"n1": Reading("collectives", points=points[:1], complete=True)}
    cause = failure({"log_format": "collectives"}, readings, {"n1": 0}, [launch(points=points)])
    assert "no figure for 1MiB" in cause.message


@pytest.mark.parametrize(
    ("last", "verdict"),
    [
        ({"steps": steps()}, "regression"),
        ({"failure": Cause(CauseKind.NODE_FAILURE, "cut")}, "error"),
    ],
)
def test_slow_launches_are_no_regression_until_the_baseline_has_followed(last, verdict):
    slow = [launch(Side.CANDIDATE, number, steps=steps(seconds=1.5)) for number in (2, 3)]
    launches = [launch(steps=steps()), *slow, launch(number=4, **last)]
    allocation = Allocation(1, cause=Cause(CauseKind.NODE_FAILURE, "node n2 failed", "n2"))
    assert conclude(RunState(plan_with(), [allocation], launches)).verdict == verdict

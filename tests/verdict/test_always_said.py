"""A launch that is long by the clock is named, cold starts apart."""

import pytest

from gate.core.enums import Side
from gate.core.records import Allocation, Launch, Step
from gate.verdict.result import conclude
from gate.verdict.variants import RunState
from tests.support.faults.plans import plan_with


def state_of(story, cold_start=0):
    """Launches of equal speed, each given as its side and its seconds: "b100 c200"."""
    steps = tuple(Step(number, 1.0) for number in range(1, 13))
    sides = {"b": Side.BASELINE, "c": Side.CANDIDATE}
    launches = [
        Launch(1, number, "BF16", sides[word[0]], 1, 0, ended=int(word[1:]), steps=steps)
        for number, word in enumerate(story.split(), 1)
    ]
    return RunState(plan_with(rules={"cold_start": cold_start}), [Allocation(1)], launches)


@pytest.mark.parametrize(
    ("story", "cold_start", "named"),
    [
        ("b100 c160", 0, "the candidate's launch 2"),
        ("b100 c160", 600, "the candidate's launch 2"),
        ("b100 c140", 0, None),
        ("b10 c35", 0, None),
        ("b100 c100 c160 b100", 0, "the candidate's launch 3"),
        ("b100 c100 c100 b160", 0, "the baseline's launch 4"),
        ("b600 c100", 0, None),
        ("c600 b100", 600, None),
        ("c600 b100 b100 c100", 0, None),
        ("c600 b100 b100 c600", 0, "the candidate's launch 4"),
    ],
)
def test_a_long_launch_is_named(story, cold_start, named):
    result = conclude(state_of(story, cold_start))
    assert result.verdict == "pass"
    assert [w.partition(" took ")[0] for w in result.warnings] == ([named] if named else [])


@pytest.mark.parametrize(("cold_start", "more"), [(0, True), (600, False)])
def test_a_second_pair_tells_a_cold_start_from_a_slow_build(cold_start, more):
    state = state_of("c600 b100", cold_start)
    assert state.wants_more(1, state.plan.recipes[0]) == more

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.verdict.samples import classify_steps, from_steps, from_values

LETTERS = {"warmup": "w", "steady": ".", "stall": "S", "implausible": "!"}


@pytest.mark.parametrize(
    ("seconds", "kinds"),
    [
        ([1], "."),
        ([20, 1], "w."),
        ([20, 10, 1], "ww."),
        ([20, 10, 2, 1], "www."),
        ([20, 2, 1, 1, 1, 2, 1, 1], "www..S.."),
        ([20, 2, 1, 2, 1, 1, 1, 1], "wwwS...."),
        ([20, 9, 5, 3, 2, 1.1, 1, 1, 1, 1, 1, 1], "wwwwww......"),
        ([3, 3, 3, 3, 3, 1, 1, 1, 1, 1, 1, 1], "wwwww......."),
        ([50, 90, 0.03, 1, 1, 0.03, 1, 1, 1, 0.03], "ww!..!...!"),
        ([9, 2, 1, 1, 1, 0.5, 1, 1, 1, 1], "www..!...."),
        ([9, 2, 1, 1, 2, 1, 3, 1.5, 1, 2.5, 1.3, 1], "www.S.SS.SS."),
    ],
)
def test_steps_are_told_apart(seconds, kinds):
    assert "".join(LETTERS[kind] for kind in classify_steps(seconds)) == kinds
    assert from_steps(seconds).typical == 1


def test_steps_that_vary_widely_are_no_stalls():
    seconds = [9, 2, 2, 1.0, 1.3, 0.8, 1.2, 0.9, 1.4, 1.1, 0.85, 3.0]
    assert classify_steps(seconds)[3:] == ["steady"] * 8 + ["stall"]


def test_a_stated_warmup_is_kept_but_leaves_a_step():
    assert classify_steps([1, 1, 1], warmup=0) == ["steady"] * 3
    assert classify_steps([1] * 8, warmup=5).count("warmup") == 5
    assert from_steps([9, 3, 2], warmup=10).typical == 2


def test_stalls_are_costed_apart_from_the_score():
    sample = from_steps([9, 9, 9, 2, 2, 4, 2])
    assert (sample.score, sample.steps, sample.stalls) == (0.5, 4, 1)
    assert sample.stall_cost == pytest.approx(math.log(10 / 8))


def test_values_are_scored_in_either_direction():
    assert from_values([10, 2, 11]).score == 10
    latency = from_values([4.0], higher_is_better=False)
    assert (latency.score, latency.typical) == (0.25, 4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=30), st.none() | st.integers(0, 40))
def test_any_launch_has_a_steady_step(seconds, warmup):
    sample = from_steps(seconds, warmup)
    assert min(seconds) * 0.999 <= sample.typical <= max(seconds) * 1.001
    assert sample.stall_cost >= 0

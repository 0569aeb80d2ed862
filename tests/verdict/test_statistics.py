import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate import compare
from gate.verdict.samples import from_values
from gate.verdict.statistics import judge
from scripts.simulation import Candidate, World, night


def launch(seconds=1.0, stalls=0):
    steady = [seconds * (2.5 if 0 < step <= stalls else 1) for step in range(9)]
    return [20 * seconds, 2 * seconds, seconds, *steady]


def launches(*seconds):
    return [launch(each) for each in seconds]


def settle(seconds, stalls=0, **options):
    """The verdict and the pairs that it took."""
    for pairs in range(1, 6):
        result = compare([launch()] * pairs, [launch(seconds, stalls)] * pairs, **options)
        if result.verdict != "inconclusive":
            break
    return result.verdict, pairs


@pytest.mark.parametrize(
    ("seconds", "options", "outcome"),
    [
        (1.0, {"noise": 0.008}, ("pass", 1)),
        (1.0, {"noise": 0.0}, ("pass", 1)),
        (0.98, {"noise": 0.008}, ("pass", 2)),
        (0.95, {"noise": 0.008}, ("improved", 2)),
        (1.05, {"noise": 0.008}, ("regression", 3)),
        (1.1, {"noise": 0.008}, ("regression", 2)),
        (1.0, {}, ("pass", 2)),
        (1.0, {"tolerance": 0.25}, ("pass", 2)),
        (1.1, {}, ("regression", 2)),
        (1.3, {}, ("regression", 2)),
        (0.8, {}, ("improved", 2)),
        (1.0, {"tolerance": 0.25, "noise": 0.08}, ("pass", 1)),
        (1 / 0.6, {"tolerance": 0.25, "noise": 0.08}, ("regression", 2)),
        (1.03, {"noise": 0.008}, ("inconclusive", 5)),
    ],
)
def test_exact_launches_settle(seconds, options, outcome):
    assert settle(seconds, **options) == outcome


@pytest.mark.parametrize("noise", [None, 0.002, 0.008, 0.08])
@pytest.mark.parametrize("pairs", range(1, 7))
@pytest.mark.parametrize("slow", [launch(1.06), launch(2), launch(30), launch(stalls=4)])
def test_one_slow_launch_decides_nothing(slow, pairs, noise):
    healthy, spoilt = [launch()] * pairs, [slow] + [launch()] * (pairs - 1)
    allowed = {"pass"} if pairs > 3 and noise != 0.08 else {"pass", "inconclusive"}
    assert compare(healthy, spoilt, noise=noise).verdict in allowed
    assert compare(spoilt, healthy, noise=noise).verdict in allowed


def test_a_slow_baseline_launch_does_not_hide_a_loss():
    baseline, candidate = launches(1.08, 1, 1), launches(1.05, 1.05, 1.05)
    verdicts = [compare(baseline[:n], candidate[:n], noise=0.008).verdict for n in (1, 2, 3)]
    assert verdicts == ["inconclusive", "inconclusive", "regression"]


@pytest.mark.parametrize(("stalls", "pairs"), [(1, 4), (3, 3)])
def test_stalls_that_keep_coming_are_a_regression(stalls, pairs):
    assert settle(1.0, stalls, noise=0.008) == ("regression", pairs)


def test_one_stall_is_measured_again_and_forgiven():
    first = compare([launch()], [launch(stalls=1)], noise=0.008)
    assert (first.verdict, first.more_pairs) == ("inconclusive", 1)
    assert first.interval[0] < 0.97
    assert compare(launches(1, 1), [launch(stalls=1), launch()], noise=0.008).verdict == "pass"


def test_stalls_on_both_sides_cancel():
    assert compare([launch(stalls=2)], [launch(stalls=2)], noise=0.008).verdict == "pass"


def test_the_launches_own_spread_outweighs_a_stated_noise():
    result = compare(launches(0.92, 1.0, 1.08), launches(0.97, 1.05, 1.13), noise=0.002)
    assert result.verdict == "inconclusive"
    assert result.interval[1] > 1


def test_more_pairs_is_about_what_it_takes():
    def result(pairs):
        return compare(launches(1) * pairs, launches(1.02) * pairs, noise=0.01)

    more = result(1).more_pairs
    assert f"{more} more pairs" in result(1).sentence
    assert result(1 + more).verdict == "pass"
    assert result(more // 2).verdict == "inconclusive"


def test_the_sentence():
    assert compare(launches(1), launches(1.002), noise=0.008).sentence == (
        "No measurable change: -0.2% (90% interval -2.2% to +1.9%), "
        "which rules out a slowdown beyond the 3% tolerance."
    )


def test_lower_is_better():
    before, after = ((from_values([ms], higher_is_better=False),) * 2 for ms in (40, 50))
    result = judge(before, after, 0.03, 0.008)
    assert (result.verdict, result.ratio) == ("regression", 0.8)


def test_arrays_tuples_and_unequal_sides():
    baseline, candidate = launches(1, 1.01, 0.99), launches(1.2, 1.21)
    result = compare(np.array(baseline), tuple(map(tuple, candidate)))
    assert result == compare(baseline, candidate)
    assert result.verdict == "regression"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": []}, "baseline is empty"),
        ({"candidate": [[1], []]}, "candidate launch 2: .* empty"),
        ({"candidate": [[1, -1]]}, "step time 2 is -1"),
        ({"baseline": [[math.nan]]}, "baseline launch 1: step time 1 is nan"),
        ({"baseline": [[1, None]]}, "expected a list of step times"),
        ({"baseline": [1.0, 1.0]}, "expected a list of step times"),
        ({"tolerance": 3}, "tolerance is 3"),
        ({"noise": math.nan}, "noise is nan"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"baseline": [[1]], "candidate": [[1]], **arguments})


SIDES = st.lists(
    st.builds(launch, st.floats(0.9, 1.1) | st.floats(0.01, 100), st.integers(0, 5)),
    min_size=1,
    max_size=5,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(SIDES, SIDES, st.floats(0, 0.5), st.none() | st.floats(0, 0.2))
def test_the_verdict_agrees_with_the_interval(baseline, candidate, tolerance, noise):
    result = compare(baseline, candidate, tolerance, noise)
    (low, high), rounding = result.interval, 1e-6
    assert low <= result.ratio <= high
    assert (result.more_pairs is None) == (result.verdict != "inconclusive")
    if result.verdict in ("pass", "improved"):
        assert low >= 1 - tolerance - rounding
    if result.verdict == "improved":
        assert low >= 1
    if result.verdict == "regression":
        assert high <= 1
        assert result.ratio <= 1 - tolerance + rounding
        assert len(candidate) > 1


@pytest.mark.parametrize(
    ("build", "verdict", "least"),
    [
        (Candidate(), "pass", 0.98),
        (Candidate(loss=0.05), "regression", 0.96),
        (Candidate(stall_chance=0.3), "regression", 0.85),
    ],
)
@pytest.mark.slow
def test_simulated_nights(build, verdict, least):
    """A coarse check; scripts/bench_verdict.py has enough nights for the targets."""
    rng = random.Random(0)
    verdicts = Counter(night(rng, World(), build).result.verdict for _ in range(300))
    assert verdicts[verdict] >= least * 300

"""`compare` reads the pairs in their order, and uses what earlier runs know."""

import random
from collections import Counter
from dataclasses import replace
from statistics import median

import pytest

from gate import compare
from scripts.simulation import HEALTHY, SIDES, WORLDS, Candidate, World, nights


def launches(*seconds):
    return [[8 * each, 2 * each, *[each] * 10] for each in seconds]


def history(runs=30, factor=lambda place, rng: 1, nodes=0.01, noise=0.005, pairs=2):
    """Healthy runs. `factor` gives the time of each launch, by its place in its run."""
    rng, past = random.Random(1), []
    for number in range(runs):
        level, first = rng.gauss(1, nodes), SIDES[number % 2]
        times = [level * rng.gauss(1, noise) * factor(at, rng) for at in range(2 * pairs)]
        outer = [time for at, time in enumerate(times) if at % 4 in (0, 3)]
        inner = [time for at, time in enumerate(times) if at % 4 in (1, 2)]
        sides = (outer, inner) if first == "baseline" else (inner, outer)
        past.append((launches(*sides[0]), launches(*sides[1]), first))
    return past


@pytest.mark.parametrize("past", [(), history()], ids=["alone", "with a history"])
class TestOrder:
    def test_a_slowdown_that_the_last_pairs_do_not_show_is_not_red(self, past):
        early = launches(1.1, 1.1, 1.1, 1, 1)
        assert compare(launches(*[1] * 5), early, history=past).verdict == "inconclusive"
        assert compare(launches(*[1] * 5), early[::-1], history=past).verdict != "pass"

    @pytest.mark.parametrize("first", SIDES)
    @pytest.mark.parametrize("change", [1.1, 0.9])
    @pytest.mark.parametrize("after", range(1, 8))
    def test_a_cluster_that_changes_its_speed_is_never_red(self, past, first, change, after):
        times = [change if place >= after else 1 for place in range(10)]
        outer = [time for at, time in enumerate(times) if at % 4 in (0, 3)]
        inner = [time for at, time in enumerate(times) if at % 4 in (1, 2)]
        old, new = (outer, inner) if first == "baseline" else (inner, outer)
        for pairs in range(1, 6):
            sides = launches(*old[:pairs]), launches(*new[:pairs])
            assert compare(*sides, first=first, history=past).verdict != "regression"

    def test_every_other_launch_at_half_speed_is_said_and_does_not_pass(self, past):
        result = compare(launches(1, 1, 1, 1), launches(1, 2, 1, 2), noise=0.008, history=past)
        assert result.verdict == "inconclusive"
        assert "candidate has 2 of 4 launches" in result.sentence
        assert result.interval[0] < 0.8

    def test_a_discounted_launch_is_named_and_only_the_candidates_costs_pairs(self, past):
        odd, even = launches(1, 1, 1.3), launches(1, 1, 1)
        slow_baseline = compare(odd, even, noise=0.005, history=past)
        slow_candidate = compare(even, odd, noise=0.005, history=past)
        assert (slow_baseline.verdict, slow_candidate.verdict) == ("pass", "inconclusive")
        assert "baseline has 1 of 3 launches" in slow_baseline.sentence
        assert "candidate has 1 of 3 launches" in slow_candidate.sentence


def test_the_noise_is_learnt():
    pair = launches(1), launches(1.001)
    assert compare(*pair).verdict == "inconclusive"
    assert compare(*pair, history=history()).verdict == "pass"
    assert compare(*pair, history=history(runs=6)).verdict == "pass"
    assert compare(*pair, noise=0.002, history=history(noise=0.03)).verdict == "inconclusive"


def test_the_baselines_usual_speed_exposes_a_slow_launch():
    past = history(factor=lambda place, rng: 1.06 if rng.random() < 0.05 else 1)
    assert compare(launches(1), launches(1), history=past).verdict == "pass"
    assert compare(launches(1.06), launches(1.06), history=past).verdict == "inconclusive"


@pytest.mark.parametrize("slow", [1.3, 2, 5])
def test_a_baseline_far_below_its_usual_speed_is_said_and_launched_again(slow):
    past = history()
    for old, new in (([slow], [slow]), ([slow, slow], [1.05, 1.05])):
        result = compare(launches(*old), launches(*new), history=past)
        assert result.verdict == "inconclusive"
        assert "slower than it usually is" in result.sentence
    assert compare(launches(slow, slow), launches(slow, slow), history=past).verdict == "pass"


def test_a_pair_that_disagrees_asks_for_one_more():
    # The cluster recovers after three launches, and then one of the candidate's is slow by chance.
    old, new = launches(1.1, 1, 1, 1), launches(1.1, 1.1, 1.07, 1.08)
    assert compare(old[:3], new[:3], history=history()).verdict == "inconclusive"
    assert compare(old, new, history=history()).verdict == "regression"


def test_a_very_long_run_does_not_overflow():
    result = compare(launches(*[1] * 150), launches(*[1.2] * 150), history=history())
    assert (result.verdict, result.ratio) == ("regression", pytest.approx(1 / 1.2, abs=0.005))


@pytest.mark.parametrize("pairs", [1, 2])
def test_a_first_launch_that_is_always_slow_hides_no_slowdown(pairs):
    past = history(factor=lambda place, rng: 1 if place else 1.05, pairs=pairs)
    assert compare(launches(1.05), launches(1), history=past).verdict == "pass"
    assert compare(launches(1), launches(1.05), first="candidate", history=past).verdict == "pass"
    hidden = compare(launches(1.05), launches(1.05), history=past)
    assert (hidden.verdict, hidden.ratio) == ("inconclusive", pytest.approx(0.952, abs=0.005))


def test_weeks_of_a_slower_candidate_are_not_learnt_as_noise():
    past = [(old, [[1.06 * s for s in x] for x in new], first) for old, new, first in history()]
    assert compare(launches(1, 1, 1), launches(1.06, 1.06, 1.06), history=past).verdict == (
        "regression"
    )


def test_a_long_warm_up_counts_unless_the_baseline_has_it_too():
    late, even = [2.0] * 110 + [1.0] * 90, [1.0] * 200
    assert compare([even] * 3, [late] * 3).verdict == "regression"
    assert compare([late] * 3, [[2.0] * 115 + [1.0] * 85] * 3).ratio == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": "both"}, "`first` is 'both'"),
        ({"history": [(launches(1), launches(1))]}, "history run 1, as"),
        ({"history": [*history(1), ([[0]], launches(1), "baseline")]}, "run 2.*baseline launch 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        compare(launches(1), launches(1), **options)


@pytest.mark.parametrize(
    "name", ["Everyday", "A neighbour costs 10%", "Each launch is 2% slower than the last"]
)
@pytest.mark.slow
def test_simulated_worlds(name):
    """A sample of `scripts/bench_worlds.py`, which holds the targets."""
    world = replace(World(known_noise=None, node_cv=0.01), **WORLDS[name])
    runs = list(nights(random.Random(1), world, 20))
    healthy, slower = ([run(build) for run in runs] for build in (HEALTHY, Candidate(loss=0.05)))
    reds = [night for night in healthy if night.result.verdict == "regression"]
    # A neighbour that meets just the candidate's three launches is a slowdown to any method.
    assert len(reds) <= ("neighbour" in name)
    for night in reds:
        old, new = ([median(x) for x in side] for side in (night.baseline, night.candidate))
        assert len(new) >= 3
        assert min(new) > 1.05 * max(old)
    same, slow = (Counter(night.result.verdict for night in each) for each in (healthy, slower))
    assert slow["pass"] == 0
    assert min(same["pass"], slow["regression"]) >= 14

"""Flaky tests and random mishaps are seldom red, and do not hide what the candidate always does."""

import random
from datetime import date
from itertools import product
from math import prod

import pytest

from gate.core.enums import CauseKind, Verdict
from gate.core.records import CaseOutcome, Cause, Launch, VariantResult
from gate.verdict.mishaps import FAILING_PAIRS, weigh_mishaps
from gate.verdict.suites import judge_suite

NAMES = {"c": "crash", "h": "hang", "r": "restart"}


def launch(**seen):
    return Launch(1, 1, "r", "", 1, 0, **seen)


def suite_night(rng, flaky, rate, most=5, broken=False):
    """The verdict of a suite with flaky tests, and the pairs that it took."""
    sides = [], []
    for pairs in range(1, most + 1):
        for launches, fails in zip(sides, (False, broken), strict=True):
            failed = {f"t{n}": rng.random() < rate for n in range(flaky)} | {"x": fails, "y": False}
            tests = {n: CaseOutcome("failed" if bad else "passed") for n, bad in failed.items()}
            launches.append(launch(tests=tests))
        verdict = judge_suite("default", *sides, (), date.min, FAILING_PAIRS).verdict
        if verdict != "inconclusive":
            return verdict, pairs
    return "inconclusive", most


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.2, 0.5])
@pytest.mark.slow
def test_ten_flaky_tests_are_seldom_red_and_hide_no_broken_one(rate):
    rng = random.Random(1)
    assert [suite_night(rng, 10, rate)[0] for _ in range(1000)].count("regression") <= 5
    most = 5 if rate < 0.2 else 6
    assert {suite_night(rng, 10, rate, most, True)[0] for _ in range(50)} == {"regression"}


def test_a_broken_test_takes_more_pairs_among_flaky_ones():
    rng = random.Random(1)
    assert suite_night(rng, 0, 0, broken=True) == ("regression", 4)
    assert suite_night(rng, 10, 0.5, most=7, broken=True) == ("regression", 6)
    assert suite_night(rng, 10, 0.5, most=4, broken=True) == ("inconclusive", 4)


def mishap_night(baseline, candidate):
    """The verdict at equal speed. A letter is a launch's mishap, and `-` a clean launch."""
    sides = [
        [launch(mishaps={NAMES[x]: Cause(CauseKind.CRASH, "")} if x != "-" else {}) for x in side]
        for side in (baseline, candidate)
    ]
    for pairs in range(1, len(baseline) + 1):
        so_far = (side[:pairs] for side in sides)
        verdict = weigh_mishaps(VariantResult("", Verdict.PASS), *so_far, FAILING_PAIRS).verdict
        if verdict != "inconclusive":
            break
    return verdict


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ("-----", "ccccc", "regression"),
        ("-----", "chrch", "regression"),
        ("ccccc", "rrrrr", "regression"),
        ("ccccc", "ccccc", "pass"),
        ("ccccc", "-----", "pass"),
        ("-----", "c----", "pass"),
        ("-----", "ccc-c", "inconclusive"),
        ("c----", "ccccc", "inconclusive"),
        ("-c--c", "ccccc", "inconclusive"),
    ],
)
def test_a_mishap_is_the_candidates_if_it_always_has_it(baseline, candidate, verdict):
    assert mishap_night(baseline, candidate) == verdict


def test_a_random_mishap_is_seldom_red_at_any_rate():
    nights = map("".join, product("c-", repeat=10))
    red = [night for night in nights if mishap_night(night[:5], night[5:]) == "regression"]
    for rate in (0.1, 0.3, 0.5, 0.7):
        assert 0 < sum(prod(rate if x == "c" else 1 - rate for x in night) for night in red) < 0.005

import random

import pytest

from gate.verdict.samples import FLOOR, learn_noise


def scores(rng, count, level=1.0):
    return [level * rng.gauss(1, 0.01) / (1.3 if rng.random() < 0.03 else 1) for _ in range(count)]


def test_too_little_history_leaves_the_prior():
    assert learn_noise([]) is None
    assert learn_noise([[1.0], [], [1.0, 1.01]], ratios=[1.0, 1.0], prior=0.02) == 0.02


def test_groups_give_the_noise_whatever_their_levels_and_slow_launches():
    rng = random.Random(0)
    groups = [scores(rng, 3, level) for level in range(1, 300)]
    assert learn_noise(groups) == pytest.approx(0.01, rel=0.1)


def test_ratios_give_the_noise_across_a_real_change():
    rng = random.Random(0)
    candidates = scores(rng, 300) + scores(rng, 300, 0.9)
    ratios = [new / old for old, new in zip(scores(rng, 600), candidates, strict=True)]
    assert learn_noise([], ratios=ratios) == pytest.approx(0.01, rel=0.1)


def test_a_steady_history_wears_the_prior_down_to_the_floor():
    assert learn_noise([[5.0] * 9], prior=0.02) > 0.01
    assert learn_noise([[5.0] * 1000], prior=0.02) == FLOOR


def test_a_bad_score_is_named():
    with pytest.raises(ValueError, match="score 2 is 0"):
        learn_noise([[1, 0]])

import math

import pytest

from gate.verdict.samples import loss_gap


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

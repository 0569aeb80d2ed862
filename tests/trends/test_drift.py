import csv
import os
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.trends.drift import find_alerts


def found(ratios, noise=None):
    return [
        (alert.kind, alert.index, round(alert.change, 3)) for alert in find_alerts(ratios, noise)
    ]


def noisy(levels, seed=0):
    rng = random.Random(seed)
    return [rng.gauss(level, 0.008) for level in levels]


@pytest.mark.parametrize(
    ("ratios", "alerts"),
    [
        ([], []),
        ([0.8, 0.8], []),
        ([1.0] * 60, []),
        ([0.995] * 200, []),
        ([1.05] * 30, []),
        ([0.98] * 10, [("step", 0, -0.02)]),
        ([1.0] * 20 + [0.975] * 8, [("step", 20, -0.025)]),
        ([1.0] * 20 + [0.8] * 3, [("step", 20, -0.2)]),
        ([1.0] * 20 + [0.96] * 9 + [1.0] * 9, [("step", 20, -0.04), ("step", 29, 0.042)]),
        ([1.0] * 20 + [0.95] * 20 + [0.9] * 20, [("step", 20, -0.05), ("step", 40, -0.053)]),
        ([1.0] * 20 + [0.994**n for n in range(1, 31)], [("drift", 20, -0.165)]),
        ([0.994**n for n in range(1, 11)], [("drift", 0, -0.058)]),
    ],
)
def test_exact_histories(ratios, alerts):
    assert found(ratios) == alerts


@pytest.mark.parametrize("night", [0, 1, 15, 28, 29])
@pytest.mark.parametrize("spike", [0.5, 0.94, 1.3])
def test_a_spike_is_no_alert(night, spike):
    ratios = noisy([1.0] * 30)
    ratios[night] = spike
    assert not any(find_alerts(ratios[:nights]) for nights in range(31))


def test_a_noisy_shift_is_placed_and_sized():
    (alert,) = find_alerts(noisy([1.0] * 30 + [0.975] * 30), 0.008)
    assert alert.kind == "step"
    assert alert.index == pytest.approx(30, abs=1)
    assert alert.change == pytest.approx(-0.025, abs=0.005)


def test_a_leak_that_stops_is_one_drift():
    (alert,) = find_alerts(noisy([1 - 0.003 * min(max(n - 20, 0), 30) for n in range(90)]))
    assert alert.kind == "drift"
    assert alert.index == pytest.approx(21, abs=3)
    assert alert.change == pytest.approx(-0.09, abs=0.01)


def test_a_bad_ratio_is_named():
    with pytest.raises(ValueError, match="ratio 2 is nan"):
        find_alerts([1, float("nan"), 1])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0.5, 2), st.integers(1, 12)), max_size=12))
def test_alerts_are_ordered_and_inside_the_history(stretches):
    ratios = [level for level, nights in stretches for _ in range(nights)]
    nights = [alert.index for alert in find_alerts(ratios)]
    assert nights == sorted(nights)
    assert all(0 <= night < len(ratios) for night in nights)


@pytest.mark.skipif("GATE_CORPUS" not in os.environ, reason="GATE_CORPUS is not set")
def test_a_real_history():
    with Path(os.environ["GATE_CORPUS"], "history", "tigerbeetle.csv").open() as file:
        values = [float(row["value"]) for row in csv.DictReader(file)]
    alerts = find_alerts([value / values[0] for value in values])
    large_steps = [a.index for a in alerts if a.kind == "step" and abs(a.change) > 0.05]
    assert large_steps == [15, 71]
    assert 10 not in [alert.index for alert in alerts]

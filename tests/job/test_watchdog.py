"""When a launch counts as hung."""

import pytest

from gate.core.records import Point, Reading, Step
from gate.job.protocol import WorkingClock, time
from gate.job.watchdog import Watchdog
from tests.support.faults.plans import HOUR, plan_with


def patience(readings, **parts):
    """The whole seconds of silence that are borne after the last of `readings`, and the words."""
    watchdog = Watchdog(plan_with(**parts))
    for now, reading in readings.items():
        assert watchdog.find_hang(reading, now) is None
    for silence in range(4 * HOUR):
        if hang := watchdog.find_hang(reading, now + silence + 1):
            return silence, hang.message
    return None, ""


def stepping(*seconds, printed=True):
    steps = [Step(at + 1, took if printed else None) for at, took in enumerate(seconds)]
    return {sum(seconds[:n]): Reading(steps=tuple(steps[:n])) for n in range(len(steps) + 1)}


@pytest.mark.parametrize(
    ("readings", "deadlines", "seconds", "words"),
    [
        pytest.param(stepping(), {}, HOUR, "at start-up", id="start-up"),
        pytest.param(stepping(), {"stall": 5}, HOUR, "at start-up", id="start-up is no stall"),
        pytest.param(stepping(2400, 43, 43, 43), {}, 430, "after step 4", id="ten median steps"),
        pytest.param(stepping(9, 43, 43, printed=False), {}, 430, "step 3", id="times unprinted"),
        pytest.param(stepping(60, 2, 2, 2), {}, 300, "after step 4", id="the floor"),
        pytest.param(stepping(4, 4, 4), {"stall": 5}, 5, "in 5 s", id="stall_timeout"),
        pytest.param(stepping(2400), {}, HOUR, "after step 1", id="not ten compilations"),
        pytest.param(stepping(*[43] * 12), {}, 200, "at teardown", id="teardown"),
    ],
)
def test_the_limit_for_steps(readings, deadlines, seconds, words):
    borne, message = patience(readings, deadlines=deadlines)
    assert borne == seconds
    assert words in message


def test_a_log_that_prints_every_tenth_step_is_given_ten_of_its_records():
    steps = [Step(10 * n, 5) for n in range(1, 5)]
    readings = {50 * n: Reading(steps=tuple(steps[:n])) for n in range(1, 5)}
    assert patience(readings, launcher={"steps": 100})[0] == 500


@pytest.mark.parametrize(
    ("log_format", "points", "deadlines", "seconds"),
    [
        ("collectives", 0, {"launch": 2 * HOUR, "stall": 60}, 2 * HOUR - 100),
        ("collectives", 1, {"launch": 2 * HOUR, "stall": 60}, 60),
        ("serving", 1, {"launch": 2 * HOUR}, 2 * HOUR - 100),
        ("junit", 0, {"launch": 900}, 800),
    ],
)
def test_a_workload_with_no_steps_has_one_deadline(log_format, points, deadlines, seconds):
    readings = {100: Reading(points=(Point("8GiB", 365, "GB/s"),) * points)}
    launcher = {"log_format": log_format, "steps": None}
    assert patience(readings, launcher=launcher, deadlines=deadlines)[0] == seconds


def test_no_deadline_passes_while_the_job_is_suspended(monkeypatch):
    times = iter([0, 1, 1 + HOUR])
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: next(times))
        working = WorkingClock()
        readings = [working.now(), working.now()]
    assert (readings, working.longest_gap) == ([1, 3], HOUR)

import math

import pytest

from gate.core.records import Point, Step
from tests.logs.samples import (
    TIME_LIMIT,
    TRACEBACK,
    kind,
    maxtext,
    megatron,
    read,
    row,
    summary,
    table,
    torchtitan,
    training,
)

PASS = "RUNNING: the benchserving script for iter: {}\n"
ATTEMPT = "RUNNING: prompts isl 1024 osl 512 con {}\n"
GAVE_UP = "ERROR: bench_serving failed after 3 attempt(s)\n"


def figures(log):
    return [(point.name, point.value) for point in read(log).points]


@pytest.mark.parametrize(
    "wording",
    [
        "throughput per GPU (TFLOP/s/GPU): 682.3/1.1  | tokens per GPU (tokens/s/GPU): 1518.9/2.2",
        "compute per GPU (TFLOP/s/GPU): 682.3 (avg 1.1)  | tokens/s/GPU inst/harmonic mean: 1518.9",
        "throughput per GPU (TFLOP/s/GPU): 682.3/1.1  | tokens/s/GPU inst/harmonic mean: 1518.9/2",
    ],
)
def test_primus_gives_own_values_and_not_running_means(wording):
    reading = read(megatron(3, speed=f"43147.0/50000.0 | {wording}"))
    assert reading.steps == (Step(3, 43.147, 1518.9, 682.3, 11.89234, 128),)
    assert (reading.log_format, reading.final_step) == ("megatron", 5)


@pytest.mark.parametrize(
    "fields",
    [{"loss": None}, {"loss": "NAN"}, {"loss": "INF"}, {"norm": "nan"}, {"nan": 1}, {"skip": 1}],
)
def test_megatron_nan_fails_even_a_complete_run(fields):
    reading = read(training(1) + megatron(2, **fields) + training(3, 4, 5))
    assert kind(reading) == "nan_loss"
    assert math.isnan(reading.steps[1].loss)


def test_fp16_may_skip_while_it_finds_its_scale():
    reading = read(megatron(1, loss=None, scale=65536.0, norm="inf", skip=1) + training(2))
    assert (reading.failure, reading.steps[0].loss) == (None, None)


def test_maxtext_counts_from_zero():
    reading = read("Config param steps: 2\n" + maxtext(0) + maxtext(1) + TRACEBACK)
    assert reading.steps[1] == Step(1, 20.0, 409.6, 1033.812, 9.871, 262144)
    assert (reading.log_format, reading.final_step, reading.failure) == ("maxtext", 1, None)


def test_torchtitan_leaves_out_validation_and_placeholder_losses():
    validation = "validate step:  2  loss:  3.0  memory: 1.00GiB(1%)  tps: 50,000\n"
    reading = read(torchtitan(1) + validation + torchtitan(2, loss="-1.00000"))
    assert reading.steps == (Step(1, None, 11519, 1682.32, 9.87654), Step(2, None, 11519, 1682.32))


@pytest.mark.parametrize("line", [maxtext, torchtitan])
@pytest.mark.parametrize("loss", ["nan", "inf", "-inf"])
def test_printed_loss_that_is_not_finite(line, loss):
    assert kind(read(line(1) + line(2, loss=loss) + line(3))) == "nan_loss"


def test_serving_points_are_named_by_their_load():
    unlimited = summary(concurrency="not set")
    log = summary() + unlimited + unlimited.replace("inf", "2.5")
    assert [name for name, _ in figures(log)] == ["con64", "unlimited", "rate2.5"]
    assert read(log).points[0] == Point("con64", 1100.92, "tok/s", work=128)


def test_sweep_drops_warm_up_and_retried_attempts_but_keeps_passes():
    first = ATTEMPT.format(8) + summary("2.00") + TRACEBACK + ATTEMPT.format(8) + summary("3.00")
    log = summary("1.00") + PASS.format(1) + first + PASS.format(2) + ATTEMPT.format(8) + summary()
    assert figures(log) == [("isl1024_osl512_con8", 3.0), ("isl1024_osl512_con8", 1100.92)]
    assert read(log).failure is None
    assert figures("Test run:\n" + summary()) == []


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (TRACEBACK, None),
        (TIME_LIMIT, "time_limit"),
        (ATTEMPT.format(16) + TRACEBACK, "crash"),
        (summary("0.00", requests=0), "crash"),
        (
            ATTEMPT.format(9) + GAVE_UP + summary(),
            "crash",
        ),
    ],
)
def test_how_a_sweep_ends(ending, expected):
    assert kind(read(PASS.format(1) + ATTEMPT.format(8) + summary() + ending)) == expected


def test_table_gives_out_of_place_busbw_by_size():
    reading = read(table(row(0), row(8), row(1000), row(65536), row(8 << 30), ranks=16))
    assert [point.name for point in reading.points] == ["8B", "1000B", "64KiB", "8GiB"]
    assert reading.points[-1] == Point("8GiB", 360.0, "GB/s", work=8 << 30)
    assert (reading.log_format, reading.ranks) == ("collectives", 16)


@pytest.mark.parametrize(
    "line",
    [
        "1024 256 float  sum  12734  84.32  79.05  5e-07  12543  85.61  80.26  5e-07\n",
        "1024 256 float       12734  84.32  79.05  N/A  12543  85.61  80.26  N/A\n",
        "1024 256 float  sum  -1                 12543  85.61  79.05  0\n",
        "1024 256 half  none  0  1.2e+07  84.32  79.05  0 1.10 2.20 3.30 4.40 9.0 1.00 2.00 0\n",
        "1024 256 float  sum  -1n1:4:4 [0] NCCL INFO a\nNCCL INFO b\n  12.5  84.32  79.05  0\n",
        "[1,0]<stdout>: 1024 256 fp8_e4m3 sum -1 9.1 84.32 79.05 0 9.1 1.00 2.00 0 RING LL 8\n",
    ],
)
def test_table_layouts(line):
    assert figures(line) == [("1KiB", 79.05)]
    assert read(line).failure is None


def test_size_rounded_down_for_24_ranks_keeps_its_name():
    size = (8 << 30) // (24 * 16) * (24 * 16)
    assert read(table(row(size), ranks=24)).points == (Point("8GiB", 360.0, "GB/s", work=size),)


def test_several_collectives_are_told_apart_and_passes_are_not():
    reduce = table(row(8), program="all_reduce")
    gather = table(row(8, "float    none      -1"), program="all_gather")
    assert [name for name, _ in figures(reduce + gather)] == ["all_reduce_8B", "all_gather_8B"]
    assert [name for name, _ in figures(reduce + reduce)] == ["8B", "8B"]


def test_wrong_values_fail_a_finished_table():
    assert kind(read(table(row(8, wrong=3), row(16)))) == "crash"
    assert kind(read(table(row(8)).replace("0 OK", "2 FAILED"))) == "crash"


def test_training_outranks_a_bandwidth_check_before_it():
    reading = read(table(row(8)) + training(1))
    assert (reading.log_format, reading.points) == ("megatron", ())

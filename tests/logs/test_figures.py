"""Figures in the wordings of other trainers, clients and releases."""

import json
import math

import pytest

from gate.core.records import Step
from gate.logs.reader import merge_readings
from tests.logs.samples import TRACEBACK, kind, megatron, read, row, table


def figures(log):
    return [(point.name, point.value) for point in read(log).points]


def names(log):
    return [point.name for point in read(log).points]


def reporting(step, fields):
    line = megatron(step, speed="2000.0", loss="LOSS")
    return line.replace(" lm loss: LOSS |", f" learning rate: 3.000000E-04 |{fields}")


@pytest.mark.parametrize("name", ["flow_loss", "sft loss", "MSE (train)", "loss_total"])
def test_a_loss_under_another_name(name):
    aside = " load_balancing_loss: 1.000000E+00 |"
    sound = reporting(1, f"{aside} {name}: 2.500000E+00 |")
    assert (read(sound).failure, read(sound).steps[0].loss) == (None, 2.5)
    assert kind(read(sound + reporting(2, aside))) == "nan_loss"
    assert kind(read(sound + reporting(2, f" {name}: NAN |"))) == "nan_loss"


def test_another_figure_does_not_stand_in_for_a_loss_that_went():
    other = " kd loss: 1.000000E+00 |"
    reading = read(reporting(1, f"{other} lm loss: 2.500000E+00 |") + reporting(2, other))
    assert (reading.steps[0].loss, kind(reading)) == (2.5, "nan_loss")
    assert kind(read(reporting(1, " z_loss: 1.000000E-02 |"))) == "nan_loss"


def bridge(unit="MODEL_TFLOP"):
    """Return Megatron-Bridge's two lines for each of three steps."""
    return [
        (
            f"Step Time : {ms / 1e3:.2f}s GPU utilization: {tflops}{unit}/s/GPU\n",
            megatron(step, speed=ms),
        )
        for step, ms, tflops in [(1, 9000.0, 100.0), (2, 3001.0, 299.9), (3, 2999.0, 300.1)]
    ]


@pytest.mark.parametrize("unit", ["TFLOP", "MODEL_TFLOP"])
@pytest.mark.parametrize("order", [1, -1])
def test_bridge_prints_tflops_on_a_line_of_their_own(unit, order):
    reading = read("".join(line for pair in bridge(unit) for line in pair[::order]))
    assert [step.tflops_per_gpu for step in reading.steps] == [100.0, 299.9, 300.1]


def test_bridge_prints_tflops_on_another_node_than_its_steps():
    first, last = (read("".join(lines)) for lines in zip(*bridge(), strict=True))
    steps = merge_readings([first, last]).steps
    assert [(x.step, x.tflops_per_gpu) for x in steps] == [(1, 100.0), (2, 299.9), (3, 300.1)]


def nemo(step, epoch=0, loss="7.25", total=2):
    return (
        f" 3: Training epoch {epoch}, iteration {step % (total + 1)}/{total} | lr: 1e-05"
        f" | global_batch_size: 64 | global_step: {step} | reduced_train_loss: {loss}"
        " | tokens_per_sec_per_gpu: 1.25e+04 | TFLOPS_per_GPU: 612.5 | val_loss: 9"
        " | train_step_timing in s: 2.125\n"
    )


def test_nemo_counts_from_zero():
    reading = read(nemo(0) + nemo(1) + nemo(2) + TRACEBACK)
    assert reading.steps[0] == Step(0, 2.125, 12500, 612.5, 7.25, 64)
    assert (reading.log_format, reading.complete, reading.failure) == ("nemo", True, None)
    assert kind(read(nemo(0) + TRACEBACK)) == "crash"
    assert len(read(nemo(0) + nemo(1)[:-3]).steps) == 1


def test_nemo_goes_on_through_epochs_and_shows_nan():
    reading = read(nemo(2) + nemo(3, epoch=1, loss="nan"))
    assert ([step.step for step in reading.steps], reading.restart) == ([2, 3], None)
    assert math.isnan(reading.steps[1].loss)
    assert (kind(reading), reading.complete) == ("nan_loss", False)


RESULT = "time algbw busbw #wrong"
PER_ITERATION = f"{RESULT} i_min i_max i_p99 i_cv%"
START = "4096 1024 float  sum  -1  "
SPREAD = "11.90 13.10 13.00 0.42"
STAMP = "2026-05-04 03:02:01"


@pytest.mark.parametrize("with_header", [True, False])
@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        (f"{RESULT} {RESULT} timestamp", f"12.5 0.33 0.57 0 12.4 0.33 0.58 {{}} {STAMP}"),
        (f"{PER_ITERATION} timestamp", f"12.5 0.33 0.57 {{}} {SPREAD} {STAMP}"),
        (
            f"{PER_ITERATION} {PER_ITERATION} algo proto nchannels",
            f"12.5 0.33 0.57 0 {SPREAD} 123456 0.33 0.58 {{}} {SPREAD} RING LL 4",
        ),
    ],
)
def test_newest_columns(with_header, columns, cells):
    log = with_header * f"# size count type redop root {columns}\n" + START + cells + "\n"
    assert figures(log.format(0)) == [("4KiB", 0.57)]
    failures = [kind(read(log.format(wrong))) for wrong in (0, "N/A", 7, "4.1943e+06", "1e+06")]
    assert failures == [None, None, "crash", "crash", "crash"]


def test_columns_are_found_by_their_header():
    header = "7: # size count type redop root time cv algbw busbw #wrong\n"
    assert figures(f"{header}7: {START}12.5 0.10 6000.1 12000 0\n") == [("4KiB", 12000)]


def records(collective="AllGather", places=(0, 1), wrong="0", sizes=(1024, 1 << 20)):
    shared = {"numCycle": 0, "name": collective, "nodes": 3, "ranks": 3, "ranksPerNode": 1}
    return [
        shared
        | {"gpusPerRank": 8, "size": size, "type": "half", "redop": "none", "inPlace": place}
        | {"time": 20.5, "algBw": 1.5, "busBw": size / 4096 + place, "wrong": wrong}
        for size in sizes
        for place in places
    ]


def as_lines(rows):
    return "".join(json.dumps(x, sort_keys=True).replace("wrong", "#wrong") + "\n" for x in rows)


def as_csv(rows, header="nodes,ranks,ranksPerNode,gpusPerRank", comma=","):
    top = f"numCycle,collective,{header},size,type,redop,inplace,time,algbw,busbw,#wrong\n"
    body = "".join(",".join(map(json.dumps, x.values())) + "\n" for x in rows)
    return (top + body).replace(",", comma)


def as_document(rows, indent=None):
    results = {}
    for x in rows:
        start = {key: x[key] for key in ("size", "type", "redop")} | {"out_of_place": None}
        result = {"time": x["time"], "bus_bw": x["busBw"], "nwrong": float(x["wrong"])}
        place = "in_place" if x["inPlace"] else "out_of_place"
        results.setdefault(x["size"], start)[place] = result
    document = {
        "args": ["bin/all_gather_perf"],
        "nccl_version": 22800,
        "config": {"devices": [{"rank": rank} for rank in range(24)]},
        "results": [each | {"actual_iterations": 20} for each in results.values()],
        "average_bus_bandwidth": {"bandwidth": 1.0},
    }
    return json.dumps(document, indent=indent)


@pytest.mark.parametrize(
    "saved",
    [
        as_lines,
        json.dumps,
        lambda rows: json.dumps(
            [dict(reversed(x.items())) | {"size": x["size"] / 1} for x in rows]
        ),
        lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n",
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: json.dumps(rows, indent=2, sort_keys=True),
        as_csv,
        lambda rows: as_csv(rows, "ranks,rankspernode,gpusperrank", ", "),
        as_document,
        lambda rows: as_document(rows, indent=2),
    ],
)
def test_result_files(saved):
    reading = read(saved(records()))
    assert figures(saved(records())) == [("1KiB", 0.25), ("1MiB", 256)]
    assert (reading.failure, reading.complete, reading.ranks) == (None, True, 24)
    assert reading.points[0].seconds == pytest.approx(20.5e-6)
    assert figures(saved(records(places=[1]))) == [("1KiB", 1.25), ("1MiB", 257)]
    assert kind(read(saved(records(wrong="2097152")))) == "crash"


def test_files_name_their_points_as_tables_do():
    size = (1 << 30) // 384 * 384
    both = records(sizes=[size]) + records("AlltoAll", sizes=[size])
    assert names(as_lines(both)) == ["all_gather_1GiB", "alltoall_1GiB"]
    assert figures(table(row(1024)) + as_lines(records())) == [("1KiB", 360.0)]


def test_an_overlong_document_is_read_only_if_its_results_are_whole():
    padded = as_document(records()).replace('"config"', f'"env": "{"x" * 50_000}", "config"')
    assert (names(padded), read(padded).failure) == (["1KiB", "1MiB"], None)
    assert "json.tool" in read(as_document(records(sizes=range(1, 300)))).failure.lines[0]


def test_in_place_does_not_stand_in_for_a_bandwidth_that_is_no_number():
    rows = records()
    rows[0]["busBw"] = "nan"
    assert figures(as_lines(rows)) == [("1MiB", 256)]


def test_other_json_is_no_result():
    assert read(json.dumps({"name": "a", "size": 1, "time": 2}, indent=1)).log_format is None


def served(limit="8", rate="inf", requests=40, tokens=(100, 50), asked=None, word="request"):
    arguments = f"Namespace(dataset_name='random', num_prompts={requests}, {asked})\n"
    return (arguments if asked else "") + (
        "============ Serving Benchmark Result ============\n"
        f"Traffic request rate:                    {rate}\n"
        f"Max {word} concurrency:                  {limit}\n"
        f"Successful requests:                     {requests}\n"
        f"Total input tokens:                      {requests * tokens[0]:.0f}\n"
        f"Total generated tokens:                  {requests * tokens[1]:.0f}\n"
        "Total generated tokens (retokenized):    1\n"
        "Output token throughput (tok/s):         500.00\n"
    )


def asking(tokens_in, tokens_out=50, seed=1, **more):
    asked = f"random_input_len={tokens_in}, random_output_len={tokens_out}, seed={seed}"
    return served(asked=asked, **more)


@pytest.mark.parametrize(
    ("summaries", "expected"),
    [
        ([served(word="reqeuest"), served("32", word="reqeuest")], "con8 con32"),
        ([asking(100), asking(900), asking(100)], "isl100_osl50_con8 isl900_osl50_con8 *"),
        ([asking(100), asking(100, 60)], "isl100_osl50_con8 isl100_osl60_con8"),
        ([asking(100), asking(900, limit="32")], "con8 con32"),
        ([asking(100), asking(100, seed=2, tokens=(60, 20))], "con8 con8"),
        ([served(), served(rate="2.0"), served(rate="4.0")], "con8 con8_rate2 con8_rate4"),
        ([served(), served(tokens=(120, 50)), served()], "con8_set1 con8_set2 *"),
        ([served(), served(tokens=(100, 500.5))], "con8_set1 con8_set2"),
        ([served(tokens=(100, 500.5)), served()], "con8_set2 con8_set1"),
        ([served(tokens=(100.5, 50.5)), served(tokens=(110.5, 45.5), requests=38)], "con8 con8"),
        ([served("not set"), served("not set", requests=400)], "unlimited_set1 unlimited_set2"),
    ],
)
def test_summaries_are_passes_only_of_the_same_benchmark(summaries, expected):
    assert names("".join(summaries)) == expected.replace("*", expected.split()[0]).split()

"""Real logs give the figures that their corpus lists."""

import json
import os
from pathlib import Path
from statistics import median

import pytest

from gate.logs.dedup import DedupedLog
from gate.logs.reader import read_logs

LOGS = Path(os.environ.get("GATE_CORPUS", "")) / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text()) if "GATE_CORPUS" in os.environ else {}
NAMES = [name for name, expected in EXPECTED.items() if expected["format"] != "madengine"]
OUR_FORMAT = {"primus": "megatron", "megatron-bridge": "megatron", "nccl-tests": "collectives"}

pytestmark = pytest.mark.skipif(not EXPECTED, reason="GATE_CORPUS is not set")


def median_of(steps, field):
    values = [getattr(step, field) for step in steps if getattr(step, field) is not None]
    return median(values) if values else None


@pytest.mark.parametrize("name", NAMES)
def test_figures_and_failure(name):
    expected, reading = EXPECTED[name], read_logs([LOGS / name])
    if not name.endswith(".err"):  # that one holds nothing but Slurm's and Lmod's lines
        assert reading.log_format == OUR_FORMAT.get(expected["format"], expected["format"])
    assert (reading.failure and reading.failure.kind) == expected["failure_cause"]
    steps = reading.steps
    assert len(steps) == expected["records"]
    if steps:
        assert (steps[0].step, steps[-1].step) == (expected["first_step"], expected["last_step"])
        assert all(step.loss > 0 for step in steps)
    for field, key in [
        ("seconds", "median_step_seconds"),
        ("tokens_per_s_per_gpu", "median_tokens_per_s_per_gpu"),
        ("tflops_per_gpu", "median_tflops_per_gpu"),
    ]:
        assert median_of(steps, field) == pytest.approx(expected[key], abs=1e-4)
    assert sum(s.tokens_per_s_per_gpu is not None for s in steps) == expected["records_with_tokens"]


@pytest.mark.parametrize("name", [name for name in NAMES if "summaries" in EXPECTED[name]])
def test_serving_points(name):
    assert [(point.value, point.work) for point in read_logs([LOGS / name]).points] == [
        (summary["Output token throughput (tok/s)"], summary["Successful requests"])
        for summary in EXPECTED[name]["summaries"]
    ]


@pytest.mark.parametrize("name", [name for name in NAMES if "table_rows" in EXPECTED[name]])
def test_collective_points(name):
    expected, points = EXPECTED[name], read_logs([LOGS / name]).points
    rows = [line.removeprefix(" 0:").split() for line in (LOGS / name).read_text().splitlines()]
    empty_rows = sum(row[:3] == ["0", "0", "float"] for row in rows)
    assert len({point.name for point in points}) == expected["table_rows"] - empty_rows
    assert points[-1].work == expected["largest_size_bytes"]
    assert points[-1].value == expected["busbw_at_largest_out_of_place"]
    assert max(point.value for point in points) == expected["peak_busbw_out_of_place"]


def test_cause_in_the_err_file_alone():
    names = ["lumi-16node-seconds-unit.out", "lumi-16node-time-limit.err"]
    reading = read_logs([LOGS / "megatron" / name for name in names])
    assert (reading.log_format, reading.failure.kind) == ("megatron", "time_limit")
    assert len(reading.steps) == 4


@pytest.mark.parametrize("name", NAMES)
def test_deduplication_keeps_the_reading(name, tmp_path):
    log = DedupedLog(tmp_path / "node.log", cap_bytes=1 << 30)
    log.write((LOGS / name).read_bytes())
    log.close()
    assert read_logs([tmp_path / "node.log"]) == read_logs([LOGS / name])

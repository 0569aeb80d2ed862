"""A trace is read whatever its layout, and its timeline is a union of intervals."""

import gzip
import json
import random

import pytest

from gate.diagnosis.traces.intervals import Intervals, Union
from gate.diagnosis.traces.reading import TraceReader, is_trace, read_pieces
from gate.diagnosis.traces.reducing import reduce_trace
from gate.logs import base
from tests.support.traces import event, gpu_events, write_trace

AWKWARD = ['}, {"ph": "X"', "a},{b", "é∑", "]}", "\\"]
LAYOUTS = {
    "compact": lambda trace: json.dumps(trace, separators=(",", ":")).encode(),
    "indented with CRLF": lambda trace: json.dumps(trace, indent=2).replace("\n", "\r\n").encode(),
    "sorted keys": lambda trace: json.dumps(trace, sort_keys=True, ensure_ascii=False).encode(),
    "byte order mark": lambda trace: json.dumps(trace).encode("utf-8-sig"),
    "gzipped": lambda trace: gzip.compress(json.dumps(trace).encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chunk", [7, 300, 5000, 1 << 18])
def test_no_wanted_event_is_lost_wherever_the_pieces_end(tmp_path, monkeypatch, layout, chunk):
    rng = random.Random(chunk)
    events = [
        event(rng.choice(["kernel", "cpu_op"]), rng.choice(AWKWARD), at, 1, inner=[{"a": 1}, {}])
        for at in range(150)
    ]
    events[::7] = [dict(reversed(each.items())) for each in events[::7]]
    trace = {"version": 123456, "traceEvents": events, "after": [{"a": 1}, {"b": 2}], "end": 78}
    (file := tmp_path / "any").write_bytes(LAYOUTS[layout](trace))
    assert is_trace(file)
    monkeypatch.setattr(base, "CHUNK_BYTES", chunk)
    reader = TraceReader(file, ["cpu_op"])
    read = [each for batch in reader.batches() for each in batch if each["cat"] == "kernel"]
    assert read == [each for each in events if each["cat"] == "kernel"]
    assert reader.header == {key: trace[key] for key in ("version", "after", "end")}


def test_a_raw_trace_is_kept_byte_for_byte(tmp_path, monkeypatch):
    file = write_trace(tmp_path / "t.json", gpu_events(0, 1))
    monkeypatch.setattr(base, "CHUNK_BYTES", 100)
    assert b"".join(read_pieces(file)) == file.read_bytes()


@pytest.mark.parametrize("seed", range(20))
def test_a_union_is_the_time_that_anything_covers(seed):
    rng, intervals, ticks = random.Random(seed), Intervals(), set()
    for start in (rng.randrange(100) for _ in range(rng.randrange(15))):
        intervals.add(start, end := start + rng.randrange(12))
        ticks |= set(range(start, end))
    union = Union([intervals])
    assert union.length == len(ticks)
    assert union.uncovered(20, 70) == len(set(range(20, 70)) - ticks)


def test_the_timeline_counts_overlaps_once_and_annotations_never(tmp_path):
    events = [
        event("kernel", "gemm", 0, 10),
        event("gpu_memset", "Memset", 5, 7) | {"tid": 8},
        event("kernel", "void rcclGenericKernel<1, false>(x)", 8, 10) | {"tid": 9},
        event("gpu_user_annotation", "nccl:all_reduce", 0, 50),
        event("gpu_memcpy", "Memcpy DtoH", 16, 4),
        event("kernel", "__amd_rocclr_copyBuffer", 29, 1),
    ]
    timeline = reduce_trace(write_trace(tmp_path / "t.json", events)).timeline
    assert (timeline.compute_ms, timeline.exposed_comm_ms) == (12, 6)
    assert (timeline.exposed_copy_ms, timeline.idle_ms, timeline.steps) == (3, 9, 0)


def test_work_that_was_launched_earlier_is_in_the_timeline_but_in_no_step(tmp_path):
    events = gpu_events(0, 1, kernels={"gemm": 50})
    for each in events:
        each["args"]["correlation"] = each["args"].get("correlation", 0) + 100
    events.append(event("kernel", "gemm", -30, 30, correlation=5))
    trace = reduce_trace(write_trace(tmp_path / "t.json", events))
    assert trace.timeline.compute_ms == pytest.approx(180, abs=1)
    assert (trace.earlier_ms, trace.kernels[0].calls) == (30, 3)


def test_jax_has_steps_and_collectives_and_no_categories(tmp_path):
    def xla(name, start, ms, **args):
        return {k: v for k, v in event("", name, start, ms, **args).items() if k != "cat"}

    events = [
        xla("train", 0, 10, step_num="4"),
        xla("while.1", 0, 9, hlo_op="while.1"),
        xla("dot.3", 1, 2, hlo_op="dot.3"),
        xla("psum.7", 3, 5, hlo_op="psum.7"),
    ]
    trace = reduce_trace(write_trace(tmp_path / "t.json", events))
    assert (trace.timeline.compute_ms, trace.timeline.exposed_comm_ms) == (2, 5)
    assert (trace.timeline.idle_ms, trace.calls[0].name) == (3, "all-reduce")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda whole: whole[: len(whole) // 2], "cut short"),
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole.replace(b'"dur": 1', b'"dur": ?'), "not JSON"),
        (lambda whole: whole.replace(b'"ts"', b'"at"'), "not in Chrome's trace format"),
        (lambda whole: whole.replace(b'"kernel"', b'"other"'), "none of the work"),
        (lambda whole: b'{"traceEvents": []}', "no kernel"),
    ],
)
def test_a_trace_that_cannot_be_used_says_why(tmp_path, content, words):
    file = write_trace(tmp_path / "t.json", gpu_events(0, 1))
    file.write_bytes(content(file.read_bytes()))
    assert words in reduce_trace(file).problem

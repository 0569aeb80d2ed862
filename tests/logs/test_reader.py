import gzip
import random
import string
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.core.errors import InputError
from gate.core.records import Reading
from gate.logs import dedup
from gate.logs.base import grep_lines
from gate.logs.reader import LogReader, merge_readings, read_logs
from tests.logs import samples
from tests.logs.samples import maxtext, megatron, read, row, summary, table, torchtitan, training

LOGS = [training(1, 2), maxtext(0) + maxtext(1), torchtitan(1), summary(), table(row(1 << 30))]
PIECES = [*LOGS, training(5), samples.OOM, samples.TRACEBACK, samples.EXIT_1, "5%\r", "glued"]
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=8), st.integers(1, 700))
def test_chunking_makes_no_difference(pieces, chunk_bytes):
    assert read("".join(pieces), chunk_bytes=chunk_bytes) == read("".join(pieces))


@seeded
@given(st.binary(max_size=200))
def test_stray_bytes_before_a_record_change_nothing(junk):
    assert read(junk + training(1).encode() + junk).steps == read(training(1)).steps


@pytest.mark.parametrize("log", LOGS)
def test_no_cut_gives_a_wrong_figure(log):
    whole = read(log)
    for length in range(len(log)):
        cut = read(log[:length])
        assert cut.failure is None
        assert cut.points in ((), whole.points)
        for step, true in zip(cut.steps, whole.steps, strict=False):
            assert all(value in (None, getattr(true, name)) for name, value in vars(step).items())


@pytest.mark.parametrize("log", LOGS)
def test_line_ends_as_users_save_them(log):
    assert read(log.replace("\n", "\r\n"), chunk_bytes=7) == read(log)
    assert read("\ufeff" + log.rstrip()) == read(log)


def test_spliced_lines():
    two_on_one = training(1).rstrip() + training(2)
    broken = training(3).replace("682.3", "68n1:7:7 [0] NCCL INFO x\n2.3")
    steps = read(two_on_one + broken).steps
    assert [step.tflops_per_gpu for step in steps] == [682.3, 682.3, None]
    assert read(broken + training(3)).steps == read(training(3)).steps
    assert read(training(3).replace("43147.0", "431\n47.0")).steps == ()


def test_live_reading_is_cached_until_the_log_moves():
    reader = LogReader("megatron")
    reader.feed(training(1).encode() + b"Warning: slow\n")
    first = reader.reading()
    reader.feed(b"Warning: slow\n" + training(2)[:90].encode())
    assert reader.reading() is first
    reader.feed(training(2)[90:].encode())
    assert [step.step for step in reader.reading().steps] == [1, 2]


def peak_memory(reader, chunks):
    tracemalloc.start()
    for chunk in chunks:
        reader.feed(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_line_with_no_end_takes_little_memory():
    reader = LogReader()
    assert peak_memory(reader, [b"Warning: again. " * 10_000] * 200) < 2_000_000
    reader.feed(training(1).encode())
    assert len(reader.reading().steps) == 1


def test_gzip_whatever_its_name_and_even_if_cut(tmp_path):
    path, log = tmp_path / "node.log", training(*range(1, 200), total=200)
    path.write_bytes(gzip.compress(log.encode()))
    assert read_logs([path]) == read(log)
    path.write_bytes(path.read_bytes()[:-100])
    assert 100 < len(read_logs([path]).steps) < 199


def test_refusals_name_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"gone\.log: No such file"):
        read_logs([tmp_path / "gone.log"])
    (tmp_path / "bad.gz").write_bytes(b"\x1f\x8b" + b"x" * 50)
    with pytest.raises(InputError, match=r"bad\.gz"):
        read_logs([tmp_path / "bad.gz"])
    with pytest.raises(InputError, match="maxtext"):
        LogReader("primus")


def test_nothing_recognised():
    assert (
        read("hello 1.00 2.00 3\n")
        == read(training(1), "serving")
        == merge_readings([])
        == Reading()
    )


def test_merge_gives_each_step_once_and_in_order():
    merged = merge_readings([read(training(3, 1)), read(megatron(2) + megatron(3))])
    assert [step.step for step in merged.steps] == [1, 2, 3]


def test_matching_lines(tmp_path):
    path = tmp_path / "node.log"
    path.write_bytes(b"a\n\x1b[1mRCCL\x1b[0m version \xff\r\nb\rUsing network IB")
    found = grep_lines(path, [b"RCCL version", b"Using network"])
    assert list(found) == ["RCCL version \ufffd", "Using network IB"]


def named_flood(lines):
    rng = random.Random(lines)
    names = ("".join(rng.choices(string.ascii_letters, k=12)) for _ in range(lines))
    return "".join(f"Warning: cannot remove /tmp/{name}.lock\n" for name in names)


def test_warnings_with_random_names_hide_nothing():
    glued = named_flood(1).rstrip() + training(1)
    log = named_flood(100) + glued + named_flood(101) + samples.OOM + named_flood(102)
    assert read(log, chunk_bytes=1000) == read(training(1) + samples.OOM)


def test_warnings_with_random_names_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(dedup, "_CACHE_BYTES", 10_000)
    chunks = [named_flood(lines).encode() for lines in range(40, 70)]
    assert peak_memory(LogReader(), chunks) < 60_000  # all of their shapes take over 150,000

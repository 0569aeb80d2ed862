import errno
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.logs.dedup import DedupedLog, skim
from gate.logs.formats import FORMATS
from tests.logs.samples import OOM, TRACEBACK, kind, read, row, summary, table, training

WARNING = "[rank{0}]:[W822 10:00:{0:02}.5 comm.cpp:4] Warning: retrying ... still slow\n"


def deduplicate(path, text, cap=1 << 30, chunk_bytes=4096):
    log, data = DedupedLog(path, cap), text.encode()
    for start in range(0, len(data), chunk_bytes):
        log.write(data[start : start + chunk_bytes])
    log.close()
    return path.read_text()


def distinct_lines(count):
    letters = str.maketrans("0123456789", "ghijklmnop")
    return [f"line {str(n).translate(letters)}\n" for n in range(count)]


def test_interleaved_warnings_are_deduplicated_with_an_exact_count(tmp_path):
    text = "".join(WARNING.format(n % 60) + "UserWarning: old call\n" for n in range(5000))
    saved = deduplicate(tmp_path / "log", text)
    assert saved.startswith(WARNING.format(0) + "UserWarning: old call\n")
    assert len(saved) < 1000
    for wording in ("still slow", "old call"):
        assert sum(map(int, re.findall(rf"folded (\d+) more like: .*{wording}", saved))) == 4999


def test_output_glued_to_a_warning_is_kept(tmp_path):
    glued = [WARNING.format(1).rstrip() + f"saved shard {n}\n" for n in range(50)]
    saved = deduplicate(tmp_path / "log", "".join(WARNING.format(1) * 9 + line for line in glued))
    assert all(line in saved for line in glued)


@pytest.mark.parametrize(
    "line",
    ["RCCL version : 2.27.7-HEAD:0d2c4fd\n", "  fp8 ......... None\n", training(1), row(8)],
)
def test_evidence_and_records_are_all_kept(tmp_path, line):
    assert deduplicate(tmp_path / "log", line * 1100) == line * 1100


PIECES = [training(1), training(2), training(5), OOM * 30, TRACEBACK, summary(), table(row(8))]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*PIECES, WARNING * 3, training(3)[:85], "9%\r"]), max_size=12))
def test_deduplication_keeps_the_reading(tmp_path_factory, pieces):
    text = "".join(pieces)
    assert read(deduplicate(tmp_path_factory.getbasetemp() / "saved", text)) == read(text)


@pytest.mark.parametrize("chunk_bytes", [100, 1 << 20])
def test_cap_keeps_head_tail_and_steps_and_counts_the_rest(tmp_path, chunk_bytes):
    lines = distinct_lines(4000)
    text = "".join([*lines[:1800], training(1, 2), *lines[1800:], OOM])
    saved = deduplicate(tmp_path / "log", text, cap=10_000, chunk_bytes=chunk_bytes)
    assert len(saved) <= 10_000
    assert saved.startswith("".join(lines[:100]))
    assert saved.endswith("".join(lines[-100:]) + OOM)
    [note] = re.finditer(r"\[gate: (\d+) bytes left out.*\n", saved)
    assert int(note[1]) + len(saved) - len(note[0]) == len(text)
    assert (len(read(saved).steps), kind(read(saved))) == (2, "out_of_memory")


def test_skimming_a_flood_keeps_the_steps_and_one_of_each_other_line():
    flood = "".join(WARNING.format(n % 60) for n in range(200))
    kept = skim((flood + training(1, 2) + flood + OOM).encode(), FORMATS["megatron"].cue)
    assert kept.decode() == WARNING.format(0) + training(1, 2) + OOM


def test_log_is_readable_while_live(tmp_path):
    log = DedupedLog(tmp_path / "log", 2000)
    for line in distinct_lines(1000):
        log.write(line.encode())
        assert (tmp_path / "log").read_text().endswith(line)
    log.close()


def test_full_disk_is_reported():
    log = DedupedLog(Path("/dev/full"), 2000)
    for action in (lambda: log.write(b"line\n"), log.close):
        with pytest.raises(OSError, match="No space") as caught:
            action()
        assert caught.value.errno == errno.ENOSPC

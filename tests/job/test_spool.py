"""The parts between a command's pipe and the run's folder, each by itself."""

import json
import random
import time
from types import SimpleNamespace

import pytest

from gate.core.plan import LaunchSettings
from gate.core.rundir import decode
from gate.job import scribe
from gate.job.archive import Archive
from gate.job.live import LiveReading
from gate.job.protocol import OUTPUT, REPORT, Piece, Report, json_line
from gate.job.spool import Spool
from gate.logs.reader import LogReader, read_logs
from tests.logs.samples import OOM, training
from tests.logs.test_dedup import distinct_lines


def test_blocks_keep_their_order_through_memory_and_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("gate.job.spool._SEGMENT_BYTES", 2000)
    spool, rng = Spool(tmp_path, memory=1000, disk=40_000), random.Random(0)
    put, taken = [], []
    for _ in range(60):  # far more in all than the disk holds at once
        for _ in range(rng.randrange(40)):
            put.append(rng.randbytes(rng.randrange(1, 500)))
            spool.put(put[-1])
        while spool.waiting > rng.randrange(5000):
            taken.append(spool.take(0).data)
    spool.close()
    while not spool.exhausted:
        taken.append(spool.take(0).data)
    assert (taken, spool.dropped, list(tmp_path.iterdir())) == (put, 0, [])


@pytest.mark.parametrize(("folder", "disk"), [(".", 100), ("unwritable", 1 << 30)])
def test_what_has_no_room_is_dropped_and_counted(tmp_path, folder, disk):
    spool = Spool(tmp_path / folder, memory=500, disk=disk)
    for data in (b"a" * 200, b"b" * 200, b"c" * 200):
        spool.put(data)
    first = spool.take(0)
    spool.put(b"d")
    assert (first[1:], spool.take(0)[1:], spool.dropped) == ((0, b"a" * 200), (400, b"d"), 400)


def transcribe(tmp_path, blocks, cap=1 << 20):
    """Returns the pieces and the reports that a scribe sends."""
    sent, spool = [], Spool(tmp_path)
    link = SimpleNamespace(secrets={}, queued=0, on_hold=False, send=lambda *m: sent.append(m))
    for block in blocks:
        spool.put(block.encode())
    spool.close()
    scribe.Scribe(link, LaunchSettings("megatron", 1, log_cap=cap), tmp_path, spool).run()
    pieces = [Piece.unpack(data) for channel, data in sent if channel == OUTPUT]
    return pieces, [decode(Report, json.loads(data)) for channel, data in sent if channel == REPORT]


def copy_of(tmp_path, pieces):
    archive = Archive(tmp_path)
    for piece in pieces:
        archive.add(tmp_path / "copy", piece)
    archive.close()
    return (tmp_path / "copy").read_text()


def test_the_copy_follows_the_cap_and_never_goes_back(tmp_path, monkeypatch):
    monkeypatch.setattr(scribe, "_PIECE_BYTES", 300)
    lines = distinct_lines(1200)
    pieces, _ = transcribe(tmp_path, [*lines[:600], training(1), *lines[600:]], cap=3000)
    assert copy_of(tmp_path, pieces) == (tmp_path / "output.log").read_text()
    rewinds = [at for at in range(1, len(pieces)) if pieces[at].offset < pieces[at - 1].offset]
    assert len(rewinds) > 2
    for at in rewinds:  # the node dies while it sends the log's new end
        assert copy_of(tmp_path, pieces[: at + 1]) == copy_of(tmp_path, pieces[:at])


def test_a_scribe_that_is_far_behind_keeps_the_steps_and_reads_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(scribe, "_FAR_BEHIND_BYTES", 1000)
    monkeypatch.setattr(scribe, "_FAR_BEHIND_SECONDS", 0)
    noise = "".join(distinct_lines(500))
    pieces, reports = transcribe(tmp_path, [noise + training(1), noise, training(2), noise, OOM])
    saved = copy_of(tmp_path, pieces)
    assert f"{2 * len(noise)} bytes passed over" in saved
    assert reports[-1].reading == read_logs([tmp_path / "copy"], "megatron")
    assert (len(reports[-1].reading.steps), reports[-1].last_lines[-1]) == (2, OOM.strip())


def test_a_scribe_reports_how_far_behind_it_is(tmp_path):
    sent, spool = [], Spool(tmp_path)
    link = SimpleNamespace(secrets={}, queued=0, on_hold=True, send=lambda *m: sent.append(m))
    writer = scribe.Scribe(link, LaunchSettings("megatron", 1), tmp_path, spool)
    spool.put(b"one\n")
    spool.put(b"two\n")
    writer._take(spool.take(0)._replace(printed_at=time.monotonic() - 50))
    writer.report()
    [(_, message)] = sent
    assert decode(Report, json.loads(message)).lag >= 50


def test_reports_and_the_live_reading_do_not_grow_with_the_run():
    reader, live, sizes = LogReader("megatron"), LiveReading(), []
    for step in range(1, 1001):
        reader.feed(training(step, total=1000).encode())
        report = Report(*reader.glance())
        sizes.append(len(json_line(report)))
        live.add("n1", report)
        assert (live.records, live.reading().steps[-1].step) == (step, step)
    assert sizes[-1] < sizes[10] + 20
    assert (len(live.reading().steps), live.reading().complete) == (100, True)

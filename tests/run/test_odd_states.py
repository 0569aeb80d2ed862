"""Unlimited timeouts, damaged records, a garbled lock, drafts, a clock that is set back."""

import json
import math
import os
import tarfile
from dataclasses import replace

import pytest
import zstandard

from gate.builds import archives, libraries
from gate.builds.spec import parse_spec
from gate.core.durations import FOREVER
from gate.core.errors import InputError
from gate.core.records import Reading, Step
from gate.core.rundir import save
from gate.core.text import printable_lines
from gate.diagnosis import explain
from gate.job import main as job_main
from gate.job.watchdog import Watchdog
from gate.schedule.overlap import hold_lock, lock_for
from gate.verdict.variants import load_run_state

YEAR = 365 * 86400


@pytest.fixture
def ran(space):
    space.workload()
    space.site()
    assert space.run().status == 0
    return space.last


def test_every_timeout_may_be_unlimited(space):
    keys = ("teardown_timeout", "controller_timeout", "heartbeat_timeout", "stall_floor")
    space.site(dict.fromkeys((*keys, "startup_timeout", "keep_images"), "unlimited"))
    own = ("startup_timeout", "stall_timeout", "launch_timeout")
    space.workload(**dict.fromkeys(own, "unlimited"))
    assert space.run().status == 0
    plan = space.last.plan()
    assert set(vars(replace(plan.deadlines, closing=FOREVER)).values()) == {FOREVER}
    assert (plan.site.heartbeat_seconds, plan.site.keep_images_seconds) == (FOREVER, FOREVER)
    watchdog, stalled = Watchdog(plan), Reading(steps=(Step(1, 1.0),))
    for reading, now in ((Reading(), YEAR), (stalled, YEAR), (stalled, 2 * YEAR)):
        assert watchdog.find_hang(reading, now) is None


@pytest.mark.parametrize("key", ["cold_start", "startup_time", "step_time", "launch_time"])
def test_an_estimate_may_not(space, key):
    space.workload(**{key: "unlimited"})
    done = space.run()
    assert (done.status, f"`{key}` must be a finite length of time" in done.text) == (2, True)


@pytest.mark.parametrize(
    ("module", "name"), [(job_main, "measure"), (job_main, "granted_end"), (explain, "conclude")]
)
def test_an_exception_in_the_job_leaves_a_result(ran, monkeypatch, module, name):
    for file in (ran.result_file, ran.finished_file, *ran.path.glob("*/*/launch.json")):
        file.unlink()
    ran.allocation_file(1).unlink()
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    for unneeded in ("start_tracing", "forget_step_options", "_handle_signals", "measure"):
        monkeypatch.setattr(job_main, unneeded, lambda *_: None)
    monkeypatch.setattr(job_main, "job_nodes", lambda: ("n1", "n2"))
    monkeypatch.setattr(job_main, "granted_end", lambda job: 1e10)
    monkeypatch.setattr(job_main, "warn_of_partial_nodes", lambda *_: ())
    monkeypatch.setattr(job_main.SrunLauncher, "clean_up", lambda self: None)
    monkeypatch.setattr(module, name, lambda *_: 1 / 0)
    job_main.main(str(ran.path), "1")
    result = ran.result()
    assert (result.verdict, result.cause.kind, result.job_id) == ("error", "internal", "7")
    assert "ZeroDivisionError" in result.summary


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("result.json", {"variants": 5}),
        ("result.json", None),
        ("plan.json", {"rules": "none"}),
        ("*/01-*/launch.json", {"number": "one"}),
        ("*/allocation.json", {"nodes": 2}),
    ],
)
def test_a_damaged_record_is_named_and_stops_nothing(space, ran, pattern, change):
    [file] = ran.path.glob(pattern)
    if change:
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
    else:
        file.unlink()
        file.mkdir()
    if file != ran.result_file:
        ran.finished_file.unlink()
    attached = space.gate("attach")
    assert (attached.status, f"{file} is damaged" in attached.text) == (0, True)
    for command in (("report",), ("status",), ("logs",), ("prune", "--older-than", "0s")):
        assert space.gate(*command).status == 0
    again = space.run()
    assert (again.status, again.json["warnings"]) == (0, [])
    assert (str(file) in again.text) == (file == ran.result_file)


def test_a_result_with_an_open_interval_is_shown(space, ran):
    result = ran.result()
    variants = (replace(result.variants[0], interval=(0.9, math.inf)),)
    save(ran.result_file, replace(result, variants=variants))
    assert space.gate("attach").status == 0


@pytest.mark.parametrize("content", [b"", b"\xff\x00garbage", b"a^|host^|no pid^|1"])
def test_a_garbled_lock_is_broken(space, monkeypatch, content):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the lock waits up to 2 s at random
    lock = lock_for(space.home, "mine", "local")
    (space.home.path / "schedules").mkdir(parents=True)
    (space.home.path / lock.lockfile).write_bytes(content)
    with hold_lock(space.home, "mine", "local") as notes:
        assert lock.details[1] == os.getpid()
    assert "garbled" in notes[0]


def test_prune_removes_the_drafts_of_killed_runs_only(space):
    old, new = (space.home.runs / name for name in (".draft-old", ".draft-new"))
    for draft in (old, new):
        draft.mkdir(parents=True)
        (draft / "reserve").write_bytes(bytes(100))
    os.utime(old, (1e9, 1e9))
    for options in (("--dry-run",), ()):
        assert old.exists()
        pruned = space.gate("prune", "--json", *options).json
        assert (pruned["drafts"], pruned["bytes"]) == (["runs/.draft-old"], 100)
    assert (old.exists(), new.exists()) == (False, True)


def test_a_clock_that_is_set_back_costs_no_negative_hours(ran):
    [allocation] = ran.allocations()
    save(ran.allocation_file(1), replace(allocation, ended=allocation.started - 3600))
    result = explain.explain_run(ran, load_run_state(ran))
    assert (result.verdict, result.node_hours) == ("pass", 0)
    assert any("clock was set back" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "kind", "gibibytes", "said"),
    [
        ("lib/librccl.so", tarfile.REGTYPE, 17, "16 GiB of libraries"),
        ("other", tarfile.REGTYPE, 65, "64 GiB in all"),
        ("name", tarfile.GNUTYPE_LONGNAME, 1, "a header of more than 1 MiB"),
    ],
)
def test_an_archive_beyond_the_limits_is_refused_by_its_header(space, name, kind, gibibytes, said):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, gibibytes << 30
    archive = space.write("build.tar.zst", zstandard.compress(header.tobuf(tarfile.GNU_FORMAT)))
    space.workload(image="example/image:1")
    space.site()
    options = "--cluster", "mi355x", "--offline", "--candidate", f"lib:{archive}"
    done = space.gate("plan", "scripted", *options)
    assert (done.status, said in done.text) == (2, True)


def test_an_archive_of_too_many_entries_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MOST_ENTRIES", 2)
    archive = tmp_path / "build.tar.zst"
    archive.write_bytes(zstandard.compress(b"".join(tarfile.TarInfo(n).tobuf() for n in "abc")))
    with pytest.raises(InputError, match="more than 2 entries"):
        libraries.find_library(parse_spec(f"lib:{archive}"), tmp_path, tmp_path, store=False)


def test_the_reset_that_tput_prints_leaves_nothing_behind():
    assert printable_lines("\x1b[31mred\x1b(B\x1b[m (B)\n") == "red (B)\n"

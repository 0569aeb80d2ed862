"""Schedules on the local cluster, with the scripted trainer."""

import os
import signal
import time
from types import SimpleNamespace

import pytest

from gate.config.site import load_site
from gate.core.errors import GateError
from gate.core.records import BuildSummary, Result
from gate.run.api import Callbacks, prepare_run
from gate.schedule import runner
from gate.schedule.overlap import hold_lock, lock_for
from gate.schedule.runner import run_schedule
from tests.support.images import make_library
from tests.support.inboxes import inbox

RUN = ("schedule", "run", "mine", "--json")
WAITS = {"AT_START": "echo waiting; until [[ -e $STATE/go ]]; do sleep 0.1; done"}


def mine(*workloads, **keys):
    return {"mine": {"legs": [{"workload": name} for name in workloads], **keys}}


@pytest.mark.slurm
def test_legs_go_on_past_failures_and_end_in_one_message(space):
    space.workload("slower")
    space.workload("faster")
    space.workload("broken", log_format="nonsense")
    builds = {"candidate": "env:STEP_MS=1", "workloads": {"faster": "env:STEP_MS=700"}}
    schedules = mine("no/such", "broken", "slower", "faster")
    with inbox() as hook:
        notifications = [{"url": f"json://{hook.address}"}]
        space.site(builds=builds, schedules=schedules, notifications=notifications)
        done = space.gate(*RUN, "--candidate", "env:STEP_MS=1500", "--summary", "summary.md")
        assert space.gate("attach").status == 0
    legs = done.json["legs"]
    assert [leg["verdict"] for leg in legs] == ["error", "error", "regression", "improved"]
    assert (done.status, done.json["verdict"]) == (1, "regression")
    assert [leg["candidate"]["label"] for leg in legs[2:]] == [
        "env:STEP_MS=1500",
        "env:STEP_MS=700",
    ]
    assert space.home.run_ids() == sorted(leg["run"] for leg in legs)
    assert space.last.plan().budget.total == (10 + 60) * 60
    (accepted,) = done.json["accepted"]
    (message,) = hook.received
    assert message["title"] == "REGRESSION, new tonight: slower is 33.3% slower (mine on local)"
    assert accepted in message["message"]
    assert "| slower | regression |" in (space.root / "summary.md").read_text()


def planned_only(space, monkeypatch, after_leg=lambda: None, digest=None):
    """Runs the schedule with legs that are planned and not submitted."""
    plans = []

    def leg(site, home, request, callbacks):
        plans.append(prepare_run(site, home, request).plan())
        after_leg()
        candidate = BuildSummary("", "", digest=digest)
        return Result(plans[-1].run, "scripted", "local", None, (), "pass", candidate=candidate)

    monkeypatch.setattr(runner, "run", leg)
    site = load_site(space.root / "gate.yaml")
    return run_schedule(site, space.home, "mine", None, (), Callbacks()), plans


def test_a_build_that_lands_between_legs_changes_nothing(space, monkeypatch):
    space.write("workloads/stock.sif", "image")
    space.workload(image="stock.sif")
    specs = ["lib:builds/*/librccl.so", "env:A=b"]
    schedules = mine("scripted", "scripted", candidate=specs)
    space.site({"runtime": "apptainer"}, builds={"max_age": "1h"}, schedules=schedules)
    monday = make_library(space.root / "builds/monday/librccl.so", version="2.30.1")
    made, now = monday.stat().st_mtime, time.time

    def hours_later():
        monday.unlink(missing_ok=True)
        make_library(space.root / "builds/tuesday/librccl.so", version="2.30.2")
        monkeypatch.setattr("gate.plan.select_builds.time", SimpleNamespace(time=lambda: now() * 2))

    _, plans = planned_only(space, monkeypatch, hours_later)
    first, second = (plan.builds[1] for plan in plans)
    assert first == second
    assert (second.specs, second.made, second.env) == (tuple(specs), made, {"A": "b"})
    assert second.label == "lib:builds/monday/librccl.so env:A=b"
    assert second.library.version == "2.30.1"


def test_the_first_leg_pins_an_image_that_had_no_digest(space, monkeypatch):
    space.write("builds/1.sif", "image")
    space.workload()
    schedules = mine("scripted", "scripted", candidate="image:builds/*.sif")
    space.site({"runtime": "apptainer"}, schedules=schedules)
    digest = "sha256:" + "a" * 64
    _, plans = planned_only(space, monkeypatch, lambda: space.write("builds/2.sif", "new"), digest)
    images = [plan.builds[1].image for plan in plans]
    assert [(image.reference[-5:], image.digest) for image in images] == [
        ("1.sif", None),
        ("1.sif", digest),
    ]


def test_an_alert_of_the_history_is_in_the_summary_once(space, monkeypatch):
    space.workload()
    space.site(schedules=mine("scripted", "scripted", candidate="env:A=b"))
    history = SimpleNamespace(alerts=[SimpleNamespace(summary="BF16 is 2% slower since Monday.")])
    monkeypatch.setattr(runner, "load_history", lambda home, workload, cluster: history)
    outcome, _ = planned_only(space, monkeypatch)
    assert outcome.verdict == "pass"
    assert outcome.warnings == ["scripted: BF16 is 2% slower since Monday."]


def test_no_candidate_is_a_loud_aa(space):
    space.workload()
    space.site(schedules=mine("scripted"))
    done = space.gate("schedule", "run", "mine", "--summary", "summary.md")
    assert done.status == 0
    assert "A/A: scripted has no candidate" in done.stdout
    assert (space.root / "summary.md").read_text().startswith("## PASS: mine on local (A/A)")


@pytest.mark.parametrize("kind", ["candidate_missing", "candidate_stale"])
def test_a_broken_build_pipeline_is_an_error_with_no_allocation(space, kind):
    space.workload()
    builds = {"candidate": "image:builds/*.sif", "max_age": "36h"}
    space.site({"runtime": "apptainer"}, builds=builds, schedules=mine("scripted"))
    if kind == "candidate_stale":
        os.utime(space.write("builds/old.sif", "image"), (time.time() - 40 * 3600,) * 2)
    done = space.gate(*RUN, "--report-only")
    (leg,) = done.json["legs"]
    assert (done.status, leg["cause"]["kind"], leg["job_id"]) == (3, kind, None)


def test_a_mistake_in_the_site_file_is_notified(space):
    with inbox() as hook:
        space.site(notifications=[{"url": f"json://{hook.address}"}], bilds={})
        done = space.gate("schedule", "run", "nightly")
    (message,) = hook.received
    assert done.status == 2
    assert "unknown key `bilds`" in message["message"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slurm
def test_a_signal_cancels_the_leg_and_skips_the_rest(space, number):
    space.workload("first", env=WAITS)
    space.workload("second")
    space.site(schedules=mine("first", "second"))
    process = space.start(*RUN)
    space.wait_for_launch()
    process.send_signal(number)
    done = space.finish(process)
    assert (done.status, done.json["skipped"]) == (3, ["second"])
    assert [leg["cause"]["kind"] for leg in done.json["legs"]] == ["cancelled"]


@pytest.mark.slurm
def test_a_leg_that_is_cancelled_from_outside_stops_no_other(space):
    space.workload("first", env=WAITS)
    space.workload("second")
    space.site(schedules=mine("first", "second"))
    process = space.start(*RUN)
    space.wait_for_launch()
    space.gate("cancel", "last")
    assert [leg["verdict"] for leg in space.finish(process).json["legs"]] == ["error", "pass"]


@pytest.mark.slurm
def test_it_never_overlaps_itself_and_outlives_a_kill(space):
    space.workload(env=WAITS)
    space.site(schedules=mine("scripted"))
    first = space.start(*RUN)
    space.wait_for_launch()
    refused = space.gate(*RUN)
    assert refused.status == 3
    assert f"as process {first.pid}" in refused.json["summary"]
    first.kill()
    first.wait()
    orphan = space.last
    assert "is still running" in space.gate(*RUN).json["summary"]
    (space.state / "go").touch()
    space.wait_until(orphan.result_file.exists)
    tomorrow = space.gate(*RUN)
    assert tomorrow.status == 0
    assert orphan.finished_file.exists()
    assert f"{orphan.path.name} ended as pass" in tomorrow.json["warnings"][0]


def test_the_lock_of_another_host_holds_until_it_expires(space, monkeypatch):
    (space.home.path / "schedules").mkdir(parents=True)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the lock waits up to 2 s at random
    with monkeypatch.context() as patch:
        patch.setattr("socket.getfqdn", lambda: "login2")
        theirs = lock_for(space.home, "mine", "local")
    theirs.lock()
    with pytest.raises(GateError, match="on login2"), hold_lock(space.home, "mine", "local"):
        pass
    theirs.refresh(-60)
    with hold_lock(space.home, "mine", "local"):
        assert not theirs.is_locked

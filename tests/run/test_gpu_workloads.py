"""A shipped training workload in real containers, under the real local Slurm."""

import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gate.containers.launch import runtime_of
from tests.support import images
from tests.support.lab import all_runtimes

pytestmark = pytest.mark.slurm

both_runtimes = pytest.mark.parametrize("runtime", ["podman", "apptainer"], indirect=True)
TOKEN = "hf_a-token-for-this-test"


def library(space, day, **keys):
    images.make_library(space.root / f"builds/{day}/librccl.so.1", **keys)
    return f"lib:builds/{day}"


def containers(lab):
    site = replace(lab.runtime, scratch=str(lab.space.home.path / "scratch"))
    return runtime_of(site).jobs()


@all_runtimes
def test_a_slower_library_is_a_regression_with_every_proof(lab):
    space = lab.space
    lab.training(env={"NCCL_MIN_NCHANELS": 32})
    monday = library(space, "monday", step_ms=10)
    tuesday = library(space, "tuesday", step_ms=20, version="2.30.5", commit="HEAD:77aa001")
    done = lab.train("--baseline", monday, "--candidate", tuesday, HF_TOKEN=TOKEN)
    assert (done.status, done.json["variants"][0]["ratio"]) == (1, 0.5), done.text
    assert done.json["candidate"]["library_version"] == "2.30.5-HEAD:77aa001"
    assert not done.json["same_build"]
    assert any(
        "NCCL_MIN_NCHANELS" in w and "NCCL_MIN_NCHANNELS" in w for w in done.json["warnings"]
    )

    folder, loaded = space.last, space.last.allocations()[0].loaded
    for launch in folder.launches():
        proved = [proof.name for proof in launch.proofs if proof.status == "proved"]
        assert proved == ["library", "transport", "layout", "knobs", "work"]
        for node in ("n1", "n2"):
            evidence = folder.evidence(launch, node, "rccl").read_text()
            assert any(digest in evidence for digest in loaded[str(launch.build)].hashes[node])
            log = folder.log(launch, node).read_text()
            assert f"launches in the cache: {launch.number}\n" in log
            assert f"token <HF_TOKEN>, of {len(TOKEN)} characters" in log
            assert "a lock is left over" not in log
            assert "command lines with the token: 0" in log
            assert (folder.launch(launch) / "work" / node / "perf.csv").is_file()
    files = [file for file in space.home.path.rglob("*") if file.is_file()]
    assert [file for file in files if TOKEN.encode() in file.read_bytes()] == []
    assert TOKEN not in done.text
    assert not containers(lab)
    assert not list(space.home.path.glob("scratch/*/jobs/*"))


@pytest.mark.parametrize(
    ("fault", "words", "node"),
    [
        ("layout", "`layout` (contradicted)", "n1"),
        ("knobs", "`knobs` (contradicted)", "n2"),
        ("library", "`library` (contradicted)", "n2"),
    ],
)
def test_a_failed_proof_is_an_error_and_never_a_score(lab, fault, words, node):
    lab.training(env={"FAULT": fault})
    done = lab.train()
    cause, variant = done.json["cause"], done.json["variants"][0]
    assert (done.status, cause["kind"], cause["node"]) == (3, "proof", node), done.text
    assert words in cause["message"]
    assert (variant["ratio"], variant["baseline"]["launches"]) == (None, 0)


def test_a_waiver_and_a_rescore_turn_what_was_not_found_into_a_score(lab):
    lab.training()
    done = lab.train("--candidate", "env:FAULT=banner")
    assert (done.status, done.json["cause"]["node"]) == (3, "n2"), done.text
    assert "`library` (not found)" in done.json["cause"]["message"]
    lab.configure(waivers={"library": "this RCCL prints no banner"})
    again = lab.space.gate("rescore", "last")
    assert (again.status, lab.space.last.result().variants[0].ratio) == (0, 1)
    assert "this RCCL prints no banner" in again.text


@pytest.mark.parametrize("fault", ["sockets", "crash"])
def test_a_candidate_that_alone_fails_twice_is_a_regression(lab, fault):
    lab.training()
    done = lab.train("--candidate", f"env:FAULT={fault}")
    cause = done.json["cause"]
    assert (done.status, cause["kind"], cause["node"]) == (1, fault, "n2"), done.text


def test_a_bare_run_takes_the_nightly_library_and_can_be_repeated_without_it(lab):
    name = "llama-3.1-70b-pp4-training"
    lab.training(name=name, env={"TRAIN_SCALE": 4000})
    library(lab.space, "20260101", step_ms=90)
    library(lab.space, "20260102", version="2.30.9")
    lab.configure(builds={"candidate": "lib:builds/YYYYMMDD"})
    first = lab.train(workload=name)
    assert first.status == 0, first.text
    assert first.json["candidate"]["library_version"].startswith("2.30.9")
    assert any("a sick cluster" in warning for warning in first.json["warnings"])
    shutil.rmtree(lab.space.root / "builds")
    shutil.rmtree(lab.space.home.libraries)
    second = lab.space.gate("run", "--from", "last", "--json")
    assert (second.status, second.json["candidate"]) == (0, first.json["candidate"]), second.text
    assert second.json["run"] != first.json["run"]


@both_runtimes
def test_a_dated_tag_is_pinned_once_for_both_sides_on_python_39(lab, tree, tmp_path):
    version = {**os.environ, "PYENV_VERSION": "3.9"}
    images.require("python3.9")
    ask = ["python3.9", "-c", "import sys; print(sys.executable)"]
    python = subprocess.run(ask, env=version, capture_output=True, text=True).stdout.strip()
    if not python:
        pytest.skip("python3.9 does not start")
    lab.configure(python=python)
    with images.registry(tmp_path) as host:
        images.push(images.make_tree(tmp_path / "old"), f"{host}/train:daily-20260101")
        digest = images.push(tree, f"{host}/train:daily-20260102")
        lab.training(image=f"{host}/train:daily-YYYYMMDD")
        done = lab.train("--candidate", f"image:{host}/train:daily-20260102")
    assert (done.status, done.json["same_build"]) == (0, True), done.text
    assert [done.json[side]["digest"] for side in ("baseline", "candidate")] == [digest] * 2


def start_waiting(lab):
    lab.training(env={"FAULT": "wait"})
    process = lab.space.start("run", "tried", "--variant", "BF16", "--json")
    logs = "*/attempt-1/01-*/n?.log"
    lab.space.wait_until(lambda: len(list(lab.space.home.runs.glob(logs))) == 2)
    assert len(containers(lab)) == 2
    return process


def kill_the_job(space):
    """With SIGKILL, as Slurm ends what outlasts its patience: the loop and its agents."""
    loop = os.fsencode(space.last.loop)
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if loop in file.read_bytes().split(b"\0"):
                os.kill(int(file.parent.name), signal.SIGKILL)
        except (FileNotFoundError, ProcessLookupError):
            continue


@both_runtimes
@pytest.mark.parametrize("ending", ["scancel", "sigkill"])
def test_no_container_outlives_its_job(lab, ending):
    lab.configure(heartbeat_timeout="5s", max_attempts=1)
    process = start_waiting(lab)
    if ending == "scancel":
        lab.space.slurm("scancel", lab.space.last.allocations()[0].job_id)
    else:
        kill_the_job(lab.space)
    assert lab.space.finish(process).status == 3
    lab.space.wait_until(lambda: not containers(lab), timeout=40)


def test_preflight_removes_a_dead_jobs_container_and_no_other(lab):
    podman = lab.runtime.runtime_command
    start = [*podman, "run", "--detach", "--network", "host", "--stop-signal", "KILL"]
    ours = ["--label", "gate.job=gate-dead-1", "--env", f"GATE_USER={os.getuid()}"]
    for name, marks in (("left-behind", ours), ("foreign", [])):
        command = [*start, "--name", name, *marks, "--entrypoint", "sleep", lab.image, "600"]
        subprocess.run(command, check=True, capture_output=True)
    try:
        lab.training()
        done = lab.train()
        left = subprocess.check_output([*podman, "ps", "--all", "--format", "{{.Names}}"])
    finally:
        subprocess.run([*podman, "rm", "--force", "foreign"], capture_output=True)
    assert (done.status, left.split()) == (0, [b"foreign"]), done.text
    assert any("left-behind" in warning for warning in done.json["warnings"])

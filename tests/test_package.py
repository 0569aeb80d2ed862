import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gate
from gate.run.new_run import write_loop

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_wheel_holds_the_shipped_files_and_works_outside_the_checkout(tmp_path):
    # Built from the source archive, which so is checked too.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("slurm_gate-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
    assert (tmp_path / "installed/gate/shipped/baselines/llama-3.1-70b-training.yaml").is_file()
    env = {"PYTHONPATH": str(tmp_path / "installed"), "GATE_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-m", "gate", "validate", "--offline"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.endswith("7 workloads on mi355x: valid.\n")
    assert str(tmp_path / "installed/gate/shipped/workloads") in done.stdout


@pytest.fixture(scope="module")
def python39():
    """A real Python 3.9, the oldest that a compute node may have."""
    version = "import sys; print(sys.version_info[:2], sys.executable)"
    for folder in os.get_exec_path():
        if found := shutil.which("python3.9", path=folder):
            said = subprocess.run([found, "-c", version], capture_output=True, text=True).stdout
            if said.startswith("(3, 9) "):
                return said.removeprefix("(3, 9) ").strip()
    pytest.skip("NOT TESTED ON PYTHON 3.9: no python3.9 on PATH works")


@pytest.mark.slurm
def test_a_job_runs_on_python_3_9(space, python39):
    space.site({"python": python39})
    space.workload()
    result = space.run("--candidate", "env:FAULT=oom").json
    assert (result["verdict"], result["cause"]["kind"]) == ("regression", "out_of_memory")
    assert python39 in (space.last.attempt(1) / "job.sh").read_text()


def test_the_loop_needs_only_the_standard_library_of_python_3_9(tmp_path, python39):
    write_loop(tmp_path / "loop.pyz")
    with zipfile.ZipFile(tmp_path / "loop.pyz") as loop:
        files = [
            name for name in loop.namelist() if name.startswith("gate/") and name.endswith(".py")
        ]
    modules = [
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in files
    ]
    script = f"import sys; sys.path.insert(0, sys.argv[1]); import {', '.join(modules)}"
    done = subprocess.run(
        [python39, "-I", "-S", "-c", script, tmp_path / "loop.pyz"],
        capture_output=True,
        text=True,
    )
    assert (len(modules) > 30, done.stderr) == (True, "")


def test_compare_is_a_function_of_the_package():
    launch = [9.0, 2.0, 1.1] + [1.0] * 9
    assert gate.compare([launch], [launch], tolerance=0.03, noise=0.008).verdict == "pass"
    assert type(gate.compare([launch], [launch]).verdict) is str  # as released, not an enum

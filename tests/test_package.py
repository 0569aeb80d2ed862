import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gate
from gate.run.new_run import write_loop

ROOT = Path(__file__).parent.parent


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


def oldest_python():
    found = (shutil.which(name) for name in ("python3.9", "python3.10"))
    return next((p for p in found if p and not subprocess.call([p, "-c", ""])), sys.executable)


def test_the_loop_needs_only_the_standard_library(tmp_path):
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
        [oldest_python(), "-I", "-S", "-c", script, tmp_path / "loop.pyz"],
        capture_output=True,
        text=True,
    )
    assert (len(modules) > 40, done.stderr) == (True, "")


def test_compare_is_a_function_of_the_package():
    launch = [9.0, 2.0, 1.1] + [1.0] * 9
    assert gate.compare([launch], [launch], tolerance=0.03, noise=0.008).verdict == "pass"

import os
import re
import socket
import subprocess
import sys
from importlib.resources import files

import pytest

LAUNCHERS = files("gate.cpu") / "launchers"


def launch(script, *arguments, cwd, **environment):
    return subprocess.run(
        ["bash", str(LAUNCHERS / script), *arguments],
        env={"PATH": os.environ["PATH"], **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=180,
    )


@pytest.fixture
def echo(tmp_path):
    """Run a launcher whose Python only shows what it was given."""
    python = tmp_path / "python"
    python.write_text('#!/bin/sh\necho "flags $XLA_FLAGS"\nshift 2\nIFS=,\necho "$*"\n')
    python.chmod(0o755)

    def run(script, *arguments, **environment):
        result = launch(script, *arguments, cwd=tmp_path, GATE_PYTHON=python, **environment)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def test_primus_knobs_come_last_split_and_unglobbed(echo):
    lines = echo(
        "megatron.sh",
        "--a=1",
        PRIMUS_TRAIN_ITERS="7",
        PRIMUS_DISABLE_PROFILE="1",
        PRIMUS_EXTRA_ARGS=" --b\t2\n--c *",
    )
    knobs = "--train_iters 7 --profile false --use_pytorch_profiler false --b 2 --c *"
    assert "Scaled-down" in lines[0]
    assert lines[1] == f"[INFO] Primus CLI knobs from environment: {knobs}"
    assert lines[-1].split(",") == ["--a=1", *knobs.split()]


def test_only_1_disables_the_profiler(echo):
    lines = echo("megatron.sh", "--a=1", PRIMUS_DISABLE_PROFILE="true", GATE_STEPS="9")
    assert lines[-1] == "train_iters=9,--a=1"
    assert not any("knobs" in line for line in lines)


def test_the_autotune_level_reaches_xla(echo):
    *_, flags, words = echo("maxtext.sh", "steps=3", XLA_GPU_AUTOTUNE_LEVEL="0", XLA_FLAGS="--x")
    assert flags.endswith("--xla_gpu_autotune_level=0 --x")
    assert words == "steps=3"


def train(extra_arguments, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    result = launch(
        "megatron.sh",
        cwd=folder,
        NNODES="1",
        NODE_RANK="0",
        GPUS_PER_NODE="4",
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        GATE_PYTHON=sys.executable,
        PRIMUS_TRAIN_ITERS="4",
        PRIMUS_EXTRA_ARGS=extra_arguments,
    )
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"lm loss: (\S+)", result.stdout)]
    return losses, float(re.search(r"grad norm: (\S+)", result.stdout)[1])


@pytest.mark.slow
def test_every_layout_trains_the_same_model(tmp_path):
    expected, expected_norm = train("--use_torch_fsdp2", tmp_path)
    assert len(expected) == 4
    assert expected[-1] < expected[0] - 0.2
    for stages in (4, 2):
        layout = f"--pipeline_model_parallel_size {stages} --use_distributed_optimizer"
        losses, norm = train(layout, tmp_path)
        assert losses == pytest.approx(expected, abs=0.01)
        assert norm == pytest.approx(expected_norm, rel=0.02)

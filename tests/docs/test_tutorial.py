"""Follows the tutorial in one shell, and holds what it shows against what is printed."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

import pytest

from tests.support.manual import ROOT, read_blocks

END = "end of command, status"


@dataclass
class Step:
    command: str
    shown: str = ""


def read_steps():
    steps = []
    for block in read_blocks(ROOT / "docs/tutorial.md"):
        if block.file:
            steps.append(Step(f"printf %s {shlex.quote(block.text)} >{block.file}"))
        elif block.language == "sh":
            steps += map(Step, block.text.splitlines())
        else:
            assert block.language == "console", block
            steps += [Step(*part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", block.text)[1:]]
    return steps


def list_shapes(text):
    """Return the lines without what differs between runs: ids, figures and their padding."""
    text = re.sub(r"\d{8}-\d{6}-\S+-[0-9a-f]{6}", "RUN", text)
    text = re.sub(r"[-+]?\d[\d.,]*", "0", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip() not in ("", "...")]


@pytest.mark.slurm
def test_the_tutorial_works_as_written(space):
    # A checkout that is installed already, so that the test downloads nothing.
    (space.root / ".venv").symlink_to(sys.prefix)
    space.write("scripts/gate", f'#!/bin/sh\nexec {sys.prefix}/bin/gate "$@"\n').chmod(0o755)
    steps = read_steps()
    script = "".join(f'{step.command}\necho "{END} $?"\n' for step in steps)
    printed = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"],
        cwd=space.root,
        env=space.env | {"HOME": str(space.state)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        timeout=900,
    ).stdout
    outcomes = re.findall(rf"(.*?){END} (\d+)\n", printed, re.S)
    for step, (output, status) in zip(steps, outcomes, strict=True):
        shown, statuses = list_shapes(step.shown), {1} if "REGRESSION" in step.shown else {0}
        if "(A/A)" in step.shown:
            # On a busy machine it may stay inconclusive, and its figures may take another unit.
            statuses = {0, 4}
            shown = [line for line in shown if not re.search("PASS|/GPU", line)]
        assert int(status) in statuses, f"{step.command}\n{output}"
        assert [line for line in shown if line not in list_shapes(output)] == [], output
    assert "my-training" in (space.state / "my-site/report/index.html").read_text()

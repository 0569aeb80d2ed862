"""The real loop and real agents on any number of nodes, with a stand-in for srun and no daemon.

As srun does, the stand-in copies its input to every task and joins their output by lines. It
passes nothing either way while the file `stall` exists.
"""

import math
import os
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from gate.core.enums import Side
from gate.core.records import Allocation
from gate.core.rundir import RunFolder
from gate.job.command import scratch_root
from gate.job.loop import Attempt
from gate.job.monitor import SrunLauncher
from gate.verdict.variants import RunState
from tests.support.faults.plans import plan_with
from tests.support.inprocess import packed_loop

_SRUN = """
import os, subprocess, sys, threading, time
options = dict(word.partition("=")[::2] for word in sys.argv if word.startswith("--"))
command = [word for word in sys.argv[1:] if not word.startswith("--")]
each = range(int(options["--ntasks-per-node"]))
nodes = [node for node in options["--nodelist"].split(",") for _ in each]
envs = [{"SLURM_PROCID": str(rank), "SLURMD_NODENAME": node} for rank, node in enumerate(nodes)]
tasks = [subprocess.Popen(command, env=os.environ | env, stdin=-1, stdout=-1) for env in envs]
turn = threading.Lock()

def wait_out_stall():
    while os.path.exists(os.environ["STATE"] + "/stall"):
        time.sleep(0.02)

def copy_input():
    while data := os.read(0, 65536):
        wait_out_stall()
        for task in tasks:
            try:
                os.write(task.stdin.fileno(), data)
            except BrokenPipeError:
                pass
    for task in tasks:
        task.stdin.close()

def copy_output(task):
    while data := task.stdout.read1():
        data += b"" if data.endswith(b"\\n") else task.stdout.readline()
        wait_out_stall()
        with turn:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    task.wait()

threading.Thread(target=copy_input, daemon=True).start()
for task in tasks:
    threading.Thread(target=copy_output, args=[task]).start()
"""
# For a script: `step 3` prints Megatron's line, and `step 3 5000` that of a longer run.
STEP = (
    'step() { echo " iteration $1/ ${2:-12} | elapsed time per iteration (ms): 100.0'
    ' | global batch size: 128 | lm loss: ${LOSS:-9.5} |"; }\n'
)


class _Launcher(SrunLauncher):
    def preflight(self):
        return []


class Job:
    """A job whose nodes run a bash script, which finds the folder `state` in STATE."""

    def __init__(self, root, nodes, script, **parts):
        self.state, self.folder = root / "state", RunFolder(root / "run")
        site = {"python": sys.executable, "scratch": str(root), **parts.pop("site", {})}
        plan = plan_with(site=site, job={"nodes": nodes}, **parts)
        recipe = replace(plan.recipes[0], command=("bash", "-c", STEP + script))
        self.plan = replace(plan, recipes=(recipe,))
        for folder in (self.folder.files, self.folder.attempt(1), scratch_root(plan.site)):
            folder.mkdir(parents=True, exist_ok=True)
        names = tuple(f"n{number + 1}" for number in range(nodes))
        launcher = _Launcher(self.plan, "job", names, math.inf, dict.fromkeys(names, "127.0.0.1"))
        state = RunState(self.plan, [Allocation(1, "1", names, time.time())], [])
        self.attempt = Attempt(self.folder, state, launcher)

    def launch(self, side=Side.BASELINE):
        """Runs one launch as the loop does, and returns it as judged."""
        self.attempt.launch(self.plan.recipes[0], side, 1)
        return self.attempt.launches[-1]

    def log(self, node):
        return self.folder.log(self.attempt.launches[-1], node)


@contextmanager
def stand_in_srun(root):
    """Has this process's job steps started by the stand-in."""
    for name in ("bin", "state"):
        (root / name).mkdir()
    (root / "bin/srun").write_text(f"#!{sys.executable} -IS\n{_SRUN}")
    (root / "bin/srun").chmod(0o755)
    (root / "loop.pyz").write_bytes(packed_loop())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("STATE", str(root / "state"))
        patch.setattr(sys, "argv", [str(root / "loop.pyz")])
        yield

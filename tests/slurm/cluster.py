"""Shared by the tests that use the real local cluster."""

import os
import subprocess
import time
import uuid
from pathlib import Path

from gate.core.plan import JobRequest
from gate.slurm.commands import job_environment
from gate.slurm.script import job_script


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def submit(slurm, folder, command, *, name=None, secrets=(), **request):
    """The job's name and id."""
    name = name or f"test-{uuid.uuid4().hex[:8]}"
    request = JobRequest(**{"nodes": 1, "time_limit": "5", **request})
    script = folder / "job.sh"
    script.write_text(job_script(request, name, folder, command))
    return name, slurm.submit(script, name, job_environment(os.environ, secrets))


def in_phase(slurm, job, phase):
    return eventually(lambda: (found := slurm.job(*job)).phase == phase and found)


def until_file(path):
    """A command that runs until the test creates `path`, or has surely failed."""
    return ["timeout", "120", "sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done', str(path)]


def scontrol(slurm, *words):
    command = ["scontrol", *words]
    env = {**os.environ, **slurm.env}
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def folder_of(slurm):
    return Path(slurm.env["SLURM_CONF"]).parent


def pids(folder):
    return {path.stem: int(path.read_text()) for path in folder.glob("*.pid")}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False

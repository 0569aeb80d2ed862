"""A user's folder and GATE_HOME, and the `gate` command run in them."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from gate.store.home import Home
from tests.support.inprocess import call_gate
from tests.support.local_cluster import running_conf

TRAINER = Path(__file__).with_name("trainer.sh")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def text(self):
        return self.stdout + self.stderr


class Workspace:
    def __init__(self, folder, in_process=False):
        self.in_process = in_process
        self.root = folder / "site"
        self.home = Home(folder / "home")
        self.state = folder / "state"
        (self.root / "workloads").mkdir(parents=True)
        self.state.mkdir()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GATE_", "GITHUB_"))}
        # A client that finds no configuration would ask DNS for a controller.
        unset = str(folder / "no-slurm.conf")
        self.env = inherited | {"GATE_HOME": str(self.home.path), "SLURM_CONF": unset}
        self._started = []

    def workload(self, name="scripted", **keys):
        """The scripted trainer on two nodes; `noise` lets an exact A/A pass after one pair."""
        shutil.copy(TRAINER, self.root / "workloads")
        settings = {
            "name": name,
            "required_nodes": 2,
            "time_limit": "00:10:00",
            "command": ["bash", "trainer.sh"],
            "log_format": "megatron",
            "steps": 12,
            "noise": 0.005,
            **keys,
            "env": {"STATE": str(self.state), **keys.get("env", {})},
        }
        return self.write(f"workloads/{name}.yaml", yaml.safe_dump(settings, sort_keys=False))

    def site(self, local=None, **keys):
        """gate.yaml, with `local` as changes to the local cluster, which is the default."""
        clusters = {"local": local or {}, **keys.pop("clusters", {})}
        settings = {"default_cluster": "local", "clusters": clusters, **keys}
        return self.write("gate.yaml", yaml.safe_dump(settings, sort_keys=False))

    def write(self, name, content):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def start(self, *arguments, **env):
        process = subprocess.Popen(
            [sys.executable, "-m", "gate", *map(str, arguments)],
            cwd=self.root,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def finish(self, process, timeout=240):
        stdout, stderr = process.communicate(timeout=timeout)
        return Outcome(process.returncode, stdout, stderr)

    def gate(self, *arguments, **env):
        if self.in_process:
            return Outcome(*call_gate(arguments, self.root, self.env | env))
        return self.finish(self.start(*arguments, **env))

    def run(self, *arguments, workload="scripted", **env):
        return self.gate("run", workload, "--cluster", "local", "--json", *arguments, **env)

    @property
    def last(self):
        return self.home.find("last")

    @property
    def story(self):
        """The last run's launches by side, with `!` after each that failed: "b c! b c"."""
        return " ".join(x.side[0] + ("" if x.counts else "!") for x in self.last.launches())

    def wait_until(self, condition, timeout=90):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, "what was waited for did not happen"
            time.sleep(0.05)
        return value

    def wait_for_launch(self, number=1, attempt=1):
        """Until that launch has printed something."""
        logs = f"*/attempt-{attempt}/{number:02}-*/*.log"
        self.wait_until(lambda: any(log.stat().st_size for log in self.home.runs.glob(logs)))

    def slurm(self, *command):
        """Runs a Slurm command against this workspace's local cluster."""
        env = self.env | {"SLURM_CONF": str(running_conf(self.home.path))}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    def close(self):
        """Ends what a failed test left running."""
        for process in self._started:
            if process.poll() is None:
                process.kill()
                process.communicate()
        if conf := running_conf(self.home.path):
            env = self.env | {"SLURM_CONF": str(conf)}
            subprocess.run(["scancel", f"--user={os.getuid()}"], env=env, capture_output=True)

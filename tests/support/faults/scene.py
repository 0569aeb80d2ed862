"""A workspace in which things can be broken."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from gate.slurm.local.places import Anchor
from tests.support.local_cluster import running_conf
from tests.support.workspace import Workspace

RUN = ("run", "scripted", "--cluster", "local", "--json")
_MARK = 'echo $PPID >"$STATE/agent-$SLURMD_NODENAME"'
# Commands for the trainer's MIDWAY. Only the first launch to meet one stops there.
STICK = f"[[ -e $STATE/go ]] || {{ {_MARK}; sleep 600; }}"
PAUSE = f"{_MARK}; until [[ -e $STATE/go ]]; do sleep 0.1; done"


class Scene(Workspace):
    def __init__(self, folder):
        super().__init__(folder)
        self.folder = folder
        self.repairs = ExitStack()  # done before looking for what is left running
        self.has_room = True  # for a record
        self.props = ExitStack()  # taken down last
        (folder / "bin").mkdir()
        # Daemons, jobs and trainers all inherit PATH, so it also marks them as this scene's.
        self.env["PATH"] = f"{folder / 'bin'}{os.pathsep}{self.env['PATH']}"

    def held(self, how=STICK, side="baseline", *arguments, **workload):
        """The submitter, once a launch of that side has stopped midway on every node."""
        workload = {"stall_timeout": "10m", **workload}
        if side == "baseline":
            self.workload(env={"MIDWAY": how}, **workload)
        else:
            self.workload(**workload)
            arguments += ("--candidate", f"env:MIDWAY={how}")
        submitter = self.start(*RUN, *arguments)
        nodes = workload.get("required_nodes", 2)
        self.wait_until(lambda: len(list(self.state.glob("agent-*"))) == nodes)
        if how == STICK:
            self.release()
        return submitter

    def release(self):
        (self.state / "go").touch()

    def queued(self):
        """The submitter of a job that waits, since one of the nodes that it needs is drained."""
        self.wrap("sbatch", before="scontrol update node=n4 state=drain reason=drill")
        self.workload(required_nodes=4)
        submitter = self.start(*RUN)
        self.wait_until(lambda: self.home.run_ids() and self.job_id)
        return submitter

    def wrap(self, program, before=":", after=":"):
        """Runs shell commands around each call of a real program."""
        real = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
        script = self.folder / "bin" / program
        script.write_text(f'#!/bin/sh\n{before}\n{real} "$@" || exit\n{after}\n')
        script.chmod(0o755)

    @property
    def failing_where_marked(self):
        """A cluster's settings: preflight fails on a node once STATE has a file of its name."""
        return {"checks": {"marked": ["sh", "-c", f'test ! -e "{self.state}/$SLURMD_NODENAME"']}}

    def attach(self):
        return self.gate("attach", "last", "--json")

    @property
    def job_id(self):
        return next((submission.job_id for submission in self.last.submissions()[::-1]), None)

    def daemon(self, name):
        return int(running_conf(self.home.path).with_name(f"{name}.pid").read_text())

    def agent(self, node):
        return int(self.wait_until((self.state / f"agent-{node}").read_text))

    def having(self, word):
        """This scene's processes with that word in their command line."""
        return [pid for pid, line in self.processes().items() if word in line]

    def freeze(self, *pids):
        send(signal.SIGSTOP, *pids)
        self.repairs.callback(send, signal.SIGCONT, *pids)

    def processes(self):
        """The command line of each live process that this scene gave rise to, by its id."""
        marks = [os.fsencode(self.folder / "bin")]
        with suppress(OSError):
            marks.append((Anchor.of(self.home.path).path / "folder").read_bytes())
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                traces = (process / "environ").read_bytes() + bytes((process / "cwd").readlink())
                if any(mark and mark in traces for mark in marks):
                    found[int(process.name)] = (process / "cmdline").read_text().split("\0")
        return found

    def small_disk(self):
        """Puts the runs on a file system of their own."""
        self.home.runs.mkdir(parents=True)
        mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "drill", self.home.runs]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("this user may not mount a tmpfs")
        self.props.callback(subprocess.run, ["umount", "--lazy", self.home.runs], check=True)

    def close(self):
        self.repairs.close()
        send(signal.SIGKILL, *self.processes())
        super().close()
        if cluster := Anchor.of(self.home.path).folder():
            shutil.rmtree(cluster, ignore_errors=True)
        self.props.close()


def send(number, *pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])

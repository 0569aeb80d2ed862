"""Starts and stops the daemons of one local cluster."""

from __future__ import annotations

import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.processes import wait_until
from gate.slurm.commands import BACKEND, Clients
from gate.slurm.local import configuration, network
from gate.slurm.local.configuration import NODES
from gate.slurm.local.places import CONF
from gate.slurm.local.processes import is_daemon, kill_all, recorded_pid
from gate.slurm.types import CouldNotAsk, Job

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "sinfo", "scancel")
_INSTALL = "sudo apt-get install slurmctld slurmd slurm-client munge"
_START_SECONDS = 60
_ANSWER_SECONDS = 5


class Daemons:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = os.pathsep.join((os.environ["PATH"], "/usr/local/sbin", "/usr/sbin", "/sbin"))
        self._env = {**os.environ, "PATH": path, "SLURM_CONF": str(folder / CONF)}
        self._clients = Clients(self._env, _ANSWER_SECONDS)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._ports: list[socket.socket] = []

    def start(self, address: str, first_job_id: int) -> None:
        missing = [name for name in _PROGRAMS if not shutil.which(name, path=self._env["PATH"])]
        if missing:
            raise GateError(CauseKind.CLUSTER, f"{', '.join(missing)} not found: run `{_INSTALL}`")
        self._ports = [network.reserve_port(address) for _ in range(1 + len(NODES))]
        ports = [reservation.getsockname()[1] for reservation in self._ports]
        configuration.write(self.folder, address, ports, first_job_id)
        self._start_munge()
        configuration.disable_cgroups(self.folder, self._release())
        self._await("munged", (self.folder / "munge.sock").exists)
        self._spawn("slurmctld", "slurmctld", "-D")
        self._await("slurmctld", lambda: network.is_listening(address, ports[0]))
        for node in NODES:
            self._spawn(f"slurmd-{node}", "slurmd", "-D", "-N", node)
        self._await(f"slurmd-{NODES[0]}", self._nodes_are_up)
        if network.strands_srun(address):
            configuration.unbind_srun(self.folder)

    def is_alive(self, daemon: str) -> bool:
        if daemon in self._children:
            return self._children[daemon].poll() is None
        return is_daemon(recorded_pid(self.folder, daemon), self.folder)

    def revive_controller(self) -> None:
        """A dead slurmd stays dead: that is how a node's failure is rehearsed."""
        if self.is_alive("slurmctld"):
            return
        self._spawn("slurmctld", "slurmctld", "-D")
        address, port = configuration.controller_address(self.folder)
        wait_until(lambda: network.is_listening(address, port), _ANSWER_SECONDS)
        # This makes the nodes register. A step asked for before they have waits two minutes.
        for node in NODES:
            pid = recorded_pid(self.folder, f"slurmd-{node}")
            if is_daemon(pid, self.folder):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGHUP)

    def jobs(self) -> list[Job]:
        return BACKEND.queue(self._clients, None)

    def stop(self) -> None:
        kill_all(self.folder)
        for child in self._children.values():
            child.kill()
            child.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start_munge(self) -> None:
        files = {"key": "munge.key", "pid": "munged.pid", "seed": "munge.seed"}
        options = [f"--{kind}-file={self.folder / name}" for kind, name in files.items()]
        # Without --force, munged insists that every user can reach its socket.
        socket_option = f"--socket={self.folder}/munge.sock"
        self._spawn("munged", "munged", "--foreground", "--force", socket_option, *options)

    def _release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self._clients.run(["slurmd", "-V"]))))

    def _spawn(self, daemon: str, program: str, *arguments: str) -> None:
        with (self.folder / f"{daemon}.out").open("ab") as output:
            self._children[daemon] = subprocess.Popen(
                [shutil.which(program, path=self._env["PATH"]) or program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self._env,
                start_new_session=True,
            )

    def _nodes_are_up(self) -> bool:
        with suppress(CouldNotAsk):
            return sum(node.usable for node in BACKEND.nodes(self._clients)) == len(NODES)
        return False

    def _await(self, daemon: str, ready: Callable[[], bool]) -> None:
        def dead() -> list[str]:
            return [name for name in self._children if not self.is_alive(name)]

        if not wait_until(lambda: dead() or ready(), _START_SECONDS) or dead():
            culprit = next(iter(dead()), daemon)
            said = (self.folder / f"{culprit}.out").read_text(errors="replace").splitlines()
            raise GateError(CauseKind.CLUSTER, "\n".join([f"{culprit} failed:", *said[-5:]]))

"""Configures, starts and stops the daemons of one local cluster."""

import ctypes
import os
import pwd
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
from gate.core.processes import send_signal, wait_until
from gate.slurm.commands import Backend
from gate.slurm.local.places import CONF, daemon_pid, kill_all
from gate.slurm.types import CouldNotAsk

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "sinfo", "scancel")
_INSTALL = "sudo apt-get install slurmctld slurmd slurm-client munge"
_START_SECONDS = 60
_ANSWER_SECONDS = 5

_NODES = ("n1", "n2", "n3", "n4")
_GPUS_PER_NODE = 8
_LOOPBACK = "127.0.0.1"
_CLONE_NEWUTS = 0x04000000

_SLURM_CONF = """\
ClusterName=local
SlurmctldHost=localhost({address})
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
TmpFS={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
GresTypes=gpu
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/jobcomp.txt
FirstJobId={first_job_id}
ReturnToService=2
SlurmdTimeout=30
KillWait=2
{nodes}
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
_NODE = "NodeName={} NodeHostname=localhost NodeAddr={} Port={} CPUs=8 RealMemory=4000 Gres=gpu:{}"


class Daemons:
    """The munged, slurmctld and slurmd processes that work in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.conf = folder / CONF
        path = os.pathsep.join((os.environ["PATH"], "/usr/local/sbin", "/usr/sbin", "/sbin"))
        self._env = {**os.environ, "PATH": path, "SLURM_CONF": str(self.conf)}
        self.backend = Backend(self._env, _ANSWER_SECONDS)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._ports: list[socket.socket] = []

    def start(self, address: str, first_job_id: int) -> None:
        """Configure and start them all, and wait until every node is up."""
        missing = [name for name in _PROGRAMS if not shutil.which(name, path=self._env["PATH"])]
        if missing:
            raise GateError(CauseKind.CLUSTER, f"{', '.join(missing)} not found: run `{_INSTALL}`")
        self._ports = [_reserve_port(address) for _ in range(1 + len(_NODES))]
        ports = [reservation.getsockname()[1] for reservation in self._ports]
        _write_configuration(self.folder, address, ports, first_job_id)
        self._start_munge()
        self._configure_for_release()
        self._await("munged", (self.folder / "munge.sock").exists)
        self._spawn("slurmctld", "slurmctld", "-D")
        self._await("slurmctld", lambda: _is_listening(address, ports[0]))
        for node in _NODES:
            self._spawn(f"slurmd-{node}", "slurmd", "-D", "-N", node)
        self._await(f"slurmd-{_NODES[0]}", self._nodes_are_up)
        if _strands_srun(address):
            # Let `srun` listen everywhere. The setting rules the daemons too, so they came first.
            self.conf.write_text(self.conf.read_text().replace("=NoInAddrAny,", "="))

    def is_alive(self, daemon: str) -> bool:
        if daemon in self._children:
            return self._children[daemon].poll() is None
        return daemon_pid(self.folder, daemon) is not None

    def revive_controller(self) -> None:
        """Restart a dead slurmctld. A dead slurmd stays dead: that rehearses a node's failure."""
        if self.is_alive("slurmctld"):
            return
        self._spawn("slurmctld", "slurmctld", "-D")
        address, port = re.findall(r"\((.+)\)\nSlurmctldPort=(\d+)", self.conf.read_text())[0]
        wait_until(lambda: _is_listening(address, int(port)), _ANSWER_SECONDS)
        # This makes the nodes register. A job step asked for before they have waits two minutes.
        pids = [daemon_pid(self.folder, f"slurmd-{node}") for node in _NODES]
        send_signal(filter(None, pids), signal.SIGHUP)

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

    def _configure_for_release(self) -> None:
        """Add the settings in which Slurm's releases differ."""
        release = tuple(map(int, re.findall(r"\d+", self.backend.run(["slurmd", "-V"]))))
        # Keep slurmd from asking systemd for a cgroup. The v1 plugin does nothing unless used.
        plugin = "disabled" if release >= (24, 5) else "cgroup/v1"
        (self.folder / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")
        # With no database, only backfill starts a job in 23.11 and 24.05. But in 22.05 a job that
        # it starts gets only its --time-min.
        scheduler = "backfill" if (23, 11) <= release < (24, 11) else "builtin"
        with self.conf.open("a") as conf:
            conf.write(f"SchedulerType=sched/{scheduler}\n")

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
            return sum(node.usable for node in self.backend.nodes()) == len(_NODES)
        return False

    def _await(self, daemon: str, ready: Callable[[], bool]) -> None:
        """Wait until `ready`, or raise with the last output of the daemon that failed."""

        def dead() -> list[str]:
            return [name for name in self._children if not self.is_alive(name)]

        if not wait_until(lambda: dead() or ready(), _START_SECONDS) or dead():
            culprit = next(iter(dead()), daemon)
            said = (self.folder / f"{culprit}.out").read_text(errors="replace").splitlines()
            raise GateError(CauseKind.CLUSTER, "\n".join([f"{culprit} failed:", *said[-5:]]))


def _write_configuration(folder: Path, address: str, ports: list[int], first_job_id: int) -> None:
    """Write slurm.conf and what it names. The ports are the controller's, then the nodes'."""
    for name in ("state", "dev", *(f"spool/{node}" for node in _NODES)):
        (folder / name).mkdir(parents=True)
    for index in range(_GPUS_PER_NODE):
        (folder / f"dev/gpu{index}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/dev/gpu[0-{_GPUS_PER_NODE - 1}]\n")
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    nodes = zip(_NODES, ports[1:], strict=True)
    text = _SLURM_CONF.format(
        folder=folder,
        address=address,
        port=ports[0],
        user=_login_name(),
        first_job_id=first_job_id,
        nodes="\n".join(_NODE.format(node, address, port, _GPUS_PER_NODE) for node, port in nodes),
    )
    (folder / CONF).write_text(text)


def _login_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        reason = f"Slurm needs a login name, and the user id {os.getuid()} has none on this host"
        raise GateError(CauseKind.CLUSTER, reason) from None


# The address and the ports.


def bind_address() -> str:
    """Return the address that Slurm will bind to: what the host name resolves to.

    Where that is not 127.0.0.1, this process and its children take a host name of their own
    if they may. A user namespace would let anyone do so, but breaks rootless containers.
    """
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        address = None
    if address != _LOOPBACK and ctypes.CDLL(None).unshare(_CLONE_NEWUTS) == 0:
        socket.sethostname("localhost")
        return _LOOPBACK
    if address is None:
        raise GateError(CauseKind.CLUSTER, f"Slurm needs the host name to resolve: {_hosts_fix()}")
    return address


def _strands_srun(address: str) -> bool:
    """Return whether nodes would miss a bound `srun`: a call to 127.0.1.1 is from 127.0.0.1."""
    return address != _LOOPBACK and address.startswith("127.")


def address_notices(address: str) -> list[str]:
    """Return the warning for a cluster that is not all on loopback."""
    if address == _LOOPBACK:
        return []
    exposed = (
        "its `srun` listens on every address" if _strands_srun(address) else "it listens there"
    )
    return [
        f"The host name resolves to {address}, so the local cluster is not all on loopback: "
        f"{exposed}. Only its owner can run jobs on it. To close it, {_hosts_fix()}."
    ]


def _reserve_port(address: str) -> socket.socket:
    """Bind a free port, so that the kernel offers it to nobody, yet a daemon can listen there."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((address, 0))
    return reservation


def _is_listening(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def _hosts_fix() -> str:
    return f"put `{_LOOPBACK} {socket.gethostname()}` first in /etc/hosts"

"""The local cluster's configuration files."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Sequence
from pathlib import Path

from gate.slurm.local.places import CONF

NODES = ("n1", "n2", "n3", "n4")
GPUS_PER_NODE = 8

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
# No backfill: in 22.05 a job that it starts gets only its --time-min.
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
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


def write(folder: Path, address: str, ports: Sequence[int], first_job_id: int) -> None:
    """The first port is the controller's, and the others are the nodes'."""
    for name in ("state", "dev", *(f"spool/{node}" for node in NODES)):
        (folder / name).mkdir(parents=True)
    for index in range(GPUS_PER_NODE):
        (folder / f"dev/gpu{index}").symlink_to(os.devnull)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/dev/gpu[0-{GPUS_PER_NODE - 1}]\n")
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    nodes = zip(NODES, ports[1:], strict=True)
    text = _SLURM_CONF.format(
        folder=folder,
        address=address,
        port=ports[0],
        user=pwd.getpwuid(os.getuid()).pw_name,
        first_job_id=first_job_id,
        nodes="\n".join(_NODE.format(node, address, port, GPUS_PER_NODE) for node, port in nodes),
    )
    (folder / CONF).write_text(text)


def controller_address(folder: Path) -> tuple[str, int]:
    address, port = re.findall(r"\((.+)\)\nSlurmctldPort=(\d+)", (folder / CONF).read_text())[0]
    return address, int(port)


def disable_cgroups(folder: Path, release: tuple[int, ...]) -> None:
    """Left to itself slurmd asks systemd for a cgroup. The v1 plugin does nothing unless used."""
    plugin = "disabled" if release >= (24, 5) else "cgroup/v1"
    (folder / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")


def unbind_srun(folder: Path) -> None:
    """Once the nodes are up. They hand this very file to `srun`, and one setting rules both."""
    conf = folder / CONF
    conf.write_text(conf.read_text().replace("=NoInAddrAny,", "="))

"""The address and the ports of the local cluster."""

from __future__ import annotations

import ctypes
import socket

from gate.core.enums import CauseKind
from gate.core.errors import GateError

LOOPBACK = "127.0.0.1"

_CLONE_NEWUTS = 0x04000000


def bind_address() -> str:
    """Slurm binds to whatever the host name resolves to, and has no setting for it.

    So where that is not 127.0.0.1, this process and its children take a host name of their own
    if they may. A user namespace would let anyone do so, but breaks rootless containers.
    """
    name = socket.gethostname()
    try:
        address = socket.gethostbyname(name)
    except OSError:
        address = None
    if address != LOOPBACK and ctypes.CDLL(None).unshare(_CLONE_NEWUTS) == 0:
        socket.sethostname("localhost")
        return LOOPBACK
    if address is None:
        raise GateError(CauseKind.CLUSTER, f"Slurm needs the host name to resolve: {_hosts_fix()}")
    return address


def strands_srun(address: str) -> bool:
    """A node answers `srun` where its call came from, and a call to 127.0.1.1 is from 127.0.0.1."""
    return address != LOOPBACK and address.startswith("127.")


def notices(address: str) -> list[str]:
    if address == LOOPBACK:
        return []
    exposed = "its `srun` listens on every address" if strands_srun(address) else "it listens there"
    return [
        f"The host name resolves to {address}, so the local cluster is not all on loopback: "
        f"{exposed}. Only its owner can run jobs on it. To close it, {_hosts_fix()}."
    ]


def reserve_port(address: str) -> socket.socket:
    """While this is open the kernel offers its port to nobody, yet a daemon can listen there."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((address, 0))
    return reservation


def is_listening(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def _hosts_fix() -> str:
    return f"put `{LOOPBACK} {socket.gethostname()}` first in /etc/hosts"

"""Is this node fit for a launch?"""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from gate.containers.launch import probe_runtime, remove_dead_containers
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import NodeSite
from gate.core.processes import require_success, run_command
from gate.core.records import Cause
from gate.job.command import claim, remove_stale, root
from gate.job.protocol import Preflight, Reply

_GET_INTERFACE_ADDRESS = 0x8915  # SIOCGIFADDR
_SITE_CHECK_SECONDS = 60


def preflight(site: NodeSite, order: Preflight, node: str) -> Reply:
    faults, warnings = [], []
    for name, check in _checks(site, order, node):
        try:
            warnings += check() or []
        except (GateError, OSError) as error:
            if name in order.waived:
                warnings.append(f"node {node} fails the waived check `{name}`: {error}")
            else:
                faults.append(Cause(CauseKind(name), str(error), node))
    address = None if faults else _rendezvous_address(site, order, node)
    return Reply("done", faults=tuple(faults), warnings=tuple(warnings), address=address)


def _checks(
    site: NodeSite, order: Preflight, node: str
) -> Iterator[tuple[str, Callable[[], list[str] | None]]]:
    yield "disk", partial(_disk, site, order)
    if order.containers:
        # Before the GPUs, which a dead job's container may hold.
        yield "runtime", partial(_runtime, site, order, node)
        yield "mounts", partial(_mounts, order.paths)
    if site.gpu_vendor:
        yield "gpus", partial(check_gpus, site.gpu_vendor, order.gpus)
    yield "fabric", partial(_fabric, site)
    yield "name", partial(_name, order.addresses[node], node)
    for name, command in site.checks.items():
        yield name, partial(_site_check, command)


def _disk(site: NodeSite, order: Preflight) -> None:
    claim(site)
    if order.live_jobs is not None:
        remove_stale(site, order.live_jobs)
    free = shutil.disk_usage(root(site)).free
    if free < site.min_free_bytes:
        room = f"{free >> 20} MiB free, {site.min_free_bytes >> 20} MiB needed"
        raise GateError(CauseKind.NODE_FAILURE, f"the disk is full at {site.scratch}: {room}")
    with tempfile.TemporaryFile(dir=root(site), buffering=0) as probe:
        probe.write(bytes(4096))
        os.fsync(probe.fileno())


def _runtime(site: NodeSite, order: Preflight, node: str) -> list[str]:
    probe_runtime(site)
    if order.live_jobs is None:
        return []
    removed = remove_dead_containers(site, order.live_jobs.__contains__)
    return [f"removed the container {name} of a dead job from {node}" for name in removed]


def _mounts(paths: Sequence[str]) -> None:
    missing = [path for path in paths if not Path(path).exists()]
    if missing:
        raise GateError(CauseKind.NODE_FAILURE, f"missing: {', '.join(missing)}")


def _fabric(site: NodeSite) -> None:
    check_ports(site.fabric_ports)
    if site.interface and not _interface_address(site.interface):
        raise GateError(
            CauseKind.NODE_FAILURE, f"the interface {site.interface} has no IPv4 address"
        )


def _name(address: str, node: str) -> None:
    if not address:
        raise GateError(CauseKind.NODE_FAILURE, f"{node} does not resolve")
    try:
        with socket.socket() as probe:
            probe.bind((address, 0))
    except OSError as error:
        raise GateError(
            CauseKind.NODE_FAILURE, f"{node} resolves to {address}, another machine"
        ) from error


def _site_check(command: Sequence[str]) -> None:
    require_success(
        run_command(command, _SITE_CHECK_SECONDS), CauseKind.NODE_FAILURE, f"{command[0]} failed"
    )


def _interface_address(interface: str) -> str | None:
    request = struct.pack("256s", interface.encode()[:15])
    try:
        with socket.socket() as probe:
            return socket.inet_ntoa(fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)[20:24])
    except OSError:
        return None


def _rendezvous_address(site: NodeSite, order: Preflight, node: str) -> str:
    """Never loopback where other nodes must reach it, although a host's own name often is."""
    own = (site.interface and _interface_address(site.interface)) or order.addresses[node]
    peers = [peer for peer in order.addresses.values() if peer and not peer.startswith("127.")]
    if not own.startswith("127.") or not peers:
        return own
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((peers[0], 9))  # chooses a route, and sends nothing
        return str(route.getsockname()[0])


# A node's GPUs and RDMA ports, as the kernel reports them.

SYSFS = Path("/sys/class")
_IDLE_BYTES = 2 << 30  # the driver keeps a few hundred MiB
_RELEASE_SECONDS = 30.0  # the memory of a killed launch comes back slowly


def check_gpus(
    vendor: str, wanted: int, sysfs: Path = SYSFS, patience: float = _RELEASE_SECONDS
) -> None:
    deadline = time.monotonic() + patience
    while True:
        used = _amd_memory_used(sysfs) if vendor == "amd" else _nvidia_memory_used()
        if len(used) < wanted:
            raise GateError(CauseKind.NODE_FAILURE, f"it has {len(used)} GPUs, not {wanted}")
        busy = [size for size in used if size > _IDLE_BYTES]
        if not busy:
            return
        if time.monotonic() >= deadline:
            raise GateError(
                CauseKind.NODE_FAILURE,
                f"{len(busy)} GPUs are in use ({max(busy) >> 30} GiB on one)",
            )
        time.sleep(1)


def _amd_memory_used(sysfs: Path) -> list[int]:
    return [int(file.read_text()) for file in sysfs.glob("drm/renderD*/device/mem_info_vram_used")]


def _nvidia_memory_used() -> list[int]:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    rows = require_success(run_command(query), CauseKind.NODE_FAILURE, "nvidia-smi failed").split()
    return [int(mebibytes) << 20 for mebibytes in rows if mebibytes.isdigit()]


def port_states(sysfs: Path = SYSFS) -> dict[str, str]:
    """By the name that NCCL_IB_HCA uses: `bnxt_re0:1` is `ACTIVE`."""
    return {
        f"{file.parents[2].name}:{file.parent.name}": file.read_text().split()[-1]
        for file in sorted(sysfs.glob("infiniband/*/ports/*/state"))
    }


def check_ports(ports: Sequence[str], sysfs: Path = SYSFS) -> None:
    states = port_states(sysfs) if ports else {}
    found = {port: states.get(port if ":" in port else f"{port}:1", "missing") for port in ports}
    down = [f"{port} is {state}" for port, state in found.items() if state != "ACTIVE"]
    if down:
        raise GateError(CauseKind.NODE_FAILURE, ", ".join(down))

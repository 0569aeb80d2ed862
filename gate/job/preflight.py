"""Checks that a node is fit for a launch: its disk, runtime, GPUs, fabric and name."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import socket
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from gate.containers.launch import probe_runtime, remove_dead_containers
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import NodeSite
from gate.core.processes import require_success, run_command
from gate.job.command import claim_scratch, remove_stale_folders, scratch_root
from gate.job.protocol import FAILED, Check, Preflight, Reply
from gate.job.verbs import find_verbs_mounts

_GET_INTERFACE_ADDRESS = 0x8915  # SIOCGIFADDR
_SITE_CHECK_SECONDS = 60
SYSFS = Path("/sys/class")
_IDLE_BYTES = 2 << 30  # the driver keeps a few hundred MiB
_RELEASE_SECONDS = 30.0  # the memory of a killed launch comes back slowly
_PARTITION_MODES = {"compute": r"[DTQC]PX", "memory": r"NPS[2-9]"}  # whole is SPX, with NPS1


class Unfit(GateError):
    """The node fails a check."""

    def __init__(self, message: str) -> None:
        super().__init__(CauseKind.NODE_FAILURE, message)


def preflight(site: NodeSite, order: Preflight, node: str) -> Reply:
    """Run every check on this node, and reply with those that fail and the node's address."""
    failed, warnings = [], []
    for name, check in _checks(site, order, node):
        try:
            warnings += check() or []
        except (GateError, OSError) as error:
            if name in order.waived:
                warnings.append(f"node {node} fails the waived check `{name}`: {error}")
            else:
                failed.append(Check(name, FAILED, str(error), node))
    address = None if failed else _rendezvous_address(site, order, node)
    return Reply("done", failed=tuple(failed), warnings=tuple(warnings), address=address)


def _checks(
    site: NodeSite, order: Preflight, node: str
) -> Iterator[tuple[str, Callable[[], list[str] | None]]]:
    """Yield each check by name. It raises if the node is unfit, and may return warnings."""
    yield "disk", partial(_check_disk, site, order)
    if order.containers:
        # Before the GPUs, which a dead job's container may hold.
        yield "runtime", partial(_check_runtime, site, order, node)
        yield "mounts", partial(_check_mounts, site, order)
    if site.gpu_vendor:
        yield "gpus", partial(check_gpus, site.gpu_vendor, order.gpus)
    yield "fabric", partial(_check_fabric, site)
    if site.default_route_via:
        yield "route", partial(check_default_route, site.default_route_via)
    yield "name", partial(_check_name, order.addresses[node], node)
    for name, command in site.checks.items():
        yield name, partial(_run_site_check, command)


def _check_disk(site: NodeSite, order: Preflight) -> None:
    claim_scratch(site)
    if order.live_jobs is not None:
        remove_stale_folders(site, order.live_jobs)
    free = shutil.disk_usage(scratch_root(site)).free
    if free < site.min_free_bytes:
        room = f"{free >> 20} MiB free, {site.min_free_bytes >> 20} MiB needed"
        raise Unfit(f"the disk is full at {site.scratch}: {room}")
    with tempfile.TemporaryFile(dir=scratch_root(site), buffering=0) as probe:
        probe.write(bytes(4096))
        os.fsync(probe.fileno())


def _check_runtime(site: NodeSite, order: Preflight, node: str) -> list[str]:
    """Check that the runtime answers, and remove the containers of dead jobs."""
    probe_runtime(site)
    if order.live_jobs is None:
        return []
    removed = remove_dead_containers(site, order.live_jobs.__contains__)
    return [f"removed the container {name} of a dead job from {node}" for name in removed]


def _check_mounts(site: NodeSite, order: Preflight) -> None:
    check_paths(order.paths)
    find_verbs_mounts(site.verbs)


def check_paths(paths: Sequence[str]) -> None:
    missing = [path for path in paths if not Path(path).exists()]
    if missing:
        raise Unfit(f"missing: {', '.join(missing)}")


def _check_fabric(site: NodeSite) -> None:
    check_ports(site.fabric_ports)
    if site.interface and not _interface_address(site.interface):
        raise Unfit(f"the interface {site.interface} has no IPv4 address")


def check_default_route(interface: str, routes: Path = Path("/proc/net/route")) -> None:
    """Check that the default route has the interface's address.

    SGLang's servers listen on the first, and their peers call the second.
    """
    rows = [line.split() for line in routes.read_text().splitlines()[1:]]
    defaults = [(int(row[6]), row[0]) for row in rows if row[1] == row[7] == "00000000"]
    if not defaults:
        raise Unfit("it has no default route, whose address the servers would listen on")
    routed = min(defaults)[1]
    bound, called = _interface_address(routed), _interface_address(interface)
    if bound != called:
        raise Unfit(
            f"the servers would listen on {bound} ({routed}, the default route), and be called at "
            f"{called} ({interface}): set the fabric's `interface` to {routed}"
        )


def _check_name(address: str, node: str) -> None:
    """Check that the node's name resolves to an address of this very machine."""
    if not address:
        raise Unfit(f"{node} does not resolve")
    try:
        with socket.socket() as probe:
            probe.bind((address, 0))
    except OSError as error:
        raise Unfit(f"{node} resolves to {address}, another machine") from error


def _run_site_check(command: Sequence[str]) -> None:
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
    """Return the address at which the others reach this node.

    It is never loopback where they are other machines, although a host's own name often is.
    """
    own = (site.interface and _interface_address(site.interface)) or order.addresses[node]
    peers = [peer for peer in order.addresses.values() if peer and not peer.startswith("127.")]
    if not own.startswith("127.") or not peers:
        return own
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((peers[0], 9))  # chooses a route, and sends nothing
        return str(route.getsockname()[0])


def check_gpus(
    vendor: str, wanted: int, sysfs: Path = SYSFS, timeout: float = _RELEASE_SECONDS
) -> None:
    """Check that the node has enough whole GPUs, and wait a little for all to be idle."""
    if vendor == "amd":
        _require_whole_gpus(sysfs)
    deadline = time.monotonic() + timeout
    while True:
        used = _amd_memory_used(sysfs) if vendor == "amd" else _nvidia_memory_used()
        if len(used) < wanted:
            raise Unfit(f"it has {len(used)} GPUs, not {wanted}")
        busy = [size for size in used if size > _IDLE_BYTES]
        if not busy:
            return
        if time.monotonic() >= deadline:
            raise Unfit(f"{len(busy)} GPUs are in use ({max(busy) >> 30} GiB on one)")
        time.sleep(1)


def _require_whole_gpus(sysfs: Path) -> None:
    """Refuse a partitioned GPU. It is still counted once, but a rank would get only a part."""
    for kind, split in _PARTITION_MODES.items():
        modes = []
        for file in sysfs.glob(f"drm/renderD*/device/current_{kind}_partition"):
            with suppress(OSError):  # a GPU that cannot be partitioned may refuse the read
                modes += re.findall(split, file.read_text())
        if modes:
            found = "/".join(sorted(set(modes)))
            raise Unfit(f"{len(modes)} GPUs are split by the {kind} partition mode {found}")


def _amd_memory_used(sysfs: Path) -> list[int]:
    return [int(file.read_text()) for file in sysfs.glob("drm/renderD*/device/mem_info_vram_used")]


def _nvidia_memory_used() -> list[int]:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    rows = require_success(run_command(query), CauseKind.NODE_FAILURE, "nvidia-smi failed").split()
    return [int(mebibytes) << 20 for mebibytes in rows if mebibytes.isdigit()]


def port_states(sysfs: Path = SYSFS) -> dict[str, str]:
    """Return each RDMA port's state by the name that NCCL_IB_HCA uses, such as `bnxt_re0:1`."""
    return {
        f"{file.parents[2].name}:{file.parent.name}": file.read_text().split()[-1]
        for file in sorted(sysfs.glob("infiniband/*/ports/*/state"))
    }


def check_ports(ports: Sequence[str], sysfs: Path = SYSFS) -> None:
    """Check that these RDMA ports are active."""
    states = port_states(sysfs) if ports else {}
    found = {port: states.get(port if ":" in port else f"{port}:1", "missing") for port in ports}
    down = [f"{port} is {state}" for port, state in found.items() if state != "ACTIVE"]
    if down:
        raise Unfit(", ".join(down))

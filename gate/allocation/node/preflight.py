"""Is this node fit for a launch?"""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import struct
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Callable

from gate.allocation.containers import runs
from gate.allocation.containers.interface import attempt, checked
from gate.allocation.node import devices, scratch
from gate.allocation.wire import Preflight, Reply
from gate.model.errors import GateError
from gate.model.launch import Cause
from gate.model.nodes import NodeSite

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
                faults.append(Cause(name, str(error), node))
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
        yield "gpus", partial(devices.check_gpus, site.gpu_vendor, order.gpus)
    yield "fabric", partial(_fabric, site)
    yield "name", partial(_name, order.addresses[node], node)
    for name, command in site.checks.items():
        yield name, partial(_site_check, command)


def _disk(site: NodeSite, order: Preflight) -> None:
    scratch.claim(site)
    if order.live_jobs is not None:
        scratch.remove_stale(site, order.live_jobs)
    free = shutil.disk_usage(scratch.root(site)).free
    if free < site.min_free_bytes:
        room = f"{free >> 20} MiB free, {site.min_free_bytes >> 20} MiB needed"
        raise GateError("disk", f"the disk is full at {site.scratch}: {room}")
    with tempfile.TemporaryFile(dir=scratch.root(site), buffering=0) as probe:
        probe.write(bytes(4096))
        os.fsync(probe.fileno())


def _runtime(site: NodeSite, order: Preflight, node: str) -> list[str]:
    runs.probe(site)
    if order.live_jobs is None:
        return []
    removed = runs.sweep(site, order.live_jobs.__contains__)
    return [f"removed the container {name} of a dead job from {node}" for name in removed]


def _mounts(paths: Sequence[str]) -> None:
    missing = [path for path in paths if not Path(path).exists()]
    if missing:
        raise GateError("mounts", f"missing: {', '.join(missing)}")


def _fabric(site: NodeSite) -> None:
    devices.check_ports(site.fabric_ports)
    if site.interface and not _interface_address(site.interface):
        raise GateError("fabric", f"the interface {site.interface} has no IPv4 address")


def _name(address: str, node: str) -> None:
    if not address:
        raise GateError("name", f"{node} does not resolve")
    try:
        with socket.socket() as probe:
            probe.bind((address, 0))
    except OSError as error:
        raise GateError("name", f"{node} resolves to {address}, another machine") from error


def _site_check(command: Sequence[str]) -> None:
    checked(attempt(command, _SITE_CHECK_SECONDS), "check", f"{command[0]} failed")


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

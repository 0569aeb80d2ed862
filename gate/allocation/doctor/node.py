"""One node examines itself: preflight's checks, and what preflight takes for granted."""

from __future__ import annotations

import json
import os
import platform
import signal
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from gate.allocation.containers import runs
from gate.allocation.doctor.job import REPLY_MARK
from gate.allocation.doctor.records import FAILED, OK, SKIPPED, Check, Order, Report, tried
from gate.allocation.doctor.trials import container_trials
from gate.allocation.node import devices
from gate.allocation.node.preflight import preflight
from gate.allocation.wire import Preflight, json_line
from gate.model.errors import GateError
from gate.model.storage import decode, write_bytes


def examine(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clear up when cancelled
    order, node = decode(Order, json.loads(sys.stdin.readline())), os.environ["SLURMD_NODENAME"]
    checks = list(_checks(order, folder, node))
    blocking = [c.name for c in checks if c.status == FAILED and c.name in ("disk", "runtime")]
    trials = Report(())
    if order.image and blocking:
        trials = Report((Check("containers", SKIPPED, f"`{blocking[0]}` must work first"),))
    elif order.image:
        trials = container_trials(order, order.image, folder, node)
    located = tuple(replace(check, node=node) for check in (*checks, *trials.checks))
    print(REPLY_MARK + json_line(replace(trials, checks=located)).decode(), end="")


def _checks(order: Order, folder: Path, node: str) -> Iterator[Check]:
    yield tried("python", _python)
    yield tried("home", partial(_home, folder, node))
    yield from _preflight(order, node)
    container = order.container
    paths = [*(mount.source for mount in container.mounts), *container.devices]
    if paths:
        yield tried("mounts", partial(_present, paths))
    if order.models:
        yield tried("models", partial(_models, Path(order.models)))
    if order.runtime:
        yield tried("runtime", partial(_runtime, order))


def _python() -> str:
    found = f"{sys.executable} is Python {platform.python_version()}"
    try:
        for role in ("loop", "node.agent", "containers.registry"):
            import_module(f"gate.allocation.{role}")
    except ImportError as error:
        raise GateError("python", f"{found}, but: {error}") from error
    return f"{found}, and loads the loop"


def _home(folder: Path, node: str) -> str:
    write_bytes(folder / f"written-by-{node}", bytes(4096))
    return f"{folder.parent} is visible and writable"


def _preflight(order: Order, node: str) -> Iterator[Check]:
    site = order.site
    reply = preflight(site, Preflight(order.addresses, order.gpus), node)
    faults = {fault.kind: fault.message for fault in reply.faults}

    def check(name: str, otherwise: str) -> Check:
        return Check(name, FAILED, faults[name]) if name in faults else Check(name, OK, otherwise)

    yield check("disk", f"{site.scratch} is writable, and has room")
    if site.gpu_vendor:
        yield check("gpus", f"{order.gpus} GPUs, all idle")
    else:
        yield Check("gpus", SKIPPED, "the cluster has no GPU of a known vendor")
    yield _fabric(order, faults.get("fabric"))
    yield check("name", "the node's name resolves to the node")
    yield from (check(name, "the site's own check passes") for name in site.checks)


def _fabric(order: Order, fault: str | None) -> Check:
    states, interface = devices.port_states(), order.site.interface
    found = ", ".join(f"{port} {state}" for port, state in states.items()) or "none"
    if order.has_fabric and not fault and "ACTIVE" not in states.values():
        fault = "no RDMA port is active"
    if fault:
        return Check("fabric", FAILED, f"{fault}; RDMA ports here: {found}")
    if not order.has_fabric and not interface:
        return Check("fabric", SKIPPED, f"the cluster states none; RDMA ports here: {found}")
    addressed = f"; {interface} has an address" if interface else ""
    return Check("fabric", OK, f"RDMA ports here: {found}{addressed}")


def _present(paths: list[str]) -> str:
    missing = [path for path in paths if not Path(path.partition(":")[0]).exists()]
    if missing:
        raise GateError("mounts", f"missing: {', '.join(missing)}")
    return ", ".join(paths)


def _models(folder: Path) -> str:
    return f"{folder} holds {', '.join(sorted(e.name for e in folder.iterdir())[:8]) or 'nothing'}"


def _runtime(order: Order) -> str:
    runs.probe(order.site)
    return f"{order.site.runtime} answers"

"""A node's GPUs and RDMA ports, as the kernel reports them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from gate.allocation.containers.interface import attempt, checked
from gate.model.errors import GateError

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
            raise GateError("gpus", f"it has {len(used)} GPUs, not {wanted}")
        busy = [size for size in used if size > _IDLE_BYTES]
        if not busy:
            return
        if time.monotonic() >= deadline:
            raise GateError("gpus", f"{len(busy)} GPUs are in use ({max(busy) >> 30} GiB on one)")
        time.sleep(1)


def _amd_memory_used(sysfs: Path) -> list[int]:
    return [int(file.read_text()) for file in sysfs.glob("drm/renderD*/device/mem_info_vram_used")]


def _nvidia_memory_used() -> list[int]:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    rows = checked(attempt(query), "gpus", "nvidia-smi failed").split()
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
        raise GateError("fabric", ", ".join(down))

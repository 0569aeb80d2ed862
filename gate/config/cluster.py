"""Where a workload runs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from gate.config.hardware import FABRICS, GPUS

_SECRET_NAME = re.compile(r"(?:^|_)(?:HF_?TOKEN|API_KEY|PASSWORD|SECRET(?:_\w+)?)$")


def is_secret(name: str, declared: tuple[str, ...]) -> bool:
    return name in declared or _SECRET_NAME.search(name) is not None


@dataclass(frozen=True)
class Fabric:
    preset: str = "auto"  # there is one, and RCCL finds its ports
    ports: tuple[str, ...] = ()
    interface: str | None = None
    gid_index: int | None = None
    host_mounts: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Cluster:
    """The schema describes each key. Times are in seconds."""

    name: str
    configured: bool = True  # False for a shipped cluster that no site has added to
    embedded: bool = False
    backend: str = "cli"
    slurm_conf: str | None = None
    partitions: tuple[str, ...] = ()
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: tuple[str, ...] = ()
    gres: bool = True
    gpu: str = "unknown"
    architecture: str | None = None
    peak_tflops: dict[str, float] = field(default_factory=dict)
    gpus_per_node: int = 8
    runtime: str | None = None
    runtime_command: tuple[str, ...] = ()
    runtime_options: tuple[str, ...] = ()
    refused_options: tuple[str, ...] = ()
    builder_command: tuple[str, ...] = ()
    insecure_registries: tuple[str, ...] = ()
    devices: tuple[str, ...] | None = None
    mpi: str = "pmix"
    fabric: Fabric = Fabric("none")
    mounts: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ("HF_TOKEN",)
    scratch: str | None = None
    shared_scratch: str | None = None
    models: str | None = None
    python: str | None = None
    min_free_disk: int = 1 << 30
    log_cap: int = 64 << 20
    checks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    on_hang: tuple[str, ...] = ()
    waivers: dict[str, str] = field(default_factory=dict)
    startup_timeout: float = 3600
    stall_floor: float = 300
    teardown_timeout: float = 300
    controller_timeout: float = 300
    heartbeat_timeout: float = 30
    closing_time: float = 120
    queue_budget: float = 4 * 3600
    max_attempts: int = 3

    @property
    def on_cpu(self) -> bool:
        return self.gpu.upper() == "CPU"

    @property
    def gpu_architecture(self) -> str:
        known = GPUS.get(self.gpu.upper())
        return self.architecture or (known.architecture if known else self.gpu.lower())

    @property
    def gpu_vendor(self) -> str | None:
        architecture = self.gpu_architecture
        if architecture.startswith("gfx"):
            return "amd"
        return "nvidia" if architecture.startswith("sm") else None

    def peak(self, precision: str) -> float | None:
        known = GPUS.get(self.gpu.upper())
        return ((known.peak_tflops if known else {}) | self.peak_tflops).get(precision)

    @property
    def has_fabric(self) -> bool:
        return self.fabric.preset != "none"

    @property
    def fabric_mounts(self) -> tuple[str, ...]:
        preset = FABRICS.get(self.fabric.preset)
        if self.fabric.host_mounts is None:
            return preset.host_mounts if preset else ()
        return self.fabric.host_mounts

    @property
    def fabric_env(self) -> dict[str, str]:
        fabric, preset = self.fabric, FABRICS.get(self.fabric.preset)
        env: dict[str, str] = {}
        if fabric.interface:
            env |= {"NCCL_SOCKET_IFNAME": fabric.interface, "GLOO_SOCKET_IFNAME": fabric.interface}
        if self.has_fabric:
            env |= {"NCCL_IB_DISABLE": "0", "NCCL_NET": "IB"}
        if preset:
            env |= {"RDMAV_DRIVERS": preset.driver, "IBV_DRIVERS": preset.driver, **preset.env}
            env["NCCL_IB_GID_INDEX"] = str(preset.gid_index)
        if fabric.gid_index is not None:
            env["NCCL_IB_GID_INDEX"] = str(fabric.gid_index)
        if fabric.ports:
            env["NCCL_IB_HCA"] = ",".join(fabric.ports)
        return env

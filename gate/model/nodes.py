"""What a compute node needs to know of its site, and of the container that it starts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class Container:
    """What a launch asks of its runtime, in no runtime's words."""

    mounts: tuple[Mount, ...] = ()
    devices: tuple[str, ...] = ()  # "/dev/kfd"
    groups: tuple[str, ...] = ()  # "video"
    capabilities: tuple[str, ...] = ()  # "SYS_PTRACE"
    limits: dict[str, str] = field(default_factory=dict)  # {"memlock": "-1"}
    shm_size: Optional[str] = None
    privileged: bool = False
    unconfined: bool = False  # no seccomp or AppArmor profile
    init: bool = False
    host_pids: bool = False  # for ranks in several containers of one node that share GPU memory


@dataclass(frozen=True)
class NodeSite:
    python: str = "python3"
    scratch: str = "/tmp"  # local to each node, and visible to the container runtime
    shared_cache: str = ""  # every node sees it: prepared images and image files
    shared_scratch: Optional[str] = None  # every node's containers can write it
    runtime: Optional[str] = None  # docker, podman, apptainer or pyxis
    runtime_command: tuple[str, ...] = ()  # where it is not just the runtime's name
    runtime_options: tuple[str, ...] = ()  # added to every container
    refused_options: tuple[str, ...] = ()  # "--privileged": never passed
    builder_command: tuple[str, ...] = ()  # Podman or Docker, where the runtime cannot build
    insecure_registries: tuple[str, ...] = ()  # plain HTTP; loopback always is
    gpu_vendor: Optional[str] = None  # "amd", "nvidia"; None where there are no GPUs to check
    fabric_ports: tuple[str, ...] = ()  # "bnxt_re0:1"; empty where there is no fabric
    interface: Optional[str] = None  # for sockets and rendezvous
    min_free_bytes: int = 0
    checks: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the site's own preflight
    on_hang: tuple[str, ...] = ()
    on_hang_seconds: float = 120
    heartbeat_seconds: float = 30  # a container ends itself this long after its agent
    secrets: tuple[str, ...] = ()  # names only
    mpi: str = "pmix"  # for `srun --mpi`

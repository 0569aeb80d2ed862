"""What is asked of Slurm."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional


@dataclass(frozen=True)
class JobRequest:
    nodes: int
    time_limit: str  # in Slurm's form
    time_min: Optional[str] = None
    gpus_per_node: Optional[int] = None  # None where the cluster has no GPU GRES
    exclusive: bool = True
    partitions: tuple[str, ...] = ()
    account: Optional[str] = None
    qos: Optional[str] = None
    constraint: Optional[str] = None
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class SlurmAccess:
    """How to reach a cluster's Slurm from the submit host."""

    local: bool = False  # the private cluster on this machine
    backend: str = "cli"  # or "pyslurm"
    conf: Optional[str] = None  # SLURM_CONF
    env: dict[str, str] = field(default_factory=dict)

"""What a cluster has: nodes, partitions and the user's accounts."""

from __future__ import annotations

import re
from dataclasses import dataclass

_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?(?::no_consume)?:(\d+)(?=$|[,(])")
_WORKING = {"IDLE", "ALLOCATED", "MIXED"}
_OUT_OF_SERVICE = {"DRAIN", "FAIL", "INVALID_REG", "MAINTENANCE", "NOT_RESPONDING"}


@dataclass(frozen=True)
class Node:
    name: str
    state: str  # with its flags: "IDLE+DRAIN"
    reason: str
    partitions: tuple[str, ...]
    gpus: int
    gpu_type: str | None
    features: tuple[str, ...]
    address: str

    @property
    def usable(self) -> bool:
        """It can take a job, now or when its present one ends."""
        base, *flags = self.state.split("+")
        return base in _WORKING and _OUT_OF_SERVICE.isdisjoint(flags)


@dataclass(frozen=True)
class Partition:
    name: str
    default: bool
    max_seconds: float  # math.inf where there is no limit
    up: bool


@dataclass(frozen=True)
class Account:
    name: str
    qos: tuple[str, ...]


def read_node(
    name: str, state: str, partitions: str, gres: str, features: str, address: str, reason: str
) -> Node:
    """From Slurm's own words, whichever back end fetched them."""
    gpus = _GPUS.findall(gres)
    return Node(
        name=name,
        state=state.upper(),
        reason="" if reason == "none" else reason,
        partitions=listed(partitions),
        gpus=sum(int(count) for _, count in gpus),
        gpu_type=next((kind for kind, _ in gpus if kind), None),
        features=listed(features),
        address=address,
    )


def listed(text: str) -> tuple[str, ...]:
    return () if text in ("", "(null)") else tuple(text.split(","))

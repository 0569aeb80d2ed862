"""Slurm's jobs, nodes and partitions, as every back end reports them."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Literal

from gate.core.enums import CauseKind
from gate.core.errors import GateError

_QUEUED = {"PENDING", "CONFIGURING", "POWER_UP_NODE", "EXPEDITING", "RESV_DEL_HOLD"}
_QUEUED_AGAIN = {"REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT"}
# The last two still hold their nodes, and hide how the job ended.
_RUNNING = {"RUNNING", "RESIZING", "SIGNALING", "STOPPED", "SUSPENDED", "COMPLETING", "STAGE_OUT"}
# Each final state, with the kind of cause where the job ended badly.
_ENDED = {
    "COMPLETED": None,
    "CANCELLED": CauseKind.CANCELLED,
    "TIMEOUT": CauseKind.TIME_LIMIT,
    "DEADLINE": CauseKind.TIME_LIMIT,
    "NODE_FAIL": CauseKind.NODE_FAILURE,
    "BOOT_FAIL": CauseKind.NODE_FAILURE,
    "LAUNCH_FAILED": CauseKind.NODE_FAILURE,
    "PREEMPTED": CauseKind.PREEMPTED,
    "OUT_OF_MEMORY": CauseKind.OUT_OF_MEMORY,
    "FAILED": CauseKind.CRASH,
    "RECONFIG_FAIL": CauseKind.CRASH,
}

# Reasons about the request itself, which no other job's end can change.
_NEVER = re.compile(
    r"DependencyNeverSatisfied|InvalidAccount|InvalidQOS|Reservation(Deleted|Invalid)"
)
_NEVER_IN_THIS_PARTITION = re.compile(
    r"Partition(NodeLimit|TimeLimit|Config)|BadConstraints|MaxMemPerLimit|(Account|QOS)NotAllowed"
    r"|(Assoc|QOS)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"
    r"|Job's (account|QOS) not permitted to use this partition.*"
)

_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?(?::no_consume)?:(\d+)(?=$|[,(])")
_WORKING = {"IDLE", "ALLOCATED", "MIXED"}
_OUT_OF_SERVICE = {"DRAIN", "FAIL", "INVALID_REG", "MAINTENANCE", "NOT_RESPONDING"}

_HOST = re.compile(r"(?:\[[^\]]*\]|[^,\s\[])+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_NO_NODES = ("None assigned", "(null)", "n/a")


class CouldNotAsk(GateError):
    """Slurm did not answer, which says nothing about the job."""

    def __init__(self, message: str) -> None:
        super().__init__(CauseKind.CLUSTER, message)


@dataclass(frozen=True)
class Timeouts:
    """How long to wait for Slurm, in seconds."""

    call: float = 60  # for one answer
    retry: float = 300  # for a submission to get through
    pause: float = 3  # between two tries


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    state: str
    reason: str = ""
    nodes: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    expected_start: float | None = None  # seconds since the epoch, while it is queued

    @property
    def phase(self) -> Literal["queued", "running", "ended", "unknown"]:
        if self.state in _QUEUED | _QUEUED_AGAIN:
            return "queued"
        if self.state in _RUNNING:
            return "running"
        return "ended" if self.state in _ENDED else "unknown"

    @property
    def cause_kind(self) -> CauseKind | None:
        return _ENDED.get(self.state)

    @property
    def hopeless(self) -> bool:
        """Whether it is queued for a reason that waiting cannot clear, if that reason lasts.

        It need not: backfill starts some jobs that the main scheduler has just turned down.
        """
        if self.phase != "queued" or self.expected_start:
            return False
        # With several partitions, Slurm shows the reason of whichever it tried last.
        alone = len(self.partitions) <= 1
        never_here = alone and _NEVER_IN_THIS_PARTITION.fullmatch(self.reason)
        return bool(never_here or _NEVER.fullmatch(self.reason))


def read_job(
    job_id: str, state: str, hostlist: str, partitions: str, reason: str, start: str, name: str
) -> Job:
    """Make a Job of Slurm's own words, whichever back end fetched them."""
    state = state.partition(" ")[0].rstrip("+")  # "CANCELLED by 1234"
    start_is_known = state == "PENDING" and start.isdecimal()
    return Job(
        id=job_id,
        name=name,
        state=state,
        reason="" if reason == "None" else reason,
        nodes=expand_hostlist(hostlist),
        partitions=tuple(filter(None, partitions.split(","))),
        expected_start=float(start) if start_is_known else None,
    )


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
        """Whether it can take a job, now or when its present one ends."""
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
    """Make a Node of Slurm's own words, whichever back end fetched them."""
    gpus = _GPUS.findall(gres)
    return Node(
        name=name,
        state=state.upper(),
        reason="" if reason == "none" else reason,
        partitions=split_list(partitions),
        gpus=sum(int(count) for _, count in gpus),
        gpu_type=next((kind for kind, _ in gpus if kind), None),
        features=split_list(features),
        address=address,
    )


def split_list(text: str) -> tuple[str, ...]:
    return () if text in ("", "(null)") else tuple(text.split(","))


def expand_hostlist(hostlist: str) -> tuple[str, ...]:
    """Return the names in a host list such as `nodeA,nodeB[001,003]` or `rack[0-1]_blade[0-1]`."""
    if hostlist in _NO_NODES:
        return ()
    return tuple(name for host in _HOST.findall(hostlist) for name in _expand_host(host))


def _expand_host(host: str) -> list[str]:
    # Splitting on a group puts plain text at even places and ranges at odd ones.
    parts = _BRACKETS.split(host)
    choices = [_expand_ranges(part) if place % 2 else [part] for place, part in enumerate(parts)]
    return ["".join(choice) for choice in product(*choices)]


def _expand_ranges(ranges: str) -> list[str]:
    spans = (span.partition("-") for span in ranges.split(","))
    return [
        str(number).zfill(len(first))
        for first, _, last in spans
        for number in range(int(first), int(last or first) + 1)
    ]

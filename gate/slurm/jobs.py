"""A job as Slurm reports it, and what its state and its pending reason mean."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from gate.slurm.hostlist import expand

Phase = Literal["queued", "running", "ended", "unknown"]

# State: its phase, and the kind of cause where it ended badly.
STATES: dict[str, tuple[Phase, str | None]] = {
    "PENDING": ("queued", None),
    "CONFIGURING": ("queued", None),
    "POWER_UP_NODE": ("queued", None),
    "EXPEDITING": ("queued", None),
    "REQUEUED": ("queued", None),
    "REQUEUE_FED": ("queued", None),
    "REQUEUE_HOLD": ("queued", None),
    "RESV_DEL_HOLD": ("queued", None),
    "SPECIAL_EXIT": ("queued", None),
    "RUNNING": ("running", None),
    "RESIZING": ("running", None),
    "SIGNALING": ("running", None),
    "STOPPED": ("running", None),
    "SUSPENDED": ("running", None),
    # These two still hold their nodes, and hide how the job ended.
    "COMPLETING": ("running", None),
    "STAGE_OUT": ("running", None),
    "COMPLETED": ("ended", None),
    "CANCELLED": ("ended", "cancelled"),
    "REVOKED": ("ended", "cancelled"),
    "TIMEOUT": ("ended", "time_limit"),
    "DEADLINE": ("ended", "time_limit"),
    "NODE_FAIL": ("ended", "node_failure"),
    "BOOT_FAIL": ("ended", "node_failure"),
    "LAUNCH_FAILED": ("ended", "node_failure"),
    "PREEMPTED": ("ended", "preempted"),
    "OUT_OF_MEMORY": ("ended", "out_of_memory"),
    "FAILED": ("ended", "crash"),
    "RECONFIG_FAIL": ("ended", "crash"),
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
    def phase(self) -> Phase:
        return STATES[self.state][0] if self.state in STATES else "unknown"

    @property
    def cause_kind(self) -> str | None:
        return STATES[self.state][1] if self.state in STATES else None

    @property
    def hopeless(self) -> bool:
        """It is queued for a reason that waiting cannot clear."""
        if self.phase != "queued":
            return False
        # With several partitions, Slurm shows the reason of whichever it tried last.
        alone = len(self.partitions) <= 1
        never_here = alone and _NEVER_IN_THIS_PARTITION.fullmatch(self.reason)
        return bool(never_here or _NEVER.fullmatch(self.reason))


def read_job(
    job_id: str, state: str, hostlist: str, partitions: str, reason: str, start: str, name: str
) -> Job:
    """From Slurm's own words, whichever back end fetched them."""
    state = state.partition(" ")[0].rstrip("+")  # "CANCELLED by 1234"
    start_is_known = state == "PENDING" and start.isdecimal()
    return Job(
        id=job_id,
        name=name,
        state=state,
        reason="" if reason == "None" else reason,
        nodes=expand(hostlist),
        partitions=tuple(filter(None, partitions.split(","))),
        expected_start=float(start) if start_is_known else None,
    )

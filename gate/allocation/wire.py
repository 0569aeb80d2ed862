"""What the loop and the agents say to each other, through srun's standard streams.

Those streams need neither the controller nor the shared file system, which can show files late.
srun copies its input to every task: an order, then single words. It keeps the tasks' output apart
only for lines of up to 1024 bytes, so agents send theirs in short frames.
"""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field
from typing import Optional

from gate.allocation.containers.staging import Staged
from gate.model.build import Build
from gate.model.launch import Cause
from gate.model.nodes import NodeSite
from gate.model.plan import Launcher
from gate.model.storage import encode

BEAT, STOP, HANG = b"beat\n", b"stop\n", b"hang\n"
OUTPUT, EVIDENCE, ON_HANG, REPLY = "output", "evidence", "on-hang", "reply"

_MARK = b"@gate"
_FRAME_BYTES = 720


@dataclass(frozen=True)
class Preflight:
    addresses: dict[str, str]  # what each node's name resolves to; empty where it does not
    gpus: int
    paths: tuple[str, ...] = ()  # that launches mount
    containers: bool = False
    waived: tuple[str, ...] = ()
    live_jobs: Optional[tuple[str, ...]] = None  # None: Slurm could not be asked


@dataclass(frozen=True)
class Staging:
    build: Build
    tools: str
    leader: bool
    variables: tuple[str, ...]


@dataclass(frozen=True)
class LaunchOrder:
    name: str
    launcher: Launcher
    command: tuple[str, ...]
    env: dict[str, str]
    files: str  # the folder that each task works in a copy of
    output: str
    leftovers: str  # gets what else the command wrote
    shared: Optional[str] = None
    wants_evidence: bool = False
    staged: dict[str, Staged] = field(default_factory=dict)  # by node; empty with no image


@dataclass(frozen=True)
class Order:
    """With none of the three tasks, the agent cleans up after the job."""

    job: str
    site: NodeSite
    preflight: Optional[Preflight] = None
    staging: Optional[Staging] = None
    launch: Optional[LaunchOrder] = None


@dataclass(frozen=True)
class Reply:
    kind: str  # hello, exited (the launch's command) or done
    status: int = 0
    faults: tuple[Cause, ...] = ()
    warnings: tuple[str, ...] = ()
    address: Optional[str] = None
    staged: Optional[Staged] = None
    outputs: tuple[str, ...] = ()  # result files that the loop should wait to see


def json_line(record: object) -> bytes:
    return json.dumps(encode(record)).encode() + b"\n"


def receipt(rank: int) -> bytes:
    """The word that says that all of a task's output has arrived."""
    return b"got %d\n" % rank


def frames(rank: int, channel: str, data: bytes) -> bytes:
    head = b"%s %d %s " % (_MARK, rank, channel.encode())
    parts = (data[at : at + _FRAME_BYTES] for at in range(0, len(data), _FRAME_BYTES))
    return b"".join(head + base64.b64encode(part) + b"\n" for part in parts)


def unframe(line: bytes) -> tuple[int, str, bytes] | None:
    """None for a line that is not an agent's, such as a prolog's."""
    try:
        mark, rank, channel, data = line.split(b" ")
        return (int(rank), channel.decode(), base64.b64decode(data)) if mark == _MARK else None
    except ValueError:
        return None

"""Containers that are only processes, as Apptainer's and enroot's are: found by their label."""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gate.allocation.containers.engines import STOP_SECONDS
from gate.allocation.containers.interface import CONTROL, ContainerRun
from gate.model.errors import GateError
from gate.model.nodes import NodeSite


class _Member(NamedTuple):
    pid: int
    name: str
    job: str
    is_entry: bool


def label(site: NodeSite, run: ContainerRun) -> None:
    Path(run.control, "label").write_text(json.dumps([site.scratch, run.name, run.job]))


def _members(site: NodeSite) -> list[_Member]:
    members = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            scratch, name, job = json.loads(Path(f"{process}/root{CONTROL}/label").read_bytes())
            if scratch == site.scratch and process.stat().st_uid == os.getuid():
                is_entry = f"\0{CONTROL}/entry\0".encode() in (process / "cmdline").read_bytes()
                members.append(_Member(int(process.name), name, job, is_entry))
    return members


def jobs(site: NodeSite) -> dict[str, str]:
    return {member.name: member.job for member in _members(site)}


def remove(site: NodeSite, name: str) -> None:
    # Asked first, the entry script ends the rest and hashes what was loaded.
    for number in (signal.SIGTERM, signal.SIGKILL):
        for member in _members(site):
            if member.name == name and (member.is_entry or number == signal.SIGKILL):
                with suppress(ProcessLookupError):
                    os.kill(member.pid, number)
        deadline = time.monotonic() + STOP_SECONDS
        while time.monotonic() < deadline:
            if name not in jobs(site):
                return
            time.sleep(0.1)
    raise GateError("runtime", f"the container {name} does not end, even when killed")

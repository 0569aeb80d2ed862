"""The default back end: Slurm's command-line clients.

It reads `--format` rows, which keep their shape from release to release; the JSON does not.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gate.model.durations import parse_duration
from gate.slurm.backend import Backend, CouldNotAsk
from gate.slurm.clients import SEPARATOR, Clients
from gate.slurm.inventory import Node, Partition, read_node
from gate.slurm.jobs import Job, read_job

_JOB_FIELDS = ("%i", "%T", "%N", "%P", "%r", "%S", "%j")
_NODE_FIELDS = (
    "NodeList",
    "StateComplete",
    "PartitionName",
    "Gres",
    "Features",
    "NodeAddr",
    "Reason",
)


def _submit(clients: Clients, script: Path, env: Mapping[str, str]) -> str:
    answer = clients.run(["sbatch", "--parsable", str(script)], env)
    found = re.search(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", answer, re.MULTILINE)
    if not found:
        raise CouldNotAsk(f"sbatch printed no job id: {answer!r}")
    return found[1]


def _queue(clients: Clients, job_id: str | None) -> list[Job]:
    which = f"--jobs={job_id}" if job_id else f"--user={os.getuid()}"
    layout = "--format=" + SEPARATOR.join(_JOB_FIELDS)
    command = ["squeue", "--noheader", "--all", "--states=all", which, layout]
    return [read_job(*row) for row in clients.rows(command, len(_JOB_FIELDS))]


def _cancel(clients: Clients, job_id: str) -> None:
    clients.run(["scancel", job_id])


def _nodes(clients: Clients) -> list[Node]:
    layout = "--Format=" + ",".join(f"{field}:{SEPARATOR}" for field in _NODE_FIELDS)
    nodes: dict[str, Node] = {}
    # A node has a row for each of its partitions.
    for row in clients.rows(["sinfo", "--noheader", "--all", "--Node", layout], len(_NODE_FIELDS)):
        node = read_node(*row)
        earlier = nodes[node.name].partitions if node.name in nodes else ()
        nodes[node.name] = replace(node, partitions=earlier + node.partitions)
    return list(nodes.values())


def _partitions(clients: Clients) -> list[Partition]:
    layout = "--format=" + SEPARATOR.join(("%P", "%l", "%a"))
    return [
        Partition(name.removesuffix("*"), name.endswith("*"), parse_duration(limit), state == "up")
        for name, limit, state in clients.rows(["sinfo", "--noheader", "--all", layout], 3)
    ]


def _version(clients: Clients) -> str:
    found = re.search(
        r"^SLURM_VERSION\s*= (\S+)", clients.run(["scontrol", "show", "config"]), re.M
    )
    if not found:
        raise CouldNotAsk("scontrol did not print Slurm's version")
    return found[1]


BACKEND = Backend(_submit, _queue, _cancel, _nodes, _partitions, _version)

"""Finds the most memory that a job may ask for, where a site limits it.

Slurm does not lower `--mem=0` to `MaxMemPerNode` or `MaxMemPerCPU`: it refuses the job, or lets it
pend for ever.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gate.slurm.commands import SEPARATOR, Backend, Hidden

_LIMIT = re.compile(r"\bMaxMemPer(Node|CPU)\s*=\s*([1-9]\d*)")


class _Size(NamedTuple):
    megabytes: int
    cpus: int


def find_memory_option(backend: Backend, partitions: Sequence[str]) -> str | None:
    """Return the option that asks for as much as is allowed, or None where that is all of it."""
    limits = _find_limits(backend, partitions)
    if not limits:
        return None
    sizes = _find_sizes(backend, partitions)
    cpus = min((size.cpus for size in sizes), default=1)
    per, limit = min(limits, key=lambda each: each[1] * (cpus if each[0] == "CPU" else 1))
    whole = [size.megabytes // (size.cpus if per == "CPU" else 1) for size in sizes]
    if whole and limit > max(whole):
        return None
    return f"--{'mem-per-cpu' if per == 'CPU' else 'mem'}={min([limit, *whole])}M"


def _find_limits(backend: Backend, partitions: Sequence[str]) -> list[tuple[str, int]]:
    """Return the limit of each partition that has one: its own, or else the cluster's."""
    general = _LIMIT.findall(backend.run(["scontrol", "show", "config"]))
    lines = []
    with suppress(Hidden):
        lines = backend.run(["scontrol", "--all", "--oneliner", "show", "partition"]).splitlines()
    marks = {f"PartitionName={name}" for name in partitions} or {"Default=YES"}
    chosen = [line for line in lines if marks.intersection(line.split())] or [""]
    return [(per, int(size)) for line in chosen for per, size in _LIMIT.findall(line) or general]


def _find_sizes(backend: Backend, partitions: Sequence[str]) -> list[_Size]:
    """Return the sizes of the partitions' nodes: of those with GPUs, if there are any."""
    layout = "--format=" + SEPARATOR.join(("%P", "%m", "%c", "%G"))
    rows = []
    with suppress(Hidden):
        rows = backend.rows(["sinfo", "--noheader", "--all", "--exact", layout], 4)
    chosen = [r for r in rows if (r[0].rstrip("*") in partitions if partitions else "*" in r[0])]
    chosen = [row for row in chosen if "gpu" in row[3]] or chosen
    return [_Size(int(r[1]), int(r[2])) for r in chosen if r[1].isdigit() and r[2].isdigit()]

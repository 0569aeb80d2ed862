"""What `gate list` shows of each workload."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.config.catalog import load_workload, workload_files
from gate.model.durations import slurm_time
from gate.model.errors import Finding, InputError


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    required_nodes: int
    allowed_nodes: tuple[int, ...]
    time_limit: str
    image: str | None
    log_format: str
    variants: list[str]
    tags: tuple[str, ...]
    file: str


def list_entries(root: Path, tags: Sequence[str] = ()) -> tuple[list[Entry], list[Finding]]:
    """Those with any of the tags, and a warning for each faulty file, which hides no other."""
    entries: list[Entry] = []
    findings: list[Finding] = []
    for file in workload_files(root).values():
        try:
            workload = load_workload(file, root, trust_shipped=True)
        except InputError as error:
            findings += error.findings[:1]
            continue
        findings += workload.document.findings[:1]
        if not tags or set(tags) & set(workload.tags):
            entries.append(
                Entry(
                    workload.name,
                    workload.description,
                    workload.required_nodes,
                    workload.allowed_nodes,
                    slurm_time(workload.time_limit),
                    workload.image,
                    workload.log_format,
                    list(workload.variants),
                    workload.tags,
                    str(file),
                )
            )
    warnings = [replace(finding, severity="warning") for finding in findings]
    return sorted(entries, key=lambda entry: entry.name), warnings

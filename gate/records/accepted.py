"""The accepted build of a workload on a cluster: a small file beside gate.yaml, to be committed."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gate.model.storage import load, load_if_present, save


@dataclass(frozen=True)
class Accepted:
    workload: str
    cluster: str
    build: tuple[str, ...]  # pinned: a library by its hash, an image by its digest
    label: str
    run: str
    reason: str
    accepted: str  # an ISO date
    by: str


def _folder(root: Path) -> Path:
    return root / "baselines" / "accepted"


def accepted_file(root: Path, workload: str, cluster: str) -> Path:
    return _folder(root) / cluster / f"{workload}.json"


def accepted_baseline(root: Path, workload: str, cluster: str) -> Accepted | None:
    return load_if_present(accepted_file(root, workload, cluster), Accepted)


def accepted_baselines(root: Path) -> list[Accepted]:
    return [load(file, Accepted) for file in sorted(_folder(root).glob("*/*.json"))]


def store_accepted(root: Path, accepted: Accepted) -> Path:
    file = accepted_file(root, accepted.workload, accepted.cluster)
    file.parent.mkdir(parents=True, exist_ok=True)
    save(file, accepted)
    return file

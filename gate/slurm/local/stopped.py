"""`Slurm` for a local cluster that is not running."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gate.slurm.types import Account, CouldNotAsk, Node, Partition

_NOT_RUNNING = "the local cluster is not running"


@dataclass(frozen=True)
class Stopped:
    env: Mapping[str, str] = field(default_factory=dict)
    notices: Sequence[str] = ()

    def submit(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        raise CouldNotAsk(_NOT_RUNNING)

    def job(self, name: str, job_id: str | None) -> None:
        """It stops only when no job is left."""

    def cancel(self, name: str, job_id: str | None) -> None:
        """There is no job to cancel."""

    def nodes(self) -> list[Node]:
        return []

    def partitions(self) -> list[Partition]:
        return []

    def version(self) -> str:
        raise CouldNotAsk(_NOT_RUNNING)

    def accounts(self) -> list[Account]:
        return []

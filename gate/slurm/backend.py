"""The interface to Slurm, and what a back end supplies to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from gate.model.errors import GateError
from gate.slurm.inventory import Account, Node, Partition
from gate.slurm.jobs import Job

if TYPE_CHECKING:
    from gate.slurm.clients import Clients


class CouldNotAsk(GateError):
    """Slurm did not answer, which says nothing about the job."""

    def __init__(self, message: str) -> None:
        super().__init__("cluster", message)


@dataclass(frozen=True)
class Patience:
    """In seconds."""

    call: float = 60  # for one answer
    retry: float = 300  # for a submission to get through
    pause: float = 3  # between two tries


class Slurm(Protocol):
    """Every question raises `CouldNotAsk` where Slurm gives no answer."""

    @property
    def env(self) -> Mapping[str, str]:
        """What a Slurm command needs to reach this cluster. `submit` adds it to the job's."""

    @property
    def notices(self) -> Sequence[str]:
        """What the user should be told about this cluster."""

    def submit(self, script: Path, name: str, env: Mapping[str, str]) -> str:
        """The new job's id. `name` is the script's job name, used for no other submission."""

    def job(self, name: str, job_id: str | None) -> Job | None:
        """None where it is surely not there."""

    def cancel(self, name: str, job_id: str | None) -> None:
        """Does nothing where the job has ended, or where the id is now another job's."""

    def nodes(self) -> list[Node]: ...

    def partitions(self) -> list[Partition]: ...

    def version(self) -> str:
        """The controller's release: "22.05.8"."""

    def accounts(self) -> list[Account]:
        """The user's; empty where the cluster keeps no accounts."""


@dataclass(frozen=True)
class Backend:
    """One way to put single questions to the controller, with no retries."""

    submit: Callable[[Clients, Path, Mapping[str, str]], str]
    queue: Callable[[Clients, str | None], list[Job]]  # the job with this id, or all of the user's
    cancel: Callable[[Clients, str], None]
    nodes: Callable[[Clients], list[Node]]
    partitions: Callable[[Clients], list[Partition]]
    version: Callable[[Clients], str]
    check: Callable[[Clients], None] = lambda clients: None  # raises where it cannot work here

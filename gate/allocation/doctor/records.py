"""What the doctor asks of the nodes, and what it learns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Optional

from gate.model.build import Image
from gate.model.errors import GateError
from gate.model.nodes import Container, NodeSite

OK, FAILED, SKIPPED, WAIVED = "ok", "failed", "skipped", "waived"
ORDER_FILE, REPORT_FILE = "order.json", "report.json"


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    message: str
    node: Optional[str] = None  # None for the submit host and the job as a whole
    fix: str = ""


@dataclass(frozen=True)
class Order:
    job: str
    site: NodeSite
    gpus: int
    container: Container  # as a launch asks for it
    shared: str  # a new folder, which every node's containers must be able to write
    has_fabric: bool
    runtime: bool  # whether to try the runtime at all
    image: Optional[Image] = None
    models: Optional[str] = None
    addresses: dict[str, str] = field(default_factory=dict)  # the job fills these in
    leader: bool = True


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    digest: Optional[str] = None  # of the image


def tried(name: str, trial: Callable[[], str]) -> Check:
    """A trial returns what it found, or raises."""
    try:
        return Check(name, OK, trial())
    except (GateError, OSError) as error:
        return Check(name, FAILED, str(error))

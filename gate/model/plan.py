"""Everything that a run needs, resolved once before it is submitted."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

from gate.model.build import Build
from gate.model.job import JobRequest, SlurmAccess
from gate.model.nodes import Container, NodeSite
from gate.model.suite import Expectation

DEFAULT_STEPS = 12
UNNAMED = "default"  # the variant of a workload that names none


@dataclass(frozen=True)
class Variant:
    name: str
    tolerance: float
    point: Optional[str] = None  # in a log with no steps; None scores every point
    reference: Optional[float] = None  # the published figure
    peak_tflops: Optional[float] = None


@dataclass(frozen=True)
class Recipe:
    """One kind of launch, and the variants that it scores."""

    name: str
    command: tuple[str, ...]
    variants: tuple[Variant, ...]
    env: dict[str, str] = field(default_factory=dict)
    seconds: Optional[float] = None  # the stated length of a warm launch
    layout: Optional[str] = None
    # For each build, what the trainer must print of its arguments.
    arguments: tuple[dict[str, str], ...] = ()
    sequence: Optional[int] = None
    flops_per_token: Optional[float] = None


@dataclass(frozen=True)
class Launcher:
    """How every launch of the run is started and read."""

    log_format: str
    gpus_per_node: int
    steps: Optional[int] = None
    task_per_gpu: bool = False  # an MPI program; otherwise one task a node
    container: Container = field(default_factory=Container)
    shared_folder: Optional[str] = None  # a path in the container that all nodes share
    # Patterns of logs in the shared folder: with the figures, and with node {rank}'s evidence.
    results: Optional[str] = None
    evidence: Optional[str] = None
    log_cap: int = 64 << 20


@dataclass(frozen=True)
class Deadlines:
    """In seconds."""

    startup: float
    stall_floor: float
    teardown: float
    stall: Optional[float] = None  # set by the workload; otherwise from the step times
    launch: Optional[float] = None  # for workloads with no steps
    controller: float = 300  # how long Slurm may fail to start a step
    closing: float = 120  # kept back from the time limit, to stop and write the result


@dataclass(frozen=True)
class Rules:
    max_pairs: int = 5
    noise: dict[str, float] = field(default_factory=dict)  # by variant
    default_noise: Optional[float] = None
    loss_tolerance: Optional[float] = None
    proofs: tuple[str, ...] = ()
    waivers: dict[str, str] = field(default_factory=dict)  # name of a proof or check: reason
    expectations: tuple[Expectation, ...] = ()


@dataclass(frozen=True)
class Budget:
    """In seconds; None is unlimited."""

    attempts: int
    least: float  # what a job needs to be worth starting
    queue: Optional[float] = None  # how long one job may wait
    time_limit: Optional[float] = None  # of one job
    total: Optional[float] = None  # queue and run time of all attempts together


@dataclass(frozen=True)
class Plan:
    run: str
    workload: str
    cluster: str
    gpu: str
    fingerprint: str
    created: float
    builds: tuple[Build, ...]  # the baseline, then the candidate or the builds to bisect
    recipes: tuple[Recipe, ...]
    launcher: Launcher
    rules: Rules
    deadlines: Deadlines
    budget: Budget
    job: JobRequest
    slurm: SlurmAccess
    site: NodeSite
    bisect: bool = False
    scaled_down: bool = False
    schedule: Optional[str] = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def gpus(self) -> int:
        return self.job.nodes * self.launcher.gpus_per_node

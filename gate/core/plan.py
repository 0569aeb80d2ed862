"""The plan: everything that a run needs, resolved once before it is submitted.

The names of the fields are the keys of plan.json.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Optional

from gate.core.enums import Side
from gate.core.onset import Lookback
from gate.core.own_metrics import OwnMetric
from gate.core.profiling import Profiling
from gate.core.records import Expectation


@dataclass(frozen=True)
class ImageRecipe:
    """What an image needs beyond its base. Made once for each base, and cached."""

    context: str  # a folder that every node can read
    dockerfile: str  # its path; it takes the base in the build argument `base_argument`
    base_argument: str
    key: str  # changes whenever the context or the Dockerfile does
    arguments: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Image:
    reference: str  # a tag, with any dated pattern resolved, or the path of an image file
    digest: Optional[str] = None  # None where no registry was asked
    recipe: Optional[ImageRecipe] = None


@dataclass(frozen=True)
class Library:
    name: str  # "librccl.so": every file of the image that starts so is replaced
    folder: str  # kept by hash under GATE_HOME, with its kpack files
    file: str  # the library, relative to `folder`
    sha256: str
    version: Optional[str] = None  # "2.30.4"
    commit: Optional[str] = None  # "HEAD:e711c9e"


@dataclass(frozen=True)
class Origin:
    """Where a build stands among the nightly ones. The specs hold from any folder."""

    name: str  # what the pattern matched: "20261218"
    source: Optional[str] = None  # "lib:/builds/20261218/rccl.tar.zst"
    pattern: Optional[str] = None  # "lib:/builds/YYYYMMDD/rccl.tar.zst"


@dataclass(frozen=True)
class Build:
    """What is judged: an image, a library laid over it, and variables."""

    # As given, after any that it keeps of the accepted build: ("lib:builds/monday", "env:K=V").
    specs: tuple[str, ...]
    pinned: tuple[str, ...]  # the specs that give exactly this build again
    env: dict[str, str] = field(default_factory=dict)
    image: Optional[Image] = None
    library: Optional[Library] = None
    made: Optional[float] = None  # when the file or the dated tag was made, in epoch seconds
    # The workload's `image` when this build's image was chosen; empty if it had none.
    workload_image: Optional[str] = None
    # When the run's schedule first judged this library or image, by the image's digest. The key
    # is empty where the schedule names no image.
    judged_on: dict[str, str] = field(default_factory=dict)
    resolved: tuple[str, ...] = ()  # `specs` with each pattern's match; empty in older plans
    origin: Optional[Origin] = None

    @property
    def label(self) -> str:
        return " ".join(self.resolved or self.specs)

    def with_digest(self, digest: str | None) -> Build:
        """Return the build with the digest that the nodes found, unless it had one already."""
        if not self.image or self.image.digest:
            return self
        return replace(self, image=replace(self.image, digest=digest))

    @property
    def no_new_build_since(self) -> str | None:
        """The day on which the run's schedule first judged this library or image, if it has."""
        digest = self.image.digest if self.image else None
        return self.judged_on.get("") or self.judged_on.get(digest or "")

    @property
    def identity(self) -> str:
        """Equal for builds with the same library, image and variables."""
        parts = [f"env:{name}={value}" for name, value in sorted(self.env.items())]
        if self.image:
            parts.append(f"image:{self.image.digest or self.image.reference}")
        if self.library:
            parts.append(f"lib:{self.library.folder.rsplit('/', 1)[-1]}")
        return " ".join(parts) or "stock"


@dataclass(frozen=True)
class JobRequest:
    """What is asked of Slurm."""

    nodes: int
    time_limit: str  # in Slurm's form
    time_min: Optional[str] = None
    gpus_per_node: Optional[int] = None  # None where the cluster has no GPU GRES
    exclusive: bool = True
    partitions: tuple[str, ...] = ()
    account: Optional[str] = None
    qos: Optional[str] = None
    constraint: Optional[str] = None
    exclude: tuple[str, ...] = ()
    nodelist: tuple[str, ...] = ()  # the nodes to choose from; empty for any
    reservation: Optional[str] = None
    options: tuple[str, ...] = ()  # the site's and the user's own, each as `--name[=value]`
    held_job: Optional[str] = None  # the user's allocation, to run in instead of a new job


@dataclass(frozen=True)
class SlurmAccess:
    """How to reach a cluster's Slurm from the submit host."""

    local: bool = False  # the private cluster on this machine
    backend: str = "cli"  # or "pyslurm"
    conf: Optional[str] = None  # SLURM_CONF
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False


@dataclass(frozen=True)
class Container:
    """What a launch asks of its runtime, in no runtime's words."""

    mounts: tuple[Mount, ...] = ()
    devices: tuple[str, ...] = ()  # "/dev/kfd"
    groups: tuple[str, ...] = ()  # "video"
    capabilities: tuple[str, ...] = ()  # "SYS_PTRACE"
    limits: dict[str, str] = field(default_factory=dict)  # {"memlock": "-1"}
    shm_size: Optional[str] = None
    privileged: bool = False
    unconfined: bool = False  # no seccomp or AppArmor profile
    init: bool = False
    host_pids: bool = False  # for ranks in several containers of one node that share GPU memory
    nvidia_gpus: bool = False  # the runtime adds them, with their driver's libraries


@dataclass(frozen=True)
class HostVerbs:
    """The RDMA libraries that each node finds on its own disk, and mounts into containers."""

    driver: str  # "bnxt_re", whose provider is needed
    libraries: tuple[str, ...] = ()  # more file names, beside the verbs library


@dataclass(frozen=True)
class NodeSite:
    """What a compute node needs to know of its site."""

    python: str = "python3"
    scratch: str = "/tmp"  # local to each node, and visible to the container runtime
    shared_cache: str = ""  # every node sees it: prepared images and image files
    shared_scratch: Optional[str] = None  # every node's containers can write it
    runtime: Optional[str] = None  # docker, podman, apptainer or pyxis
    runtime_command: tuple[str, ...] = ()  # where it is not just the runtime's name
    runtime_options: tuple[str, ...] = ()  # added to every container
    refused_options: tuple[str, ...] = ()  # "--privileged": never passed
    builder_command: tuple[str, ...] = ()  # Podman or Docker, where the runtime cannot build
    insecure_registries: tuple[str, ...] = ()  # plain HTTP; loopback always is
    gpu_vendor: Optional[str] = None  # "amd", "nvidia"; None where there are no GPUs to check
    fabric_ports: tuple[str, ...] = ()  # "bnxt_re0:1"; empty where there is no fabric
    interface: Optional[str] = None  # for sockets and rendezvous
    verbs: Optional[HostVerbs] = None  # None where the image's own serve, or the site's mounts
    default_route_via: Optional[str] = None  # an interface that must have that route's address
    min_free_bytes: int = 0
    checks: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the site's own preflight
    before_launch: tuple[str, ...] = ()  # a command, run on each node
    keep_images_seconds: float = 10 * 86400  # after its last use, for one that the gate brought
    on_hang: tuple[str, ...] = ()
    on_hang_seconds: float = 120
    heartbeat_seconds: float = 30  # a container ends itself this long after its agent
    secrets: tuple[str, ...] = ()  # names only
    secret_files: tuple[str, ...] = ()  # of the workload's folder; the run has only links to them
    pass_env: tuple[str, ...] = ()  # the submitting shell's that launches get; names or patterns
    mpi: str = "pmix"  # for `srun --mpi`
    single_node: bool = False  # the job has no other node that would load a pulled image


DEFAULT_STEPS = 12
UNNAMED = "default"  # the variant of a workload that names none


@dataclass(frozen=True)
class Variant:
    """One thing that is scored: a precision, a point of a sweep, a message size."""

    name: str
    tolerance: float
    point: Optional[str] = None  # in a log with no steps; None scores every point
    reference: Optional[float] = None  # the published figure
    peak_tflops: Optional[float] = None


@dataclass(frozen=True)
class Derived:
    """What follows from one build's variables, such as a layout from PRIMUS_EXTRA_ARGS."""

    env: dict[str, str] = field(default_factory=dict)  # over the recipe's
    layout: Optional[str] = None
    flops_per_token: Optional[float] = None
    peak_tflops: Optional[float] = None


@dataclass(frozen=True)
class Recipe:
    """One kind of launch, as the baseline has it, and the variants that it scores."""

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
    derived: dict[str, Derived] = field(default_factory=dict)  # by index, for builds that differ
    unset: tuple[str, ...] = ()  # variables of the image that the command must not get

    def for_build(self, build: int) -> Recipe:
        """Return the recipe as this build runs it, still without the build's own variables."""
        own = self.derived.get(str(build))
        if own is None:
            return self
        return replace(
            self,
            variants=tuple(replace(each, peak_tflops=own.peak_tflops) for each in self.variants),
            env={**self.env, **own.env},
            layout=own.layout,
            flops_per_token=own.flops_per_token,
        )


@dataclass(frozen=True)
class LaunchSettings:
    """How every launch of the run is started and read."""

    log_format: str
    gpus_per_node: int
    steps: Optional[int] = None
    task_per_gpu: bool = False  # an MPI program; otherwise one task a node
    container: Container = field(default_factory=Container)
    shared_folder: Optional[str] = None  # a path in the container that all nodes share
    shared_cache: Optional[str] = None  # another, which is kept for the image's later launches
    # Patterns of logs in the shared folder: with the figures, and with node {rank}'s evidence.
    results: Optional[str] = None
    evidence: Optional[str] = None
    log_cap: int = 64 << 20
    metrics: tuple[OwnMetric, ...] = ()  # of the log format `custom`


@dataclass(frozen=True)
class Deadlines:
    """When a launch counts as hung, in seconds."""

    startup: float
    stall_floor: float
    teardown: float
    stall: Optional[float] = None  # set by the workload; otherwise from the step times
    launch: Optional[float] = None  # for workloads with no steps
    controller: float = 300  # how long Slurm may fail to start a step
    closing: float = 120  # kept back from the time limit, to stop and write the result


@dataclass(frozen=True)
class PastLaunches:
    """One variant's launches in an earlier run, each as its score: higher is faster."""

    baseline: tuple[float, ...]
    candidate: tuple[float, ...]
    first: Side = Side.BASELINE

    @property
    def sides(self) -> tuple[tuple[float, ...], ...]:
        return self.baseline, self.candidate


@dataclass(frozen=True)
class Rules:
    """What a launch must prove, and how the launches are judged."""

    max_pairs: int = 5
    noise: dict[str, float] = field(default_factory=dict)  # by variant
    default_noise: Optional[float] = None
    loss_tolerance: Optional[float] = None
    first: Side = Side.BASELINE  # the side that launches first
    # By variant: the earlier runs against this baseline, oldest first.
    history: dict[str, tuple[PastLaunches, ...]] = field(default_factory=dict)
    # Whether failures are tried as `verdict/blame.py` orders them. If not, as in `gate compare`
    # and in plans that lack the key, two failures of the candidate are a regression.
    confirm_failures: bool = False
    cold_start: float = 0  # the seconds that a first launch may take longer
    proofs: tuple[str, ...] = ()
    waivers: dict[str, str] = field(default_factory=dict)  # name of a proof or check: reason
    expectations: tuple[Expectation, ...] = ()
    failing_pairs: int = 2  # for red: those in which a test newly fails, or a mishap recurs


@dataclass(frozen=True)
class Budget:
    """How long a run may take, in seconds; None is unlimited."""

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
    builds: tuple[Build, ...]  # the baseline, then the candidates
    recipes: tuple[Recipe, ...]
    launcher: LaunchSettings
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
    scripts_hash: str = ""  # of the folder's files that the command runs, sources or imports
    profiling: Optional[Profiling] = None  # None where no launch is ever traced
    # By variant: the run that first found it slower, where its schedule has been red ever since.
    slow_since: dict[str, str] = field(default_factory=dict)
    lookback: Optional[Lookback] = None  # of a scheduled run
    # A bisect was given a range, so it seeks whatever ails the last build.
    last_is_bad: bool = False
    sweep: bool = False  # every candidate is judged, and all share the baseline's launches
    # These go into the result as they are.
    owner: Optional[str] = None
    label: Optional[str] = None
    url: Optional[str] = None
    quick: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    @property
    def is_search(self) -> bool:
        """Whether it is a bisect or a sweep, which may go on in a later job."""
        return self.bisect or self.sweep

    @property
    def gpus(self) -> int:
        return self.job.nodes * self.launcher.gpus_per_node

    def recipe_named(self, name: str) -> Recipe:
        return next(recipe for recipe in self.recipes if recipe.name == name)

"""What a framework is given and what it answers, and the framework of a user's own command."""

from dataclasses import dataclass, field

from gate.config.metrics import VariantSettings
from gate.config.site import Cluster
from gate.config.workload import Workload
from gate.core.own_metrics import MADENGINE
from gate.core.plan import DEFAULT_STEPS
from gate.core.profiling import Profiling

# The first traced step, counted from 0, and the first after them. The CPU's are short and noisy.
TRACED_ON_GPU, TRACED_ON_CPU = (4, 6), (4, 14)


@dataclass(frozen=True)
class LaunchContext:
    """One variant of a workload, on a cluster, at a scale, with a build's variables."""

    workload: Workload
    cluster: Cluster
    variant: VariantSettings
    precision: str
    nodes: int
    gpus_per_node: int
    env: dict[str, str]  # with the knobs

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def defaults(self) -> dict[str, str]:
        return self.workload.defaults | self.variant.defaults


@dataclass(frozen=True)
class LaunchConfig:
    """How to launch one variant, and what its log must then show."""

    command: tuple[str, ...]
    steps: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)  # the script must read these too
    layout: str | None = None
    arguments: dict[str, str] = field(default_factory=dict)  # what the trainer must print
    sequence: int | None = None
    flops_per_token: int | None = None
    problems: tuple[tuple[str, str], ...] = ()  # each with its cause and fix
    lacking: tuple[tuple[str, str], ...] = ()  # likewise: what the cluster has yet to state
    precision: str | None = None  # where a variable overrides the variant's
    # These change no figure, only how a launch starts or gives up, and so enter no fingerprint.
    aid_env: dict[str, str] = field(default_factory=dict)
    aid_args: tuple[str, ...] = ()


def configure_own(context: LaunchContext) -> LaunchConfig:
    workload, shape = context.workload, context.workload.shape
    command = (*workload.command, *context.variant.args)
    if not workload.image:
        # The command runs in a copy of its folder, which has other neighbours.
        command = tuple(
            str((workload.folder / word).resolve())
            if word.startswith("../") and (workload.folder / word).is_file()
            else word
            for word in command
        )
    return LaunchConfig(
        command,
        workload.steps,
        sequence=shape.sequence if shape else None,
        flops_per_token=shape.flops_per_token() if shape else None,
    )


def profile_own(workload: Workload, gpus: int) -> Profiling | None:
    """Ask the command for traces. A test suite has no speed, and MAD's scripts do not listen."""
    if workload.log_format == "junit" or (workload.log_format == MADENGINE and workload.source):
        return None
    steps = workload.steps and min(workload.steps, DEFAULT_STEPS)
    return Profiling(steps, {"GATE_TRACE": "1"})

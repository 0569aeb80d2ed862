"""The frameworks, by a workload's `family`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gate.config.workload import Workload
from gate.core.plan import LaunchSettings, NodeSite
from gate.core.profiling import Profiling
from gate.frameworks import maxtext, megatron, rccl_tests, sglang
from gate.frameworks.base import LaunchConfig, LaunchContext, configure_own, profile_own


@dataclass(frozen=True)
class Framework:
    """How a family of workloads is launched, and what its logs must prove."""

    configure: Callable[[LaunchContext], LaunchConfig]
    proofs: tuple[str, ...] = ()
    launcher: Callable[[LaunchSettings], LaunchSettings] = lambda launcher: launcher
    cpu_trainer: str | None = None  # the package that its scaled-down form needs
    site: Callable[[NodeSite, Mapping[str, str]], NodeSite] = lambda site, env: site
    # How a launch on so many GPUs is traced, if it can be.
    profiling: Callable[[Workload, int], Profiling | None] = lambda workload, gpus: None


FRAMEWORKS: dict[str | None, Framework] = {
    None: Framework(configure_own, profiling=profile_own),
    "megatron": Framework(
        megatron.configure, megatron.PROOFS, cpu_trainer="torch", profiling=megatron.profile
    ),
    "maxtext": Framework(
        maxtext.configure,
        maxtext.PROOFS,
        maxtext.adapt_launcher,
        cpu_trainer="jax",
        profiling=maxtext.profile,
    ),
    "sglang": Framework(
        sglang.configure, sglang.PROOFS, sglang.adapt_launcher, site=sglang.adapt_site
    ),
    "rccl-tests": Framework(rccl_tests.configure, rccl_tests.PROOFS, rccl_tests.adapt_launcher),
}

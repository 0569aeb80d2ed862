"""The frameworks, by a workload's `family`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gate.core.plan import LaunchSettings, NodeSite
from gate.frameworks import maxtext, megatron, rccl_tests, sglang
from gate.frameworks.base import LaunchConfig, LaunchContext, configure_own


@dataclass(frozen=True)
class Framework:
    """How a family of workloads is launched, and what its logs must prove."""

    configure: Callable[[LaunchContext], LaunchConfig]
    proofs: tuple[str, ...] = ()
    launcher: Callable[[LaunchSettings], LaunchSettings] = lambda launcher: launcher
    cpu_trainer: str | None = None  # the package that its scaled-down form needs
    site: Callable[[NodeSite, Mapping[str, str]], NodeSite] = lambda site, env: site


FRAMEWORKS: dict[str | None, Framework] = {
    None: Framework(configure_own),
    "megatron": Framework(megatron.configure, megatron.PROOFS, cpu_trainer="torch"),
    "maxtext": Framework(
        maxtext.configure, maxtext.PROOFS, maxtext.adapt_launcher, cpu_trainer="jax"
    ),
    "sglang": Framework(
        sglang.configure, sglang.PROOFS, sglang.adapt_launcher, site=sglang.adapt_site
    ),
    "rccl-tests": Framework(rccl_tests.configure, rccl_tests.PROOFS, rccl_tests.adapt_launcher),
}

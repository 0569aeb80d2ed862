"""rccl-tests: an MPI program, with one rank and one container for each GPU."""

from dataclasses import replace

from gate.core.plan import LaunchSettings
from gate.frameworks.base import Framework, LaunchConfig, LaunchContext

# The PMIx server is Slurm's, outside the container: its shared memory and munge are out of reach.
_PMIX_ACROSS_CONTAINERS = {"PMIX_MCA_gds": "hash", "PMIX_MCA_psec": "native"}


def _configure(setting: LaunchContext) -> LaunchConfig:
    return LaunchConfig(
        (*setting.workload.command, *setting.variant.args),
        env=_PMIX_ACROSS_CONTAINERS | _mpi_over_tcp(setting.cluster.fabric.interface),
        layout=f"{setting.gpus} ranks",
    )


def _mpi_over_tcp(interface: str | None) -> dict[str, str]:
    """MPI carries only RCCL's id and the timings, so it takes the way that needs least."""
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
    if interface:
        return env | {"OMPI_MCA_btl_tcp_if_include": interface}
    # Docker's bridge has the same address on every node.
    return env | {"OMPI_MCA_btl_tcp_if_exclude": "lo,docker0"}


def _launcher(launcher: LaunchSettings) -> LaunchSettings:
    return replace(
        launcher, task_per_gpu=True, container=replace(launcher.container, host_pids=True)
    )


FAMILY = Framework(_configure, ("library", "transport", "ranks", "work"), _launcher)

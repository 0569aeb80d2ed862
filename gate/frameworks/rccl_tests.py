"""rccl-tests: an MPI program, with one rank and one container for each GPU."""

from dataclasses import replace

from gate.core.plan import LaunchSettings
from gate.frameworks.base import LaunchConfig, LaunchContext

PROOFS = ("library", "transport", "ranks", "work")
# The PMIx server is Slurm's, outside the container: its shared memory and munge are out of reach.
_PMIX_ACROSS_CONTAINERS = {"PMIX_MCA_gds": "hash", "PMIX_MCA_psec": "native"}


def configure(context: LaunchContext) -> LaunchConfig:
    return LaunchConfig(
        (*context.workload.command, *context.variant.args),
        env=_PMIX_ACROSS_CONTAINERS | _mpi_over_tcp(context.cluster.fabric.interface),
        layout=f"{context.gpus} ranks",
    )


def _mpi_over_tcp(interface: str | None) -> dict[str, str]:
    """Return the variables that keep MPI on TCP: it carries only RCCL's id and the timings."""
    env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
    if interface:
        return env | {"OMPI_MCA_btl_tcp_if_include": interface}
    # Docker's bridge has the same address on every node.
    return env | {"OMPI_MCA_btl_tcp_if_exclude": "lo,docker0"}


def adapt_launcher(launcher: LaunchSettings) -> LaunchSettings:
    container = replace(launcher.container, host_pids=True)
    return replace(launcher, task_per_gpu=True, container=container)

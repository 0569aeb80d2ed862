"""rccl-tests: an MPI program, with one rank and one container for each GPU."""

from dataclasses import replace

from gate.families.family import Configured, Family, Setting
from gate.model.plan import Launcher

# The PMIx server is Slurm's, outside the container and under another user id.
_PMIX_ACROSS_CONTAINERS = {"PMIX_MCA_gds": "hash", "PMIX_MCA_psec": "none"}


def _configure(setting: Setting) -> Configured:
    return Configured(
        (*setting.workload.command, *setting.variant.args),
        env=_PMIX_ACROSS_CONTAINERS,
        layout=f"{setting.gpus} ranks",
    )


def _launcher(launcher: Launcher) -> Launcher:
    return replace(
        launcher, task_per_gpu=True, container=replace(launcher.container, host_pids=True)
    )


FAMILY = Family(_configure, ("library", "transport", "ranks", "work"), _launcher)

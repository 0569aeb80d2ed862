"""The environments of a job and of Slurm's client programs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER")
_FOR_EVERY_JOB = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ"),
    *_FINDS_THE_CLUSTER,
    # Where rootless container runtimes keep their settings, images and sockets.
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS"),
    *("DOCKER_HOST", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE"),
    *("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF"),
    *("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR"),
)
_CHANGE_A_CLIENT = (
    *("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SALLOC_"),
    *("SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SACCT_", "SACCTMGR_"),
)


def job_environment(inherited: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """A named list, so that no token and nothing of an enclosing job gets in."""
    named = {name: inherited[name] for name in (*_FOR_EVERY_JOB, *names) if name in inherited}
    return {**named, "PATH": _path_without_virtualenv(inherited)}


def client_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that filter or reshape what Slurm's clients do and print."""
    return {
        name: value
        for name, value in inherited.items()
        if name in _FINDS_THE_CLUSTER or not name.startswith(_CHANGE_A_CLIENT)
    }


def _path_without_virtualenv(inherited: Mapping[str, str]) -> str:
    def serves_on_a_node(folder: Path) -> bool:
        active = "VIRTUAL_ENV" in inherited and folder.parent == Path(inherited["VIRTUAL_ENV"])
        virtual = active or os.access(folder.parent / "pyvenv.cfg", os.F_OK)
        return folder.is_absolute() and not virtual

    folders = inherited.get("PATH", "").split(os.pathsep)
    return os.pathsep.join(f for f in folders if serves_on_a_node(Path(f))) or os.defpath

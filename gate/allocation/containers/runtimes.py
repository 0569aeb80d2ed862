"""The container runtimes. A new one is a file and a row."""

from __future__ import annotations

from gate.allocation.containers import apptainer, docker, podman, pyxis
from gate.allocation.containers.interface import Runtime
from gate.model.errors import GateError
from gate.model.nodes import NodeSite

RUNTIMES = {
    "docker": docker.RUNTIME,
    "podman": podman.RUNTIME,
    "apptainer": apptainer.RUNTIME,
    "pyxis": pyxis.RUNTIME,
}


def runtime_of(site: NodeSite) -> Runtime:
    if site.runtime not in RUNTIMES:
        choices = ", ".join(RUNTIMES)
        raise GateError("runtime", f"the cluster's runtime is {site.runtime}, not one of {choices}")
    return RUNTIMES[site.runtime]

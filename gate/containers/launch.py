"""Starts and ends containers, in whichever runtime the site has."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from gate.containers.apptainer import APPTAINER, PYXIS
from gate.containers.docker import DOCKER, PODMAN
from gate.containers.runtime import ContainerRun, Runtime, entry_script, program
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import temporary_folder
from gate.core.plan import Container, Mount, NodeSite
from gate.core.processes import require_success, run_command

RUNTIMES = {"docker": DOCKER, "podman": PODMAN, "apptainer": APPTAINER, "pyxis": PYXIS}
_ERRAND_SECONDS = 1800


def runtime_of(site: NodeSite) -> Runtime:
    if site.runtime not in RUNTIMES:
        choices = ", ".join(RUNTIMES)
        raise GateError(
            CauseKind.NODE_FAILURE, f"the cluster's runtime is {site.runtime}, not one of {choices}"
        )
    return RUNTIMES[site.runtime]


def command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    """Return the command that starts a container. It reads nothing here, so a plan can show it."""
    return runtime_of(site).command_line(site, run)


def prepare_container(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    """Write what the command line needs, and return the variables to add to its environment."""
    control = Path(run.control)
    try:
        (control / "debug").mkdir(parents=True, exist_ok=True)
        # Made here, these are the user's although the container writes them.
        for name in ("mapped", "debug/hashes"):
            (control / name).write_text("")
        (control / "entry").write_text(entry_script(run))
        _check_sources(run.container)
        return runtime_of(site).prepare(site, run)
    except OSError as error:
        raise GateError(CauseKind.STORAGE, f"cannot prepare the container: {error}") from error


def _check_sources(container: Container) -> None:
    for mount in container.mounts:
        if not Path(mount.source).is_absolute() or not Path(mount.target).is_absolute():
            raise GateError(
                CauseKind.NODE_FAILURE,
                f"{mount.source} -> {mount.target}: a mount needs full paths",
            )
        if not Path(mount.source).exists():
            raise GateError(
                CauseKind.NODE_FAILURE,
                f"{mount.source}, to be mounted at {mount.target}, is missing",
            )
    for device in container.devices:
        if not Path(device.partition(":")[0]).exists():
            raise GateError(CauseKind.NODE_FAILURE, f"the device {device} is missing")


def remove_container(site: NodeSite, name: str) -> None:
    """End and remove a container. One that is gone already is no error."""
    runtime_of(site).remove(site, name)


def remove_dead_containers(site: NodeSite, is_live: Callable[[str], bool]) -> list[str]:
    """Remove this user's containers of jobs that have ended, and return their names."""
    jobs = runtime_of(site).jobs(site)
    dead = sorted(name for name, job in jobs.items() if job and not is_live(job))
    for name in dead:
        remove_container(site, name)
    return dead


def probe_runtime(site: NodeSite) -> None:
    """Raise a GateError unless the runtime answers on this node."""
    runtime = runtime_of(site)
    done = run_command([*program(site, runtime.program), *runtime.probe], timeout=15)
    require_success(done, CauseKind.NODE_FAILURE, f"{runtime.program} does not work")


def run_in_image(
    site: NodeSite, image: str, command: Sequence[str], folder: Path, mounts: Sequence[Mount] = ()
) -> str:
    """Run a short command in `folder`, which is on local scratch, and return its output."""
    with temporary_folder(folder) as control:
        run = ContainerRun(
            name=f"gate-errand-{uuid.uuid4().hex[:12]}",
            job="",
            image=image,
            command=tuple(command),
            workdir="/gate-errand",
            control=str(control),
            container=Container(mounts=(Mount(str(folder), "/gate-errand"), *mounts)),
            writable=("/gate-errand",),
            heartbeat_seconds=_ERRAND_SECONDS,
        )
        done = run_command(
            command_line(site, run),
            _ERRAND_SECONDS + 60,
            env=os.environ | prepare_container(site, run),
        )
    return require_success(done, CauseKind.IMAGE, f"cannot run a command in {image}")

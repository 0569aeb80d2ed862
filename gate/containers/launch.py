"""Starts and ends containers, in whichever runtime the site has."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from gate.containers.apptainer import Apptainer, Pyxis
from gate.containers.docker import Docker, Podman
from gate.containers.runtime import ContainerRun, Runtime, entry_script, forget_absent_session
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import temporary_folder
from gate.core.plan import Container, Mount, NodeSite
from gate.core.processes import require_success, run_command

RUNTIMES: dict[str, type[Runtime]] = {
    "docker": Docker,
    "podman": Podman,
    "apptainer": Apptainer,
    "pyxis": Pyxis,
}
_ERRAND_SECONDS = 1800


def runtime_of(site: NodeSite) -> Runtime:
    if site.runtime not in RUNTIMES:
        reason = f"the cluster's runtime is {site.runtime}, not one of {', '.join(RUNTIMES)}"
        raise GateError(CauseKind.NODE_FAILURE, reason)
    return RUNTIMES[site.runtime](site)


def command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    """Return the command that starts a container. It needs no node, so a plan can show it."""
    return runtime_of(site).command_line(run)


def prepare_container(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    """Write what the command line needs, and return the variables to add to its environment."""
    forget_absent_session()
    control = Path(run.control)
    try:
        (control / "debug").mkdir(parents=True, exist_ok=True)
        # Made here, these are the user's although the container writes them.
        for name in ("mapped", "debug/hashes"):
            (control / name).write_text("")
        (control / "entry").write_text(entry_script(run))
        if problem := _explain_bad_source(run.container):
            raise GateError(CauseKind.NODE_FAILURE, problem)
        return runtime_of(site).prepare(run)
    except OSError as error:
        raise GateError(CauseKind.STORAGE, f"cannot prepare the container: {error}") from error


def _explain_bad_source(container: Container) -> str | None:
    """Say which mount or device this node cannot give the container, if any."""
    for mount in container.mounts:
        if not Path(mount.source).is_absolute() or not Path(mount.target).is_absolute():
            return f"{mount.source} -> {mount.target}: a mount needs full paths"
        if not Path(mount.source).exists():
            return f"{mount.source}, to be mounted at {mount.target}, is missing"
    for device in container.devices:
        if not Path(device.partition(":")[0]).exists():
            return f"the device {device} is missing"
    return None


def remove_container(site: NodeSite, name: str) -> None:
    """End and remove a container. One that is gone already is no error."""
    runtime_of(site).remove(name)


def remove_dead_containers(site: NodeSite, is_live: Callable[[str], bool]) -> list[str]:
    """Remove this user's containers of jobs that have ended, and return their names."""
    jobs = runtime_of(site).jobs()
    dead = sorted(name for name, job in jobs.items() if job and not is_live(job))
    for name in dead:
        remove_container(site, name)
    return dead


def probe_runtime(site: NodeSite) -> None:
    """Raise a GateError unless the runtime answers on this node."""
    runtime = runtime_of(site)
    done = runtime.call(*runtime.probe, seconds=15)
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
        line, env = command_line(site, run), os.environ | prepare_container(site, run)
        done = run_command(line, _ERRAND_SECONDS + 60, env=env)
    return require_success(done, CauseKind.IMAGE, f"cannot run a command in {image}")

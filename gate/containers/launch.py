"""The container runtimes. A new one is a file and a row."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from gate.containers.apptainer import APPTAINER, PYXIS
from gate.containers.docker import DOCKER, PODMAN
from gate.containers.runtime import ContainerRun, Runtime, attempt, checked, program, script
from gate.core.errors import GateError
from gate.core.files import draft_in
from gate.core.plan import Container, Mount, NodeSite

RUNTIMES = {
    "docker": DOCKER,
    "podman": PODMAN,
    "apptainer": APPTAINER,
    "pyxis": PYXIS,
}


def runtime_of(site: NodeSite) -> Runtime:
    if site.runtime not in RUNTIMES:
        choices = ", ".join(RUNTIMES)
        raise GateError("runtime", f"the cluster's runtime is {site.runtime}, not one of {choices}")
    return RUNTIMES[site.runtime]


# Starting and ending containers, in whichever runtime the site has.

ERRAND_SECONDS = 1800


def command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    """Reads nothing from this machine, so a plan can show it."""
    return runtime_of(site).command_line(site, run)


def prepare(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    """Writes what the command line needs, and returns the variables to add to its environment."""
    control = Path(run.control)
    try:
        (control / "debug").mkdir(parents=True, exist_ok=True)
        # Made here, these are the user's although the container writes them.
        for name in ("mapped", "debug/hashes"):
            (control / name).write_text("")
        (control / "entry").write_text(script(run))
        _check_sources(run.container)
        return runtime_of(site).prepare(site, run)
    except OSError as error:
        raise GateError("storage", f"cannot prepare the container: {error}") from error


def _check_sources(container: Container) -> None:
    for mount in container.mounts:
        if not Path(mount.source).is_absolute() or not Path(mount.target).is_absolute():
            raise GateError("mount", f"{mount.source} -> {mount.target}: a mount needs full paths")
        if not Path(mount.source).exists():
            raise GateError("mount", f"{mount.source}, to be mounted at {mount.target}, is missing")
    for device in container.devices:
        if not Path(device.partition(":")[0]).exists():
            raise GateError("mount", f"the device {device} is missing")


def remove(site: NodeSite, name: str) -> None:
    """Ends and removes a container. One that is gone already is no error."""
    runtime_of(site).remove(site, name)


def sweep(site: NodeSite, is_live: Callable[[str], bool]) -> list[str]:
    """Removes this user's containers of jobs that have ended, and returns their names."""
    jobs = runtime_of(site).jobs(site)
    dead = sorted(name for name, job in jobs.items() if job and not is_live(job))
    for name in dead:
        remove(site, name)
    return dead


def probe(site: NodeSite) -> None:
    runtime = runtime_of(site)
    done = attempt([*program(site, runtime.program), *runtime.probe], seconds=15)
    checked(done, "runtime", f"{runtime.program} does not work")


def errand(
    site: NodeSite, image: str, command: Sequence[str], folder: Path, mounts: Sequence[Mount] = ()
) -> str:
    """Runs a short command in `folder`, which is on local scratch, and returns its output."""
    with draft_in(folder) as control:
        run = ContainerRun(
            name=f"gate-errand-{uuid.uuid4().hex[:12]}",
            job="",
            image=image,
            command=tuple(command),
            workdir="/gate-errand",
            control=str(control),
            container=Container(mounts=(Mount(str(folder), "/gate-errand"), *mounts)),
            writable=("/gate-errand",),
            heartbeat_seconds=ERRAND_SECONDS,
        )
        done = attempt(command_line(site, run), ERRAND_SECONDS + 60, prepare(site, run))
    return checked(done, "image", f"cannot run a command in {image}")

"""Docker. Its containers belong to its daemon, and run as the real root."""

from __future__ import annotations

from gate.allocation.containers import engines, store
from gate.allocation.containers.interface import ContainerRun, HeldImage, Option, Runtime, program
from gate.model.build import Image
from gate.model.nodes import NodeSite


def _command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    container = run.container
    groups = (*container.groups, *map(str, run.user.groups))
    options: list[Option] = [("--group-add", group) for group in groups]
    options += [("--shm-size", container.shm_size)] if container.shm_size else []
    options += [("--init",)] if container.init else []
    return engines.command_line(site, run, options)


def _hold(site: NodeSite, image: Image, leader: bool) -> HeldImage:
    return store.hold(store.Store(site, tuple(program(site))), image, leader)


RUNTIME = Runtime(
    program="docker",
    probe=("ps", "--quiet"),
    command_line=_command_line,
    prepare=engines.prepare,
    remove=engines.remove,
    jobs=engines.jobs,
    hold=_hold,
)

"""A Pyxis site. The gate starts enroot, as the plugin does, so that its agent stays outside."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from gate.allocation.containers import entry, image_files, processes, store
from gate.allocation.containers.interface import (
    IMAGE_SECONDS,
    ContainerRun,
    Option,
    Runtime,
    allowed,
    attempt,
    checked,
    program,
)
from gate.allocation.containers.references import DOCKER_HUB, Reference
from gate.model.build import Image
from gate.model.errors import GateError
from gate.model.nodes import Mount, NodeSite

ENROOT = "enroot"


def _command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    options: list[Option] = [
        *([] if run.user.uid else [("--root",)]),
        ("--rw",),
        # In place of the image's own start script, which runs its ENTRYPOINT.
        ("--rc", f"{run.control}/rc"),
        *map(_bind, run.mounts),
        *(("--env", name) for name in run.passed),
    ]
    start = [*program(site, ENROOT), "start", *allowed(site, options), run.image]
    return [*start, *entry.command(run, {"HOME": "/root", **run.env})]


def _bind(mount: Mount) -> Option:
    """A line of fstab, with colons between its fields."""
    for path in (mount.source, mount.target):
        if re.search(r"[\s:\\]", path):
            reason = f"enroot cannot mount {path!r}: it has a space, a colon or a backslash"
            raise GateError("mount", reason)
    access = "ro" if mount.read_only else "rw"
    return ("--mount", f"{mount.source}:{mount.target}:none:x-create=auto,rbind,{access}")


def _prepare(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    processes.label(site, run)
    Path(run.control, "rc").write_text('exec "$@"\n')
    return {"ENROOT_MOUNT_HOME": "no", "ENROOT_RESTRICT_DEV": "no", "ENROOT_LOGIN_SHELL": "no"}


def _import(site: NodeSite, source: str, file: Path, env: dict[str, str]) -> None:
    command = [*program(site, ENROOT), "import", "--output", str(file), source]
    checked(attempt(command, IMAGE_SECONDS, env), "image", f"cannot import {source}")


def _pull(site: NodeSite, reference: Reference, file: Path) -> None:
    registry = "" if reference.host == DOCKER_HUB else f"{reference.host}#"
    env = {"ENROOT_ALLOW_HTTP": "yes"} if reference.plain_http(site) else {}
    # Enroot 3 reads `@` as the end of a user name, and takes a digest in the tag's place.
    _import(site, f"docker://{registry}{reference.path}:{reference.digest}", file, env)


def _build(site: NodeSite, builder: store.Store, image: Image, file: Path) -> None:
    scheme = "podman" if builder.is_podman else "dockerd"
    _import(site, f"{scheme}://{store.build(builder, image)}", file, {})


RUNTIME = Runtime(
    program=ENROOT,
    probe=("version",),
    command_line=_command_line,
    prepare=_prepare,
    remove=processes.remove,
    jobs=processes.jobs,
    hold=partial(image_files.hold, image_files.FileFormat("sqsh", _pull, _build)),
)

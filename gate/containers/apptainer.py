"""Apptainer and Pyxis, which keep each image as one file in the shared cache."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gate.containers import references
from gate.containers.docker import STOP_SECONDS, Store, build_recipe, prepared_key, save_recipe
from gate.containers.references import DOCKER_HUB, Reference, is_file
from gate.containers.runtime import (
    CONTROL,
    IMAGE_SECONDS,
    ContainerRun,
    HeldImage,
    Option,
    Runtime,
    bind_option,
    entry_command,
    image_cache,
    option_words,
    program,
)
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key, hash_file, make_once, temporary_folder
from gate.core.plan import Image, Mount, NodeSite
from gate.core.processes import (
    list_processes,
    require_success,
    run_command,
    send_signal,
    wait_until,
)

_ENROOT = "enroot"
# These reach an Apptainer container in spite of --cleanenv.
_LEAKS = r"(APPTAINER|SINGULARITY)(ENV_\w+|_(BIND|BINDPATH|MOUNT|HOME))|(?i:\w+_proxy)"


@dataclass(frozen=True)
class _FileFormat:
    """How a runtime makes its image file: from a registry, or from a recipe."""

    suffix: str
    pull: Callable[[NodeSite, Reference, Path], None]
    build: Callable[[NodeSite, Store, Image, Path], None]


def _hold(form: _FileFormat, site: NodeSite, image: Image, leader: bool) -> HeldImage:
    """Return the image's file. The leader pulls or builds it, and the other nodes find it."""
    if is_file(image.reference):
        return _check_own_file(site, image)
    reference = references.parse(image.reference)
    digest = image.digest or _ask_for_digest(site, reference)
    image_id = digest
    if image.recipe:
        image_id = f"prepared:{prepared_key(digest, image.recipe)}"
    entry = image_cache(site) / f"{image_id.replace(':', '-')}-{form.suffix}"
    name = f"image.{form.suffix}"

    def fill(draft: Path) -> None:
        if not leader:
            raise GateError(CauseKind.IMAGE, f"this node does not see the image in {entry}")
        if image.recipe:
            form.build(
                site, _find_builder(site, image), replace(image, digest=digest), draft / name
            )
        else:
            form.pull(site, replace(reference, digest=digest), draft / name)

    return HeldImage(str(make_once(entry, fill) / name), digest, image_id)


def _ask_for_digest(site: NodeSite, reference: Reference) -> str:
    from gate.containers import registry  # slow to import, and seldom needed on a node

    digest = None if reference.local else registry.fetch_digest(site, reference)
    if not digest:
        raise GateError(CauseKind.IMAGE, f"no registry has {reference.full(None)}")
    return digest


def _check_own_file(site: NodeSite, image: Image) -> HeldImage:
    """Check an image file that the user named against its pinned digest."""
    file = Path(image.reference)
    if not file.is_file():
        raise GateError(CauseKind.IMAGE, f"this node does not see the image file {file}")
    digest = _file_digest(site, file)
    if image.digest not in (None, digest):
        raise GateError(
            CauseKind.IMAGE, f"{file} has changed: it was {image.digest}, and is {digest}"
        )
    skipped = f"{file} is taken as prepared: a Dockerfile cannot start from an image file"
    return HeldImage(str(file), digest, digest, (skipped,) if image.recipe else ())


def _file_digest(site: NodeSite, file: Path) -> str:
    """Hash an image file, once for all nodes and runs: it has tens of gigabytes."""
    state = file.stat()
    version = cache_key(str(file), state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    entry = make_once(
        image_cache(site) / f"digest-{version}",
        lambda draft: (draft / "digest").write_text(f"sha256:{hash_file(file)}"),
    )
    return (entry / "digest").read_text()


def _find_builder(site: NodeSite, image: Image) -> Store:
    builder = site.builder_command or tuple(filter(shutil.which, ("podman", "docker")))[:1]
    if not builder:
        raise GateError(
            CauseKind.IMAGE,
            f"{image.reference} must be prepared with a Dockerfile, and this node has neither "
            "Podman nor Docker: prepare it elsewhere, and give the image file as the build",
        )
    is_podman = any(Path(word).name == "podman" for word in builder)
    return Store(site, builder, is_podman)


# These containers are only processes, so they are found by a label in their file system.


class _Member(NamedTuple):
    pid: int
    name: str
    job: str
    is_entry: bool


def _write_label(site: NodeSite, run: ContainerRun) -> None:
    Path(run.control, "label").write_text(json.dumps([site.scratch, run.name, run.job]))


def _find_members(site: NodeSite) -> list[_Member]:
    """Return the processes in this user's containers on this node."""
    members = []
    for process in list_processes():
        with suppress(OSError, ValueError):
            label = Path(f"{process.folder}/root{CONTROL}/label").read_bytes()
            scratch, name, job = json.loads(label)
            if scratch == site.scratch and process.folder.stat().st_uid == os.getuid():
                arguments = (process.folder / "cmdline").read_bytes()
                is_entry = f"\0{CONTROL}/entry\0".encode() in arguments
                members.append(_Member(process.pid, name, job, is_entry))
    return members


def _list_containers(site: NodeSite) -> dict[str, str]:
    return {member.name: member.job for member in _find_members(site)}


def _remove(site: NodeSite, name: str) -> None:
    """Ask the entry script to end the container and hash what it loaded; then kill the rest."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        members = [member for member in _find_members(site) if member.name == name]
        send_signal((m.pid for m in members if m.is_entry or number == signal.SIGKILL), number)
        if wait_until(lambda: name not in _list_containers(site), STOP_SECONDS, pause=0.1):
            return
    raise GateError(CauseKind.NODE_FAILURE, f"the container {name} does not end, even when killed")


# Apptainer. It shares the host's devices, network and IPC, and runs as the user.


def _apptainer_command(site: NodeSite, run: ContainerRun) -> list[str]:
    options: list[Option] = [
        ("--cleanenv",),
        ("--no-eval",),
        ("--no-mount", "home,cwd,tmp,hostfs,bind-paths"),
        ("--pwd", "/"),
        # --writable-tmpfs holds 64 MiB, too little for pip. A relative path needs no quoting.
        ("--overlay", "overlay"),
        *([] if run.container.host_pids else [("--pid",)]),
        *map(bind_option, (Mount("/etc/hosts", "/etc/hosts", read_only=True), *run.mounts)),
    ]
    return [
        *("/bin/sh", f"{run.control}/start", *program(site), "exec", *option_words(site, options)),
        run.image if is_file(run.image) else f"docker://{run.image}",
        *entry_command(run, {"HOME": "/root", **run.env}),
    ]


def _prepare_apptainer(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    """Write the start script, which unsets what would leak in; return the variables to pass."""
    _write_label(site, run)
    Path(run.control, "overlay").mkdir(exist_ok=True)
    passed = {f"APPTAINERENV_{name}": os.environ[name] for name in run.passed if name in os.environ}
    leaks = [name for name in os.environ if re.fullmatch(_LEAKS, name) and name not in passed]
    unset = "".join(f"unset {name}\n" for name in leaks)
    Path(run.control, "start").write_text(f'{unset}cd "${{0%/*}}" && exec "$@"\n')
    return passed


def _convert(site: NodeSite, source: str, file: Path, *options: str) -> None:
    # Left alone, Apptainer keeps the layers in the home folder and unpacks them in /tmp.
    with temporary_folder(Path(site.scratch)) as scratch:
        env = {
            name: os.environ.get(name, str(scratch))
            for name in ("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR")
        }
        done = run_command(
            [*program(site), "build", *options, str(file), source],
            IMAGE_SECONDS,
            env=os.environ | env,
        )
    require_success(done, CauseKind.IMAGE, f"cannot make an image file of {source}")


def _pull_sif(site: NodeSite, reference: Reference, file: Path) -> None:
    options = ["--no-https"] if reference.plain_http(site) else []
    _convert(site, f"docker://{reference.full(reference.digest)}", file, *options)


def _build_sif(site: NodeSite, builder: Store, image: Image, file: Path) -> None:
    with temporary_folder(Path(site.scratch)) as scratch:
        _convert(site, f"docker-archive:{save_recipe(builder, image, scratch)}", file)


APPTAINER = Runtime(
    program="apptainer",
    probe=("version",),
    command_line=_apptainer_command,
    prepare=_prepare_apptainer,
    remove=_remove,
    jobs=_list_containers,
    hold=partial(_hold, _FileFormat("sif", _pull_sif, _build_sif)),
)


# A Pyxis site. The gate starts enroot, as the plugin does, so that its agent stays outside.


def _enroot_command(site: NodeSite, run: ContainerRun) -> list[str]:
    options: list[Option] = [
        *([] if run.user.uid else [("--root",)]),
        ("--rw",),
        # In place of the image's own start script, which runs its ENTRYPOINT.
        ("--rc", f"{run.control}/rc"),
        *map(_enroot_mount, run.mounts),
        *(("--env", name) for name in run.passed),
    ]
    start = [*program(site, _ENROOT), "start", *option_words(site, options), run.image]
    return [*start, *entry_command(run, {"HOME": "/root", **run.env})]


def _enroot_mount(mount: Mount) -> Option:
    """Return a mount as a line of fstab, with colons between its fields."""
    for path in (mount.source, mount.target):
        if re.search(r"[\s:\\]", path):
            reason = f"enroot cannot mount {path!r}: it has a space, a colon or a backslash"
            raise GateError(CauseKind.NODE_FAILURE, reason)
    access = "ro" if mount.read_only else "rw"
    return ("--mount", f"{mount.source}:{mount.target}:none:x-create=auto,rbind,{access}")


def _prepare_enroot(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    _write_label(site, run)
    Path(run.control, "rc").write_text('exec "$@"\n')
    return {"ENROOT_MOUNT_HOME": "no", "ENROOT_RESTRICT_DEV": "no", "ENROOT_LOGIN_SHELL": "no"}


def _import(site: NodeSite, source: str, file: Path, env: dict[str, str]) -> None:
    command = [*program(site, _ENROOT), "import", "--output", str(file), source]
    require_success(
        run_command(command, IMAGE_SECONDS, env=os.environ | env),
        CauseKind.IMAGE,
        f"cannot import {source}",
    )


def _pull_squashfs(site: NodeSite, reference: Reference, file: Path) -> None:
    registry = "" if reference.host == DOCKER_HUB else f"{reference.host}#"
    env = {"ENROOT_ALLOW_HTTP": "yes"} if reference.plain_http(site) else {}
    # Enroot 3 reads `@` as the end of a user name, and takes a digest in the tag's place.
    _import(site, f"docker://{registry}{reference.path}:{reference.digest}", file, env)


def _build_squashfs(site: NodeSite, builder: Store, image: Image, file: Path) -> None:
    scheme = "podman" if builder.is_podman else "dockerd"
    _import(site, f"{scheme}://{build_recipe(builder, image)}", file, {})


PYXIS = Runtime(
    program=_ENROOT,
    probe=("version",),
    command_line=_enroot_command,
    prepare=_prepare_enroot,
    remove=_remove,
    jobs=_list_containers,
    hold=partial(_hold, _FileFormat("sqsh", _pull_squashfs, _build_squashfs)),
)

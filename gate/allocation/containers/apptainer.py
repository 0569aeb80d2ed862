"""Apptainer. It shares the host's devices, network and IPC, and runs as the user."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path

from gate.allocation.containers import entry, folders, image_files, processes, store
from gate.allocation.containers.interface import (
    IMAGE_SECONDS,
    ContainerRun,
    Option,
    Runtime,
    allowed,
    attempt,
    bind,
    checked,
    program,
)
from gate.allocation.containers.references import Reference, is_file
from gate.model.build import Image
from gate.model.nodes import Mount, NodeSite

# These reach the container in spite of --cleanenv.
_LEAKS = r"(APPTAINER|SINGULARITY)(ENV_\w+|_(BIND|BINDPATH|MOUNT|HOME))|(?i:\w+_proxy)"


def _command_line(site: NodeSite, run: ContainerRun) -> list[str]:
    options: list[Option] = [
        ("--cleanenv",),
        ("--no-eval",),
        ("--no-mount", "home,cwd,tmp,hostfs,bind-paths"),
        ("--pwd", "/"),
        # --writable-tmpfs holds 64 MiB, too little for pip. A relative path needs no quoting.
        ("--overlay", "overlay"),
        *([] if run.container.host_pids else [("--pid",)]),
        *map(bind, (Mount("/etc/hosts", "/etc/hosts", read_only=True), *run.mounts)),
    ]
    return [
        *("/bin/sh", f"{run.control}/start", *program(site), "exec", *allowed(site, options)),
        run.image if is_file(run.image) else f"docker://{run.image}",
        *entry.command(run, {"HOME": "/root", **run.env}),
    ]


def _prepare(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    processes.label(site, run)
    Path(run.control, "overlay").mkdir(exist_ok=True)
    passed = {f"APPTAINERENV_{name}": os.environ[name] for name in run.passed if name in os.environ}
    leaks = [name for name in os.environ if re.fullmatch(_LEAKS, name) and name not in passed]
    unset = "".join(f"unset {name}\n" for name in leaks)
    Path(run.control, "start").write_text(f'{unset}cd "${{0%/*}}" && exec "$@"\n')
    return passed


def _convert(site: NodeSite, source: str, file: Path, *options: str) -> None:
    # Left alone, Apptainer keeps the layers in the home folder and unpacks them in /tmp.
    with folders.draft_in(Path(site.scratch)) as scratch:
        env = {
            name: os.environ.get(name, str(scratch))
            for name in ("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR")
        }
        done = attempt([*program(site), "build", *options, str(file), source], IMAGE_SECONDS, env)
    checked(done, "image", f"cannot make an image file of {source}")


def _pull(site: NodeSite, reference: Reference, file: Path) -> None:
    options = ["--no-https"] if reference.plain_http(site) else []
    _convert(site, f"docker://{reference.full(reference.digest)}", file, *options)


def _build(site: NodeSite, builder: store.Store, image: Image, file: Path) -> None:
    with folders.draft_in(Path(site.scratch)) as scratch:
        _convert(site, f"docker-archive:{store.save(builder, image, scratch)}", file)


RUNTIME = Runtime(
    program="apptainer",
    probe=("version",),
    command_line=_command_line,
    prepare=_prepare,
    remove=processes.remove,
    jobs=processes.jobs,
    hold=partial(image_files.hold, image_files.FileFormat("sif", _pull, _build)),
)

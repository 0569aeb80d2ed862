"""Apptainer and Pyxis, which keep each image as one file in the shared cache."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import signal
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gate.containers import cache, references, runtime
from gate.containers.docker import Docker, Podman
from gate.containers.references import Reference, is_file
from gate.containers.retries import pull_patiently
from gate.containers.runtime import CONTROL, ContainerRun, HeldImage, Option, Runtime, image_error
from gate.containers.sharing import Holder
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key, hash_file, make_once, temporary_folder
from gate.core.plan import Image, Mount
from gate.core.processes import list_processes, send_signal, wait_until

# These reach an Apptainer container in spite of --cleanenv.
_LEAKS = r"(APPTAINER|SINGULARITY)(ENV_\w+|_(BIND|BINDPATH|MOUNT|HOME))|\w+_[Pp][Rr][Oo][Xx][Yy]"
_START = 'cd "${0%/*}" && exec "$@"'
_ENROOT_RC = 'exec "$@"'
_ENROOT_ENV = {"ENROOT_MOUNT_HOME": "no", "ENROOT_RESTRICT_DEV": "no", "ENROOT_LOGIN_SHELL": "no"}
# Enroot's hook adds no GPU without the first, and no CUDA driver without the second.
_NVIDIA_HOOK = ("NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility")


class _Member(NamedTuple):
    pid: int
    name: str
    job: str
    is_entry: bool


class FileRuntime(Runtime):
    """Starts image files. Its containers are only processes, found by a label in their /gate."""

    probe = ("version",)
    suffix: str

    @abstractmethod
    def pull_call(self, reference: Reference, file: str) -> tuple[list[str], dict[str, str]]:
        """Return the arguments and the variables that make the image file from a registry."""

    @abstractmethod
    def _pull(self, reference: Reference, file: Path) -> None:
        """Make the image file from a registry."""

    @abstractmethod
    def _build(self, builder: Docker, image: Image, file: Path) -> None:
        """Make the image file from the image's recipe."""

    def hold(self, image: Image, leader: bool) -> HeldImage:
        """Return the image's file. The leader pulls or builds it, and the other nodes find it."""
        if is_file(image.reference):
            return self._check_own_file(image)
        reference = references.parse(image.reference)
        digest = image.digest or self._ask_for_digest(reference)
        recipe = image.recipe
        image_id = f"prepared:{runtime.prepared_key(digest, recipe)}" if recipe else digest
        cached = self.cached_file(image_id)
        entry, name = cached.parent, cached.name

        def fill(draft: Path) -> None:
            if not leader:
                raise image_error(f"this node does not see the image in {entry}")
            if recipe:
                builder = self._find_builder(image)
                self._build(builder, replace(image, digest=digest), draft / name)
                builder.store.remove_unused()
            else:
                pull_patiently(lambda: pull(draft / name))

        def pull(file: Path) -> None:
            file.unlink(missing_ok=True)  # neither runtime writes over what a failed try left
            self._pull(replace(reference, digest=digest), file)

        cache.mark_used(entry)
        if leader:
            cache.remove_unused(self.site)
        file = make_once(entry, fill) / name
        if recipe:
            # Two builds of one recipe may differ, and what is cached about an image must not.
            image_id = f"prepared:{cache_key(image_id, int(file.stat().st_mtime))}"
        return HeldImage(str(file), digest, image_id)

    def cached_file(self, key: str) -> Path:
        """Return where the shared cache keeps an image: by its digest, or by `prepared:KEY`."""
        entry = cache.image_cache(self.site) / f"{key.replace(':', '-')}-{self.suffix}"
        return entry / f"image.{self.suffix}"

    def _ask_for_digest(self, reference: Reference) -> str:
        from gate.containers import registry  # slow to import, and seldom needed on a node

        digest = None
        if not reference.local:
            digest = pull_patiently(lambda: registry.fetch_digest(self.site, reference))
        if not digest:
            raise image_error(f"no registry has {reference.full(None)}")
        return digest

    def _check_own_file(self, image: Image) -> HeldImage:
        """Check an image file that the user named against its pinned digest."""
        file = Path(image.reference)
        if not file.is_file():
            raise image_error(f"this node does not see the image file {file}")
        digest = self._file_digest(file)
        if image.digest not in (None, digest):
            raise image_error(f"{file} has changed: it was {image.digest}, and is {digest}")
        skipped = f"{file} is taken as prepared: a Dockerfile cannot start from an image file"
        return HeldImage(str(file), digest, digest, (skipped,) if image.recipe else ())

    def _file_digest(self, file: Path) -> str:
        """Hash an image file, once for all nodes and runs: it has tens of gigabytes."""
        state = file.stat()
        version = cache_key(str(file), state.st_size, state.st_mtime_ns, state.st_ctime_ns)
        entry = cache.image_cache(self.site) / f"digest-{version}"
        make_once(entry, lambda draft: (draft / "digest").write_text(f"sha256:{hash_file(file)}"))
        return (entry / "digest").read_text()

    def _find_builder(self, image: Image) -> Docker:
        words = self.site.builder_command or tuple(filter(shutil.which, ("podman", "docker")))[:1]
        if not words:
            raise image_error(
                f"{image.reference} must be prepared with a Dockerfile, and this node has neither "
                "Podman nor Docker: prepare it elsewhere, and give the image file as the build"
            )
        builder = Podman if any(Path(word).name == "podman" for word in words) else Docker
        return builder(self.site, words)

    def jobs(self) -> dict[str, str]:
        return {member.name: member.job for member in self._find_members()}

    def remove(self, name: str) -> None:
        """Ask the entry script to end the container and hash what it loaded; then kill the rest."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            members = [member for member in self._find_members() if member.name == name]
            send_signal((m.pid for m in members if m.is_entry or number == signal.SIGKILL), number)
            if wait_until(lambda: name not in self.jobs(), runtime.STOP_SECONDS, pause=0.1):
                return
        reason = f"the container {name} does not end, even when killed"
        raise GateError(CauseKind.NODE_FAILURE, reason)

    def _note_start(self, run: ContainerRun) -> None:
        """Label the container, and keep its image in the cache however long the job lasts."""
        entry = Path(run.image).parent
        if self.site.shared_cache and entry.parent == cache.image_cache(self.site):
            cache.mark_used(entry)
        Path(run.control, "label").write_text(json.dumps([self.site.scratch, run.name, run.job]))

    def _find_members(self) -> list[_Member]:
        """Return the processes in this user's containers on this node."""
        members = []
        for process in list_processes():
            with suppress(OSError, ValueError):
                label = Path(f"{process.folder}/root{CONTROL}/label").read_bytes()
                scratch, name, job = json.loads(label)
                if scratch == self.site.scratch and process.folder.stat().st_uid == os.getuid():
                    arguments = (process.folder / "cmdline").read_bytes()
                    is_entry = f"\0{CONTROL}/entry\0".encode() in arguments
                    members.append(_Member(process.pid, name, job, is_entry))
        return members


class Apptainer(FileRuntime):
    """It shares the host's devices, network and IPC, and runs as the user."""

    program = "apptainer"
    suffix = "sif"

    def command_line(self, run: ContainerRun) -> list[str]:
        hosts = Mount("/etc/hosts", "/etc/hosts", read_only=True)
        options: list[Option] = [
            ("--cleanenv",),
            ("--no-eval",),
            ("--no-mount", "home,cwd,tmp,hostfs,bind-paths"),
            ("--pwd", "/"),
            # --writable-tmpfs holds 64 MiB, too little for pip. A relative path needs no quoting.
            ("--overlay", "overlay"),
            *([] if run.container.host_pids else [("--pid",)]),
            *([("--nv",)] if run.container.nvidia_gpus else []),
            *map(runtime.bind_option, (hosts, *run.mounts)),
        ]
        start = ["/bin/sh", f"{run.control}/start", *self.command, "exec"]
        image = run.image if is_file(run.image) else f"docker://{run.image}"
        entry = runtime.entry_command(run, {"HOME": "/root", **run.env})
        return [*start, *self.option_words(options), image, *entry]

    def prepare(self, run: ContainerRun) -> dict[str, str]:
        """Write the start script, which unsets what would leak in; return the variables to pass."""
        self._note_start(run)
        Path(run.control, "overlay").mkdir(exist_ok=True)
        env = os.environ
        passed = {f"APPTAINERENV_{name}": env[name] for name in run.passed if name in env}
        leaks = [name for name in env if re.fullmatch(_LEAKS, name) and name not in passed]
        unset = "".join(f"unset {name}\n" for name in leaks)
        Path(run.control, "start").write_text(f"{unset}{_START}\n")
        return passed

    def prepare_in_bash(self) -> list[str]:
        return [
            'mkdir "$control/overlay"',
            f'echo {shlex.quote(_START)} >"$control/start"',
            "values=()",
            'for name in $passed; do values+=("APPTAINERENV_$name=${!name}"); done',
            f"unset $(compgen -e | grep -xE {shlex.quote(_LEAKS)})",
            'for value in "${values[@]}"; do export "$value"; done',
        ]

    def pull_call(self, reference: Reference, file: str) -> tuple[list[str], dict[str, str]]:
        options = ["--no-https"] if reference.plain_http(self.site) else []
        return ["build", *options, file, f"docker://{reference.full(reference.digest)}"], {}

    def _pull(self, reference: Reference, file: Path) -> None:
        self._convert(self.pull_call(reference, str(file))[0])

    def _build(self, builder: Docker, image: Image, file: Path) -> None:
        with temporary_folder(Path(self.site.scratch)) as scratch:
            built, _ = Holder(builder.store, image, leader=True).build()
            builder.store.save(built, scratch / "image.tar")
            self._convert(["build", str(file), f"docker-archive:{scratch / 'image.tar'}"])

    def _convert(self, arguments: list[str]) -> None:
        # Left alone, Apptainer keeps the layers in the home folder and unpacks them in /tmp.
        with temporary_folder(Path(self.site.scratch)) as scratch:
            folders = dict.fromkeys(("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR"), str(scratch))
            env = {name: value for name, value in folders.items() if name not in os.environ}
            self.require(f"cannot make an image file of {arguments[-1]}", *arguments, env=env)


class Pyxis(FileRuntime):
    """The gate starts enroot, as the plugin does, so that its agent stays outside."""

    program = "enroot"
    suffix = "sqsh"

    def command_line(self, run: ContainerRun) -> list[str]:
        options: list[Option] = [
            *([] if run.user.uid else [("--root",)]),
            ("--rw",),
            # In place of the image's own start script, which runs its ENTRYPOINT.
            ("--rc", f"{run.control}/rc"),
            *map(_enroot_mount, run.mounts),
            *(("--env", name) for name in run.passed),
            *(("--env", setting) for setting in _NVIDIA_HOOK if run.container.nvidia_gpus),
        ]
        start = [*self.command, "start", *self.option_words(options), run.image]
        return [*start, *runtime.entry_command(run, {"HOME": "/root", **run.env})]

    def prepare(self, run: ContainerRun) -> dict[str, str]:
        self._note_start(run)
        Path(run.control, "rc").write_text(f"{_ENROOT_RC}\n")
        return dict(_ENROOT_ENV)

    def prepare_in_bash(self) -> list[str]:
        settings = " ".join(map("=".join, _ENROOT_ENV.items()))
        return [f'echo {shlex.quote(_ENROOT_RC)} >"$control/rc"', f"export {settings}"]

    def pull_call(self, reference: Reference, file: str) -> tuple[list[str], dict[str, str]]:
        # Enroot looks up a stored login for the registry that the address names.
        registry = f"{reference.server}#"
        env = {"ENROOT_ALLOW_HTTP": "yes"} if reference.plain_http(self.site) else {}
        # Enroot 3 reads `@` as the end of a user name, and takes a digest in the tag's place.
        source = f"docker://{registry}{reference.path}:{reference.digest}"
        return ["import", "--output", file, source], env

    def _pull(self, reference: Reference, file: Path) -> None:
        arguments, env = self.pull_call(reference, str(file))
        self.require(f"cannot import {arguments[-1]}", *arguments, env=env)

    def _build(self, builder: Docker, image: Image, file: Path) -> None:
        scheme = "podman" if isinstance(builder, Podman) else "dockerd"
        _, tag = Holder(builder.store, image, leader=True).build()
        source = f"{scheme}://{tag}"
        self.require(f"cannot import {source}", "import", "--output", str(file), source)


def _enroot_mount(mount: Mount) -> Option:
    """Return a mount as a line of fstab, with colons between its fields."""
    for path in (mount.source, mount.target):
        if re.search(r"[\s:\\]", path):
            reason = f"enroot cannot mount {path!r}: it has a space, a colon or a backslash"
            raise GateError(CauseKind.NODE_FAILURE, reason)
    access = "ro" if mount.read_only else "rw"
    return ("--mount", f"{mount.source}:{mount.target}:none:x-create=auto,rbind,{access}")

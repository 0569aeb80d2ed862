"""Docker and Podman, which take nearly the same options and keep images on each node."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from gate.containers import references, runtime
from gate.containers.runtime import ContainerRun, HeldImage, Option, Runtime, image_error
from gate.core.enums import CauseKind
from gate.core.files import cache_key, make_once
from gate.core.plan import Container, Image, ImageRecipe
from gate.core.processes import last_lines, require_success

# Marks whose container it is. Passed by name, it keeps the command line the same for every user.
_USER = "GATE_USER"


class Docker(Runtime):
    """Its containers belong to its daemon, and run as the real root."""

    program = "docker"
    probe = ("ps", "--quiet")
    build_options: tuple[str, ...] = ()
    plain_http_options: tuple[str, ...] = ()  # Docker's daemon has its own list of such registries

    def command_line(self, run: ContainerRun) -> list[str]:
        shell, *arguments = runtime.entry_command(run, {})
        options: list[Option] = [
            ("--rm",),
            ("--name", _valid_name(run.name)),
            ("--label", f"gate.job={run.job}"),
            ("--pull", "never"),
            # The gate keeps the output; a second copy would fill the runtime's disk.
            ("--log-driver", "none"),
            ("--network", "host"),
            ("--ipc", "host"),
            ("--user", f"{run.user.uid}:{run.user.gid}"),
            *_privileges(run.container),
            *self._own_options(run),
            *map(runtime.bind_option, run.mounts),
            *(("--env", f"{name}={value}") for name, value in run.env.items()),
            *(("--env", name) for name in (*run.passed, _USER)),
            ("--entrypoint", shell),
        ]
        return [*self.command, "run", *self.option_words(options), run.image, *arguments]

    def _own_options(self, run: ContainerRun) -> list[Option]:
        """Return the options in which Docker and Podman differ."""
        container = run.container
        groups = (*container.groups, *map(str, run.user.groups))
        options: list[Option] = [("--group-add", group) for group in groups]
        options += [("--shm-size", container.shm_size)] if container.shm_size else []
        options += [("--init",)] if container.init else []
        return options

    def prepare(self, run: ContainerRun) -> dict[str, str]:
        return {_USER: str(os.getuid())}

    def remove(self, name: str) -> None:
        # Asked first, the entry script hands the container's files over.
        grace = runtime.STOP_SECONDS
        self.call("stop", "-t", str(grace), _valid_name(name), seconds=4 * grace)
        done = self.call("rm", "--force", "--volumes", _valid_name(name))
        if not re.search(r"no such container|already in progress", done.stderr, re.IGNORECASE):
            require_success(done, CauseKind.NODE_FAILURE, f"cannot remove the container {name}")

    def jobs(self) -> dict[str, str]:
        listed = self.call("ps", "--all", "--quiet", "--filter", "label=gate.job")
        ids = require_success(listed, CauseKind.NODE_FAILURE, "cannot list containers").split()
        if not ids:
            return {}
        form = (
            '{{.Name}} {{range .Config.Env}}{{if eq . "'
            + f"{_USER}={os.getuid()}"
            + '"}}ours{{end}}{{end}} {{index .Config.Labels "gate.job"}}'
        )
        # This fails for a container that ended meanwhile, and still describes the others.
        described = self.call("container", "inspect", "--format", form, *ids)
        return dict(re.findall(r"^/?(\S+) ours (.*)$", described.stdout, re.MULTILINE))

    def hold(self, image: Image, leader: bool) -> HeldImage:
        """Get the image into this node's store. The leader builds a prepared one for all."""
        if references.is_file(image.reference):
            raise image_error(f"{image.reference} is a file for Apptainer or Pyxis only")
        if not image.recipe:
            return self._hold_base(image)
        # With the digest known, a node that finds the prepared image never needs its base.
        base = HeldImage("", image.digest, "") if image.digest else self._hold_base(image)
        key = prepared_key(base.digest, image.recipe)
        entry = runtime.image_cache(self.site) / f"prepared-{key}"
        if leader:
            pinned = replace(image, digest=base.digest)
            make_once(entry, lambda draft: self.save_recipe(pinned, draft))
        image_id = self._load(entry)
        return replace(base, image=image_id, image_id=image_id)

    def _hold_base(self, image: Image) -> HeldImage:
        """Get the image into the store as it is, without its recipe."""
        reference = references.parse(image.reference)
        if not image.digest:
            return self._pin(reference)
        name = reference.full(image.digest)
        # An image that no registry has is pinned by its id.
        image_id = self._id_of(name) or self._id_of(image.digest)
        if not image_id:
            failure = self._pull(reference, name)
            image_id = self._id_of(name)
            if not image_id:
                raise image_error(f"cannot pull {name}: {failure}")
        return HeldImage(image_id, image.digest, image_id)

    def _pull(self, reference: references.Reference, name: str) -> str | None:
        """Pull an image, and return why that failed, or None."""
        if reference.local:
            return "it is not in this node's store, and its name has no registry"
        options = self.plain_http_options if reference.plain_http(self.site) else ()
        done = self.call("pull", "--quiet", *options, name, seconds=runtime.IMAGE_SECONDS)
        return last_lines(done) if done.returncode else None

    def _pin(self, reference: references.Reference) -> HeldImage:
        """Pull a tag and find its digest. If that fails, pin this node's copy by its id."""
        name = reference.full(None)
        failure = self._pull(reference, name)
        image_id = self._id_of(name) or self._id_of(f"{reference.name}:{reference.tag}")
        if not image_id:
            raise image_error(f"cannot pull {name}: {failure}")
        if failure:
            stale = f"{name} is the first node's own copy, since it cannot be pulled: {failure}"
            return HeldImage(image_id, image_id, image_id, () if reference.local else (stale,))
        listed = self.call("image", "inspect", "--format", "{{json .RepoDigests}}", name)
        names = json.loads(require_success(listed, CauseKind.IMAGE, name)) or []
        digests = [
            known.digest
            for known in map(references.parse, names)
            if (known.host, known.path) == (reference.host, reference.path) and known.digest
        ]
        return HeldImage(image_id, digests[0] if digests else image_id, image_id)

    def build_recipe(self, image: Image) -> str:
        """Build the image's recipe on its base, and return the new image's tag."""
        held, recipe = self._hold_base(image), image.recipe
        assert recipe
        # A Dockerfile cannot start from an id, and a tag of our own cannot move meanwhile.
        base_tag = f"localhost/gate-base:{cache_key(held.image_id)}"
        self.require(f"cannot tag {image.reference}", "tag", held.image_id, base_tag)
        tag = f"localhost/gate-prepared:{prepared_key(held.digest, recipe)}"
        arguments = {**recipe.arguments, recipe.base_argument: base_tag}
        self.require(
            f"cannot build {recipe.dockerfile} on {image.reference}",
            *("build", "--network", "host", "--tag", tag, *self.build_options),
            *("--file", str(Path(recipe.context, recipe.dockerfile))),
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            recipe.context,
        )
        return tag

    def save_recipe(self, image: Image, folder: Path) -> str:
        """Build the image's recipe into an archive in `folder`, and return the archive's path."""
        tag, archive = self.build_recipe(image), str(folder / "image.tar")
        self.require(f"cannot save {tag} in {folder.parent}", "save", "--output", archive, tag)
        (folder / "id").write_text(self._id_of(tag) or tag)
        return archive

    def _load(self, entry: Path) -> str:
        """Load a prepared image from the shared cache unless the store has it; return its id."""
        if not entry.is_dir():
            raise image_error(f"this node does not see the prepared image in {entry}")
        wanted, archive = (entry / "id").read_text(), str(entry / "image.tar")
        if not self._id_of(wanted):
            self.require(f"cannot load {entry}", "load", "--quiet", "--input", archive)
        image_id = self._id_of(wanted)
        if not image_id:
            raise image_error(f"{entry} does not load as {wanted}: remove it to build again")
        return image_id

    def _id_of(self, name: str) -> str | None:
        done = self.call("image", "inspect", "--format", "{{.Id}}", name)
        return None if done.returncode else "sha256:" + done.stdout.strip().rpartition(":")[2]


class Podman(Docker):
    program = "podman"
    build_options = ("--format=docker",)  # in its own format it ignores a Dockerfile's SHELL
    plain_http_options = ("--tls-verify=false",)

    def _own_options(self, run: ContainerRun) -> list[Option]:
        # It refuses --shm-size beside the host's IPC, and the entry script reaps as --init would.
        # Left alone, it copies the host's proxy variables and allows 2,048 threads.
        options: list[Option] = [("--http-proxy=false",), ("--pids-limit=-1",)]
        # Without root, only the user's own groups open the devices; the image's mean nothing.
        options += [("--group-add", "keep-groups")] if run.container.groups else []
        options += [("--userns", "keep-id")] if run.user.uid else []
        return [*options, ("--security-opt", "label=disable")]


def prepared_key(digest: str, recipe: ImageRecipe) -> str:
    """Return the cache key of the image that a recipe makes of a base."""
    return cache_key(digest, recipe.key, recipe.base_argument, sorted(recipe.arguments.items()))


def _privileges(container: Container) -> list[Option]:
    options: list[Option] = [("--privileged",)] if container.privileged else []
    options += [("--pid", "host")] if container.host_pids else []
    options += [("--device", device) for device in container.devices]
    options += [("--cap-add", name) for name in container.capabilities]
    options += [("--ulimit", f"{name}={value}") for name, value in container.limits.items()]
    if container.unconfined:
        options += [("--security-opt", f"{name}=unconfined") for name in ("seccomp", "apparmor")]
    return options


def _valid_name(name: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.-]", "x", name)

"""Docker and Podman, which take nearly the same options and keep images on each node."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess

from gate.containers import references
from gate.containers.runtime import (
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
from gate.core.files import cache_key, make_once
from gate.core.plan import Container, Image, ImageRecipe, NodeSite
from gate.core.processes import ANSWER_SECONDS, last_lines, require_success, run_command

STOP_SECONDS = 15

# Marks whose container it is. Passed by name, it keeps the command line the same for every user.
_USER = "GATE_USER"


def _docker_command(site: NodeSite, run: ContainerRun) -> list[str]:
    """Return Docker's command. Its containers belong to its daemon, and run as the real root."""
    container = run.container
    groups = (*container.groups, *map(str, run.user.groups))
    options: list[Option] = [("--group-add", group) for group in groups]
    options += [("--shm-size", container.shm_size)] if container.shm_size else []
    options += [("--init",)] if container.init else []
    return _command_line(site, run, options)


def _podman_command(site: NodeSite, run: ContainerRun) -> list[str]:
    # Podman refuses --shm-size beside the host's IPC, and the entry script reaps as --init would.
    # Left alone, it copies the host's proxy variables and allows 2,048 threads.
    options: list[Option] = [("--http-proxy=false",), ("--pids-limit=-1",)]
    # Without root, only the user's own groups open the devices; the image's mean nothing.
    options += [("--group-add", "keep-groups")] if run.container.groups else []
    options += [("--userns", "keep-id")] if run.user.uid else []
    options += [("--security-opt", "label=disable")]
    return _command_line(site, run, options)


def _command_line(site: NodeSite, run: ContainerRun, own: list[Option]) -> list[str]:
    """Return the `run` command with the options that both share, and the runtime's `own`."""
    shell, *arguments = entry_command(run, {})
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
        *own,
        *map(bind_option, run.mounts),
        *(("--env", f"{name}={value}") for name, value in run.env.items()),
        *(("--env", name) for name in (*run.passed, _USER)),
        ("--entrypoint", shell),
    ]
    return [*program(site), "run", *option_words(site, options), run.image, *arguments]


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


def _prepare(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    return {_USER: str(os.getuid())}


def _remove(site: NodeSite, name: str) -> None:
    # Asked first, the entry script hands the container's files over.
    stop = [*program(site), "stop", "-t", str(STOP_SECONDS), _valid_name(name)]
    run_command(stop, 4 * STOP_SECONDS)
    done = run_command([*program(site), "rm", "--force", "--volumes", _valid_name(name)])
    if not re.search(r"no such container|already in progress", done.stderr, re.IGNORECASE):
        require_success(done, CauseKind.NODE_FAILURE, f"cannot remove the container {name}")


def _list_containers(site: NodeSite) -> dict[str, str]:
    listed = run_command([*program(site), "ps", "--all", "--quiet", "--filter", "label=gate.job"])
    ids = require_success(listed, CauseKind.NODE_FAILURE, "cannot list containers").split()
    if not ids:
        return {}
    form = (
        '{{.Name}} {{range .Config.Env}}{{if eq . "'
        + f"{_USER}={os.getuid()}"
        + '"}}ours{{end}}{{end}} {{index .Config.Labels "gate.job"}}'
    )
    # This fails for a container that ended meanwhile, and still describes the others.
    described = run_command([*program(site), "container", "inspect", "--format", form, *ids])
    return dict(re.findall(r"^/?(\S+) ours (.*)$", described.stdout, re.MULTILINE))


# Images in the store of Docker or Podman.


@dataclass(frozen=True)
class Store:
    """The image store of Docker or Podman on this node."""

    site: NodeSite
    program: tuple[str, ...]
    is_podman: bool = False

    def run(self, *arguments: str, seconds: float = ANSWER_SECONDS) -> CompletedProcess[str]:
        return run_command([*self.program, *arguments], seconds)

    def require(self, failure: str, *arguments: str) -> None:
        """Run a long command, and raise a GateError that says `failure` if it fails."""
        require_success(self.run(*arguments, seconds=IMAGE_SECONDS), CauseKind.IMAGE, failure)

    def id_of(self, name: str) -> str | None:
        done = self.run("image", "inspect", "--format", "{{.Id}}", name)
        return None if done.returncode else "sha256:" + done.stdout.strip().rpartition(":")[2]


def _hold(site: NodeSite, image: Image, leader: bool, is_podman: bool = False) -> HeldImage:
    """Get the image into this node's store. The leader builds a prepared one for all to load."""
    store = Store(site, tuple(program(site)), is_podman)
    if references.is_file(image.reference):
        raise GateError(CauseKind.IMAGE, f"{image.reference} is a file for Apptainer or Pyxis only")
    if not image.recipe:
        return _hold_base(store, image)
    # With the digest known, a node that finds the prepared image never needs its base.
    pinned = HeldImage("", image.digest, "") if image.digest else _hold_base(store, image)
    entry = image_cache(site) / f"prepared-{prepared_key(pinned.digest, image.recipe)}"
    if leader:
        make_once(
            entry, lambda draft: save_recipe(store, replace(image, digest=pinned.digest), draft)
        )
    image_id = _load(store, entry)
    return replace(pinned, image=image_id, image_id=image_id)


def _hold_base(store: Store, image: Image) -> HeldImage:
    """Get the image into the store as it is, without its recipe."""
    reference = references.parse(image.reference)
    if not image.digest:
        return _pin(store, reference)
    name = reference.full(image.digest)
    # An image that no registry has is pinned by its id.
    image_id = store.id_of(name) or store.id_of(image.digest)
    if not image_id:
        failure = _pull(store, reference, name)
        image_id = store.id_of(name)
        if not image_id:
            raise GateError(CauseKind.IMAGE, f"cannot pull {name}: {failure}")
    return HeldImage(image_id, image.digest, image_id)


def _pull(store: Store, reference: references.Reference, name: str) -> str | None:
    """Pull an image, and return why that failed, or None."""
    if reference.local:
        return "it is not in this node's store, and its name has no registry"
    # Docker's daemon has its own list of such registries.
    options = ["--tls-verify=false"] if store.is_podman and reference.plain_http(store.site) else []
    done = store.run("pull", "--quiet", *options, name, seconds=IMAGE_SECONDS)
    return last_lines(done) if done.returncode else None


def _pin(store: Store, reference: references.Reference) -> HeldImage:
    """Pull a tag and find its digest. If it cannot be pulled, pin this node's copy by its id."""
    name = reference.full(None)
    failure = _pull(store, reference, name)
    image_id = store.id_of(name) or store.id_of(f"{reference.name}:{reference.tag}")
    if not image_id:
        raise GateError(CauseKind.IMAGE, f"cannot pull {name}: {failure}")
    if failure:
        stale = f"{name} is the first node's own copy, since it cannot be pulled: {failure}"
        return HeldImage(image_id, image_id, image_id, () if reference.local else (stale,))
    listed = store.run("image", "inspect", "--format", "{{json .RepoDigests}}", name)
    names = json.loads(require_success(listed, CauseKind.IMAGE, name)) or []
    digests = [
        known.digest
        for known in map(references.parse, names)
        if (known.host, known.path) == (reference.host, reference.path) and known.digest
    ]
    return HeldImage(image_id, digests[0] if digests else image_id, image_id)


def prepared_key(digest: str, recipe: ImageRecipe) -> str:
    """Return the cache key of the image that a recipe makes of a base."""
    return cache_key(digest, recipe.key, recipe.base_argument, sorted(recipe.arguments.items()))


def build_recipe(store: Store, image: Image) -> str:
    """Build the image's recipe on its base, and return the new image's tag."""
    held, recipe = _hold_base(store, image), image.recipe
    assert recipe
    # A Dockerfile cannot start from an id, and a tag of our own cannot move meanwhile.
    base_tag = f"localhost/gate-base:{cache_key(held.image_id)}"
    store.require(f"cannot tag {image.reference}", "tag", held.image_id, base_tag)
    tag = f"localhost/gate-prepared:{prepared_key(held.digest, recipe)}"
    arguments = {**recipe.arguments, recipe.base_argument: base_tag}
    store.require(
        f"cannot build {recipe.dockerfile} on {image.reference}",
        *("build", "--network", "host", "--tag", tag),
        # In its own format Podman ignores a Dockerfile's SHELL.
        *(["--format=docker"] if store.is_podman else []),
        *("--file", str(Path(recipe.context, recipe.dockerfile))),
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        recipe.context,
    )
    return tag


def save_recipe(store: Store, image: Image, folder: Path) -> Path:
    """Build the image's recipe into an archive in `folder`."""
    tag, archive = build_recipe(store, image), folder / "image.tar"
    store.require(f"cannot save {tag} in {folder.parent}", "save", "--output", str(archive), tag)
    (folder / "id").write_text(store.id_of(tag) or tag)
    return archive


def _load(store: Store, entry: Path) -> str:
    """Load a prepared image from the shared cache unless the store has it, and return its id."""
    if not entry.is_dir():
        raise GateError(CauseKind.IMAGE, f"this node does not see the prepared image in {entry}")
    wanted = (entry / "id").read_text()
    if not store.id_of(wanted):
        store.require(
            f"cannot load {entry}", "load", "--quiet", "--input", str(entry / "image.tar")
        )
    image_id = store.id_of(wanted)
    if not image_id:
        raise GateError(
            CauseKind.IMAGE, f"{entry} does not load as {wanted}: remove it to build again"
        )
    return image_id


DOCKER = Runtime(
    program="docker",
    probe=("ps", "--quiet"),
    command_line=_docker_command,
    prepare=_prepare,
    remove=_remove,
    jobs=_list_containers,
    hold=_hold,
)
PODMAN = replace(
    DOCKER, program="podman", command_line=_podman_command, hold=partial(_hold, is_podman=True)
)

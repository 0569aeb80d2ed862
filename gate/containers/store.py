"""The images in one node's Docker or Podman store, and which of them are the gate's.

An image that the gate brought has only tags of the form `localhost/gate-image:KEY-TIME`. KEY is a
hash of what it was asked for by, and TIME is its last use. The store thus is the whole record, and
removing such a tag can never take an image that somebody has given another name.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from gate.containers import pipes, references
from gate.containers.cache import IN_USE_SECONDS
from gate.containers.references import Reference
from gate.containers.retries import pull_patiently
from gate.containers.runtime import IMAGE_SECONDS, Runtime, image_error
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key
from gate.core.plan import ImageRecipe
from gate.core.processes import NoAnswer, require_success

OWN = "localhost/gate-image"
_BASE_LABEL = "gate.base"
_RETAG_SECONDS = 3600
_STORE_SECONDS = 600.0  # to remove tens of gigabytes, or to wait for a store that is doing so


class Stored(NamedTuple):
    """One image in the store."""

    id: str  # differs between Docker's two kinds of store, and may change in an archive
    layers: tuple[str, ...]  # their hashes, which are the same everywhere
    names: tuple[str, ...]  # its tags, and its names with a digest
    size: int
    parent: str = ""  # the id of the image below it, where the store knows of one
    base: str = ""  # if the gate built it, the id of the image that it started from


class _Name(NamedTuple):
    """One row of the store's list."""

    id: str
    name: str
    key: str  # empty unless the name is the gate's
    used: int


class DockerStore:
    root_format = "{{.DockerRootDir}}"
    build_options: tuple[str, ...] = ()
    plain_http_options: tuple[str, ...] = ()  # Docker's daemon has its own list of such registries

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.site = runtime, runtime.site

    # Looking images up.

    def inspect(self, name: str) -> Stored | None:
        """Describe the image with this name or id, if the store has it."""
        done = self.runtime.call("image", "inspect", name, seconds=_STORE_SECONDS)
        if done.returncode:
            return None
        facts = json.loads(done.stdout)[0]
        names = (*(facts.get("RepoTags") or ()), *(facts.get("RepoDigests") or ()))
        layers = tuple(facts["RootFS"].get("Layers") or ())
        parent = _full_id(facts["Parent"]) if facts.get("Parent") else ""
        base = ((facts.get("Config") or {}).get("Labels") or {}).get(_BASE_LABEL, "")
        return Stored(_full_id(facts["Id"]), layers, names, facts["Size"], parent, base)

    def find(self, wanted: str) -> Stored | None:
        """Return the image that the gate brought as `wanted`: a digest, a tag's name or a key."""
        own = [row.id for row in self._list() if row.key == cache_key(wanted)]
        return self.inspect(own[0]) if own else None

    def _list(self) -> list[_Name]:
        form = "{{.ID}} {{.Repository}}:{{.Tag}}"
        listing = ("image", "ls", "--all", "--no-trunc", "--format", form)
        done = self.runtime.call(*listing, seconds=_STORE_SECONDS)
        rows = []
        for line in require_success(
            done, CauseKind.NODE_FAILURE, "cannot list images"
        ).splitlines():
            image_id, _, name = line.partition(" ")
            own = re.fullmatch(rf"{OWN}:([0-9a-f]{{32}})-(\d+)", name)
            key, used = own.groups() if own else ("", "0")
            rows.append(_Name(_full_id(image_id), name, key, int(used)))
        return rows

    # Bringing images.

    def pull(self, reference: Reference, digest: str | None) -> tuple[Stored, str]:
        """Pull an image by its digest, or else by its tag. Return it with its digest."""
        name = reference.full(digest)
        failure = f"cannot pull {name}"
        if reference.local:
            reason = "it is not in this node's store, and its name has no registry"
            raise image_error(f"{failure}: {reason}")
        self.make_room(0)
        before, previous = self._list(), self.inspect(name)
        options = self.plain_http_options if reference.plain_http(self.site) else ()
        pull_patiently(lambda: self.runtime.require(failure, "pull", "--quiet", *options, name))
        # Another job on this node may have pulled and renamed it meanwhile.
        pulled = self.inspect(name) or self.find(digest or name)
        if not pulled:
            raise image_error(f"{failure}: the store does not have it afterwards")
        wanted = [digest] if digest else [_digest_in(pulled, reference), name]
        if _was_foreign(pulled, before):
            self._remove(row for row in before if row.key == cache_key(name))
        else:
            self._claim(pulled, wanted, instead_of=name)
        if previous and previous.id != pulled.id:  # the pull has moved the user's tag
            self._tag(previous.id, name)
        return pulled, wanted[0]

    def load(self, archive: Path, wanted: str) -> Stored:
        """Load an archive that `save` wrote. `find` knows the image as `wanted` afterwards."""
        self.make_room(archive.stat().st_size)
        before = self._list()
        loaded = self._read(archive, "load", "--quiet")
        if not _was_foreign(loaded, before):
            self._claim(loaded, [wanted])
        return loaded

    def import_files(self, archive: Path, wanted: str) -> Stored:
        """Make an image of the files in a tar archive."""
        made = self._read(archive, "import", "-")
        self._claim(made, [wanted])
        return made

    def _read(self, archive: Path, *arguments: str) -> Stored:
        command, failure = [*self.runtime.command, *arguments], f"cannot {arguments[0]} {archive}"
        done = pipes.pipe_from_file(command, archive, IMAGE_SECONDS, self._pipe_env())
        ids = re.findall(r"[0-9a-f]{64}", require_success(done, CauseKind.IMAGE, failure))
        made = self.inspect(ids[-1]) if ids else None
        if not made:
            raise image_error(f"{failure}: {self.runtime.program} names no image")
        return made

    def save(self, image: Stored, archive: Path) -> None:
        """Write an image to a file. Saved by its id, it brings no name into another store."""
        command = [*self.runtime.command, "save", image.id]
        done = pipes.pipe_to_file(command, archive, IMAGE_SECONDS, self._pipe_env())
        require_success(done, CauseKind.IMAGE, f"cannot save the image {image.id}")

    def _pipe_env(self) -> dict[str, str]:
        # Podman keeps a whole copy of what passes through the pipe, by default in /var/tmp.
        return self.runtime.environment({"TMPDIR": self.site.scratch})

    def build(self, recipe: ImageRecipe, base: Stored, key: str) -> tuple[Stored, str]:
        """Build a recipe on a base, and return the new image with its tag."""
        self.make_room(0)
        tag = _own_tag(cache_key(key))
        with self._named(base) as base_tag:
            arguments = {**recipe.arguments, recipe.base_argument: base_tag}
            try:
                self.runtime.require(
                    f"cannot build {recipe.dockerfile}",
                    *("build", "--network", "host", "--force-rm", "--tag", tag),
                    *(*self.build_options, "--label", f"{_BASE_LABEL}={base.id}"),
                    *("--file", str(Path(recipe.context, recipe.dockerfile))),
                    *(f"--build-arg={name}={value}" for name, value in arguments.items()),
                    recipe.context,
                )
            except GateError as error:
                # A further FROM pulls too. Other failures of the network may be the recipe's.
                if "toomanyrequests" in str(error):
                    raise GateError(CauseKind.REGISTRY, str(error)) from error
                raise
        built = self.inspect(tag)
        if not built:
            raise image_error(f"building {recipe.dockerfile} left no image in the store")
        return built, tag

    @contextmanager
    def _named(self, image: Stored) -> Iterator[str]:
        """Yield a tag that cannot move meanwhile: a Dockerfile cannot start from an id."""
        if not image.names:
            # It would go with its last name, and the user may want it. So this one stays.
            yield self._keep(image)
            return
        tag = _own_tag(cache_key(image.id, os.getpid()))  # expires if the job is killed
        self._tag(image.id, tag)
        try:
            yield tag
        finally:
            self._untag(tag)

    def _keep(self, image: Stored) -> str:
        """Give a user's image a tag that the gate never removes, and return the tag."""
        tag = f"localhost/gate-base:{cache_key(image.id)}"
        self._tag(image.id, tag)
        return tag

    # Marking the gate's images, and removing them.

    def _claim(self, image: Stored, wanted: Sequence[str], instead_of: str | None = None) -> None:
        """Give an image the gate's tags, and take away the name under which it was pulled."""
        self._retag(image, {cache_key(each) for each in wanted}, self._list())
        if instead_of:
            self._drop_name(image, instead_of)

    def _drop_name(self, image: Stored, name: str) -> None:
        self._untag(name)

    def _retag(self, image: Stored, keys: set[str], rows: Sequence[_Name]) -> None:
        tags = {_own_tag(key) for key in keys}
        for tag in tags:
            self._tag(image.id, tag)
        self._remove(row for row in rows if row.key in keys and row.name not in tags)

    def mark_used(self, image: Stored) -> None:
        """Start the time of one of the gate's images anew. Any other image is left as it is."""
        if any(name.startswith(f"{OWN}:") for name in image.names):
            rows = [row for row in self._list() if row.id == image.id and row.key]
            due = {row.key for row in rows if time.time() - row.used > _RETAG_SECONDS}
            self._retag(image, due, rows)

    def remove_unused(self) -> None:
        """Remove the gate's images that have outlived `keep_images`."""
        self._remove(self._find_unused(self.site.keep_images_seconds))

    def release(self, wanted: str) -> None:
        """Remove the image that the gate brought as `wanted`, however new it is."""
        self._remove(row for row in self._list() if row.key == cache_key(wanted))

    def _find_unused(self, seconds: float) -> list[_Name]:
        """Return the gate's tags that are older than this: the oldest first, and bases last."""
        before = time.time() - max(seconds, IN_USE_SECONDS)
        rows = [row for row in self._list() if row.key]
        old = [row for row in rows if row.used < before]
        if not old:
            return []
        # Untagged before what is built on it, a base would stay for ever and seem the user's.
        bases = {row.id: image.base for row in rows if (image := self.inspect(row.id))}
        needed = {bases.get(row.id) for row in rows if row not in old}
        unused = (row for row in old if row.id not in needed)
        return sorted(unused, key=lambda row: (row.id in bases.values(), row.used))

    def _remove(self, rows: Iterable[_Name]) -> None:
        for row in rows:
            self._untag(row.name)

    def _tag(self, image_id: str, tag: str) -> None:
        done = self.runtime.call("tag", image_id, tag, seconds=_STORE_SECONDS)
        require_success(done, CauseKind.NODE_FAILURE, f"cannot tag {image_id} as {tag}")

    def _untag(self, name: str) -> None:
        """Remove a name, and the image with its last. The store refuses one that is in use."""
        with suppress(NoAnswer):
            image = self.inspect(name)
            if not image:
                return
            steps = self._find_build_steps(image)
            # Otherwise every nameless image below goes too, such as a base that its user rebuilt.
            done = self.runtime.call("rmi", "--no-prune", name, seconds=_STORE_SECONDS)
            if "unknown flag" in done.stderr:  # an old Podman, which only a name stops
                below = self.inspect(image.base or image.parent or image.id)
                if below and not below.names:
                    self._keep(below)
                self.runtime.call("rmi", name, seconds=_STORE_SECONDS)
            elif steps and not self.inspect(image.id):
                for step in steps:
                    self.runtime.call("rmi", "--no-prune", step, seconds=_STORE_SECONDS)

    def _find_build_steps(self, image: Stored) -> list[str]:
        """Return the nameless images that the gate's build left above its base, the top first."""
        steps: list[Stored] = []
        parent = image.parent if image.base else ""
        while parent and parent != image.base and (step := self.inspect(parent)):
            steps.append(step)
            parent = step.parent
        if parent != image.base:
            return []
        return [step.id for step in takewhile(lambda step: not step.names, steps)]

    # Room.

    def locate(self) -> Path | None:
        """Return the store's folder, or its nearest parent that this user may see."""
        done = self.runtime.call("info", "--format", self.root_format, seconds=_STORE_SECONDS)
        if done.returncode or not done.stdout.startswith("/"):
            return None
        root = Path(done.stdout.strip())
        for folder in (root, *root.parents):
            with suppress(PermissionError):
                return folder if folder.exists() else None
        return None

    def make_room(self, size: int) -> None:
        """See that `size` and `min_free_disk` fit, if need be without the gate's older images."""
        needed = max(size, self.site.min_free_bytes)
        folder = self.locate() if needed else None
        if not folder or shutil.disk_usage(folder).free >= needed:
            return
        for row in self._find_unused(0):
            self._untag(row.name)
            if shutil.disk_usage(folder).free >= needed:
                return
        room = f"{shutil.disk_usage(folder).free >> 20} MiB free, {needed >> 20} MiB needed"
        raise GateError(CauseKind.DISK_FULL, f"the store of images at {folder} is full: {room}")


class PodmanStore(DockerStore):
    root_format = "{{.Store.GraphRoot}}"
    build_options = ("--format=docker",)  # in its own format it ignores a Dockerfile's SHELL
    plain_http_options = ("--tls-verify=false",)

    def _drop_name(self, image: Stored, name: str) -> None:
        # It removes a name with a digest only together with all others.
        own = [row.name for row in self._list() if row.id == image.id and row.key]
        self.runtime.call("untag", image.id, seconds=_STORE_SECONDS)
        for tag in own:
            self._tag(image.id, tag)


def _own_tag(key: str) -> str:
    return f"{OWN}:{key}-{int(time.time())}"


def _full_id(text: str) -> str:
    return "sha256:" + text.rpartition(":")[2]


def _was_foreign(image: Stored, before: Sequence[_Name]) -> bool:
    """Tell whether the store had the image already, and not only from the gate."""
    return any(row.id == image.id and not row.key for row in before)


def _digest_in(image: Stored, reference: Reference) -> str:
    """Return the digest under which the image came from this repository, or else its id."""
    for known in map(references.parse, image.names):
        if (known.host, known.path) == (reference.host, reference.path) and known.digest:
            return known.digest
    return image.id

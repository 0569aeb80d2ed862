"""Images in the store of Docker or Podman."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import CompletedProcess

from gate.allocation.containers import folders, references
from gate.allocation.containers.interface import (
    ANSWER_SECONDS,
    IMAGE_SECONDS,
    HeldImage,
    attempt,
    checked,
    complaint,
)
from gate.model.build import Image, ImageRecipe
from gate.model.errors import GateError
from gate.model.nodes import NodeSite


@dataclass(frozen=True)
class Store:
    site: NodeSite
    program: tuple[str, ...]
    is_podman: bool = False

    def ask(self, *arguments: str, seconds: float = ANSWER_SECONDS) -> CompletedProcess[str]:
        return attempt([*self.program, *arguments], seconds)

    def do(self, failure: str, *arguments: str) -> None:
        checked(self.ask(*arguments, seconds=IMAGE_SECONDS), "image", failure)

    def id_of(self, name: str) -> str | None:
        done = self.ask("image", "inspect", "--format", "{{.Id}}", name)
        return None if done.returncode else "sha256:" + done.stdout.strip().rpartition(":")[2]


def hold(store: Store, image: Image, leader: bool) -> HeldImage:
    if references.is_file(image.reference):
        raise GateError("image", f"{image.reference} is a file for Apptainer or Pyxis only")
    if not image.recipe:
        return base(store, image)
    # With the digest known, a node that finds the prepared image never needs its base.
    pinned = HeldImage("", image.digest, "") if image.digest else base(store, image)
    entry = (
        folders.image_cache(store.site) / f"prepared-{prepared_key(pinned.digest, image.recipe)}"
    )
    if leader:
        folders.made_once(
            entry, lambda draft: save(store, replace(image, digest=pinned.digest), draft)
        )
    image_id = _load(store, entry)
    return replace(pinned, image=image_id, image_id=image_id)


def base(store: Store, image: Image) -> HeldImage:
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
            raise GateError("image", f"cannot pull {name}: {failure}")
    return HeldImage(image_id, image.digest, image_id)


def _pull(store: Store, reference: references.Reference, name: str) -> str | None:
    """Why it failed, or None."""
    if reference.local:
        return "it is not in this node's store, and its name has no registry"
    # Docker's daemon has its own list of such registries.
    options = ["--tls-verify=false"] if store.is_podman and reference.plain_http(store.site) else []
    done = store.ask("pull", "--quiet", *options, name, seconds=IMAGE_SECONDS)
    return complaint(done) if done.returncode else None


def _pin(store: Store, reference: references.Reference) -> HeldImage:
    name = reference.full(None)
    failure = _pull(store, reference, name)
    image_id = store.id_of(name) or store.id_of(f"{reference.name}:{reference.tag}")
    if not image_id:
        raise GateError("image", f"cannot pull {name}: {failure}")
    if failure:
        stale = f"{name} is the first node's own copy, since it cannot be pulled: {failure}"
        return HeldImage(image_id, image_id, image_id, () if reference.local else (stale,))
    listed = store.ask("image", "inspect", "--format", "{{json .RepoDigests}}", name)
    digests = [
        known.digest
        for known in map(references.parse, json.loads(checked(listed, "image", name)) or [])
        if (known.host, known.path) == (reference.host, reference.path) and known.digest
    ]
    return HeldImage(image_id, digests[0] if digests else image_id, image_id)


def prepared_key(digest: str, recipe: ImageRecipe) -> str:
    return folders.key(digest, recipe.key, recipe.base_argument, sorted(recipe.arguments.items()))


def build(store: Store, image: Image) -> str:
    """Builds the image's recipe on its base, and returns the new image's tag."""
    held, recipe = base(store, image), image.recipe
    assert recipe
    # A Dockerfile cannot start from an id, and a tag of our own cannot move meanwhile.
    base_tag = f"localhost/gate-base:{folders.key(held.image_id)}"
    store.do(f"cannot tag {image.reference}", "tag", held.image_id, base_tag)
    tag = f"localhost/gate-prepared:{prepared_key(held.digest, recipe)}"
    arguments = {**recipe.arguments, recipe.base_argument: base_tag}
    store.do(
        f"cannot build {recipe.dockerfile} on {image.reference}",
        *("build", "--network", "host", "--tag", tag),
        # In its own format Podman ignores a Dockerfile's SHELL.
        *(["--format=docker"] if store.is_podman else []),
        *("--file", str(Path(recipe.context, recipe.dockerfile))),
        *(f"--build-arg={name}={value}" for name, value in arguments.items()),
        recipe.context,
    )
    return tag


def save(store: Store, image: Image, folder: Path) -> Path:
    """Builds the recipe into an archive in `folder`."""
    tag, archive = build(store, image), folder / "image.tar"
    store.do(f"cannot save {tag} in {folder.parent}", "save", "--output", str(archive), tag)
    (folder / "id").write_text(store.id_of(tag) or tag)
    return archive


def _load(store: Store, entry: Path) -> str:
    if not entry.is_dir():
        raise GateError("image", f"this node does not see the prepared image in {entry}")
    wanted = (entry / "id").read_text()
    if not store.id_of(wanted):
        store.do(f"cannot load {entry}", "load", "--quiet", "--input", str(entry / "image.tar"))
    image_id = store.id_of(wanted)
    if not image_id:
        raise GateError("image", f"{entry} does not load as {wanted}: remove it to build again")
    return image_id

"""Images as single files in the shared cache, for Apptainer and enroot."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable

from gate.allocation.containers import folders, references, store
from gate.allocation.containers.interface import HeldImage
from gate.model.build import Image
from gate.model.errors import GateError
from gate.model.nodes import NodeSite


@dataclass(frozen=True)
class FileFormat:
    suffix: str
    pull: Callable[[NodeSite, references.Reference, Path], None]
    build: Callable[[NodeSite, store.Store, Image, Path], None]


def hold(form: FileFormat, site: NodeSite, image: Image, leader: bool) -> HeldImage:
    if references.is_file(image.reference):
        return _own_file(site, image)
    reference = references.parse(image.reference)
    digest = image.digest or _pin(site, reference)
    image_id = digest
    if image.recipe:
        image_id = f"prepared:{store.prepared_key(digest, image.recipe)}"
    entry = folders.image_cache(site) / f"{image_id.replace(':', '-')}-{form.suffix}"
    name = f"image.{form.suffix}"

    def fill(draft: Path) -> None:
        if not leader:
            raise GateError("image", f"this node does not see the image in {entry}")
        if image.recipe:
            form.build(site, _builder(site, image), replace(image, digest=digest), draft / name)
        else:
            form.pull(site, replace(reference, digest=digest), draft / name)

    return HeldImage(str(folders.made_once(entry, fill) / name), digest, image_id)


def _pin(site: NodeSite, reference: references.Reference) -> str:
    from gate.allocation.containers import registry

    digest = None if reference.local else registry.digest_of(site, reference)
    if not digest:
        raise GateError("image", f"no registry has {reference.full(None)}")
    return digest


def _own_file(site: NodeSite, image: Image) -> HeldImage:
    file = Path(image.reference)
    if not file.is_file():
        raise GateError("image", f"this node does not see the image file {file}")
    digest = file_digest(site, file)
    if image.digest not in (None, digest):
        raise GateError("image", f"{file} has changed: it was {image.digest}, and is {digest}")
    skipped = f"{file} is taken as prepared: a Dockerfile cannot start from an image file"
    return HeldImage(str(file), digest, digest, (skipped,) if image.recipe else ())


def file_digest(site: NodeSite, file: Path) -> str:
    """An image has tens of gigabytes, so it is read once for all nodes and runs."""
    state = file.stat()
    version = folders.key(str(file), state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    entry = folders.made_once(
        folders.image_cache(site) / f"digest-{version}",
        lambda draft: (draft / "digest").write_text(f"sha256:{folders.sha256(file)}"),
    )
    return (entry / "digest").read_text()


def _builder(site: NodeSite, image: Image) -> store.Store:
    command = site.builder_command or tuple(filter(shutil.which, ("podman", "docker")))[:1]
    if not command:
        raise GateError(
            "image",
            f"{image.reference} must be prepared with a Dockerfile, and this node has neither "
            "Podman nor Docker: prepare it elsewhere, and give the image file as the build",
        )
    is_podman = any(Path(word).name == "podman" for word in command)
    return store.Store(site, command, is_podman)

"""Pins a build's image for people elsewhere: by its digest, or as a file if no registry has it."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate.containers import references
from gate.containers.apptainer import FileRuntime
from gate.containers.docker import Docker
from gate.containers.launch import runtime_of
from gate.containers.runtime import prepared_key
from gate.containers.sharing import Holder
from gate.core.errors import GateError, InputError, input_error
from gate.core.files import cache_key, hash_file
from gate.core.plan import Image, NodeSite
from gate.run.reproduce.bash import array, join, quote, variable

_FOLDER = "images"
_RUNTIME = array("RUNTIME")


@dataclass(frozen=True)
class PinnedImage:
    name: str  # what the runtime is given
    fetch: tuple[str, ...]  # lines of bash that get it ready
    whence: str  # for the README
    warning: str | None = None


def pin_image(image: Image, site: NodeSite, out: Path, run: str) -> PinnedImage:
    """Return how the folder's job gets this image, and put it into `out` if it must be there."""
    if not image.digest:
        cause = f"no node ever had {image.reference}, so the run has not pinned it"
        raise input_error("run", cause, f"`gate run --from {run}` tries again")
    runtime = runtime_of(site)
    if isinstance(runtime, FileRuntime):
        return _pin_file(image, image.digest, runtime, out, run)
    assert isinstance(runtime, Docker)
    return _pin_stored(image, image.digest, runtime, out, run)


def _pin_file(image: Image, digest: str, runtime: FileRuntime, out: Path, run: str) -> PinnedImage:
    file = f"{_FOLDER}/{_key(image)}.{runtime.suffix}"
    name = f"{variable('FOLDER')}/{file}"
    if references.is_file(image.reference):
        own = Path(image.reference)
        if not own.is_file() or f"sha256:{hash_file(own)}" != digest:
            cause = f"the image {own} {'has changed' if own.is_file() else 'is gone'}"
            raise input_error("run", cause, f"put back the file that was {digest}")
        _carry(own, out / file, link=False)  # its owner may write over it
    elif image.recipe:
        cached = runtime.cached_file(f"prepared:{prepared_key(digest, image.recipe)}")
        if not cached.is_file():
            raise _pruned(image, run)
        _carry(cached, out / file)
    else:
        reference = replace(references.parse(image.reference), digest=digest)
        draft = f"{name}.{variable('SLURM_JOB_ID')}"
        arguments, env = runtime.pull_call(reference, draft)
        pull = join(["env", *map("=".join, env.items()), _RUNTIME, *arguments])
        fetch = (
            f"[[ ! -e {quote(name)} ]] || exit 0",
            f'mkdir -p "$FOLDER/{_FOLDER}"',
            pull,
            join(["mv", draft, name]),
        )
        return PinnedImage(name, fetch, f"pulled as `{reference.full(digest)}`")
    return PinnedImage(name, (), f"`{file}`")


def _pin_stored(image: Image, digest: str, runtime: Docker, out: Path, run: str) -> PinnedImage:
    reference, found = references.parse(image.reference), None
    with suppress(GateError):  # the cluster has no shared cache
        found = Holder(runtime.store, image, leader=False).find_archive()
    # An image that no registry has is pinned by its id.
    if not (image.recipe or reference.local or (found and found[1].store_id == digest)):
        name = reference.full(digest)
        options = runtime.store.plain_http_options if reference.plain_http(runtime.site) else ()
        fetch = (_unless_stored(name), join([_RUNTIME, "pull", "--quiet", *options, name]))
        return PinnedImage(name, fetch, f"pulled as `{name}`")
    file, tag = f"{_FOLDER}/{_key(image)}.tar", f"localhost/reproduce:{_key(image)}"
    if found:
        _carry(found[0], out / file)
    elif image.recipe:
        raise _pruned(image, run)
    elif not _save_from_this_host(runtime, digest, out / file):
        warning = (
            f"{image.reference} is in no registry and not in the folder: "
            f"each node's store must have the image {digest}"
        )
        return PinnedImage(digest, (), f"`{digest}`, from each node's own store", warning)
    # Docker's two kinds of store give one archive different ids.
    load = (
        _unless_stored(tag),
        f'id=$("${{RUNTIME[@]}}" load --quiet <"$FOLDER/{file}" | grep -oE "[0-9a-f]{{64}}")',
        f'"${{RUNTIME[@]}}" tag "${{id: -64}}" {tag}',
    )
    return PinnedImage(tag, load, f"`{file}`")


def _key(image: Image) -> str:
    return cache_key(image.digest, image.recipe and image.recipe.key)[:12]


def _unless_stored(name: str) -> str:
    return f"! {join([_RUNTIME, 'image', 'inspect', name])} >/dev/null 2>&1 || exit 0"


def _carry(source: Path, target: Path, link: bool = True) -> None:
    """Put an image into the folder, as a hard link if it may: it has tens of gigabytes."""
    target.parent.mkdir(exist_ok=True)
    if link:
        with suppress(OSError):
            os.link(source, target)
    if not target.exists():
        shutil.copyfile(source, target)


def _save_from_this_host(runtime: Docker, digest: str, target: Path) -> bool:
    with suppress(GateError):  # a submit host need not have the runtime
        if stored := runtime.store.inspect(digest):
            target.parent.mkdir(exist_ok=True)
            runtime.store.save(stored, target)
            return True
    target.unlink(missing_ok=True)
    return False


def _pruned(image: Image, run: str) -> InputError:
    cause = f"the image that was prepared from {image.reference} is no longer in the cache"
    return input_error("run", cause, f"`gate run --from {run}` prepares it again")

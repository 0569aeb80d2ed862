"""What `gate doctor` tries of a node's store of images. Each returns what it found, or raises."""

from __future__ import annotations

import io
import shutil
import tarfile
import uuid

from gate.containers.cache import image_cache
from gate.containers.docker import Docker
from gate.containers.launch import runtime_of
from gate.containers.runtime import image_error
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import temporary_folder
from gate.core.plan import NodeSite
from gate.core.team import make_folder


def check_sharing(site: NodeSite) -> str:
    """Save an image of a few bytes in the shared cache, and load it again, as a run does."""
    runtime = runtime_of(site)
    with temporary_folder(image_cache(site)) as folder:
        if not isinstance(runtime, Docker):
            return f"{runtime.program} starts images straight from {folder.parent}"
        store, name = runtime.store, f"trial-{uuid.uuid4().hex}"
        with tarfile.open(folder / "files.tar", "w") as files:
            files.addfile(tarfile.TarInfo(name), io.BytesIO())
        try:
            made = store.import_files(folder / "files.tar", name)
            store.save(made, folder / "image.tar")
            store.release(name)
            if store.load(folder / "image.tar", name).layers != made.layers:
                raise image_error("an image that was saved and loaded has other layers")
        finally:
            store.release(name)
    return f"{runtime.program} saves an image in {folder.parent}, and loads it again"


def check_room(site: NodeSite) -> str:
    """Report the free space where this node keeps images. Less than `min_free_disk` is an error."""
    runtime = runtime_of(site)
    if isinstance(runtime, Docker):
        folder = runtime.store.locate()
    else:
        folder = image_cache(site)
        make_folder(folder)
    if not folder:
        return f"this node does not see {runtime.program}'s store, so its free space is unknown"
    free = shutil.disk_usage(folder).free
    found = f"{folder} has {free / 2**30:.1f} GiB free for images"
    if free < site.min_free_bytes:
        reason = f"{found}, and `min_free_disk` is {site.min_free_bytes / 2**30:.1f} GiB"
        raise GateError(CauseKind.DISK_FULL, reason)
    return found

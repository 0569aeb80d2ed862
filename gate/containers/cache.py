"""The folder of images that all nodes share, and how long its entries stay."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import temporary_folder
from gate.core.plan import NodeSite

FOLDER = "images"
# An image that was used since then may be a running job's, so nothing removes it.
IN_USE_SECONDS = 86400.0
# The archive of a pulled image only spares the registry, and there may be a new one each night.
PULLED, _PULLED_SECONDS = "pulled-", 2 * 86400.0
# The other entries are a few lines of text. A draft is what a killed job left.
_LARGE = (PULLED, "prepared-", "sha256-", ".draft-")


def image_cache(site: NodeSite) -> Path:
    """Return the folder for images that all nodes share."""
    if not site.shared_cache:
        reason = "this image needs a shared cache, and the cluster names none"
        raise GateError(CauseKind.STORAGE, reason)
    return Path(site.shared_cache) / FOLDER


def mark_used(entry: Path) -> None:
    """Start an entry's time anew, if it exists and this user may."""
    with suppress(OSError):
        os.utime(entry)


def find_unused(folder: Path, seconds: float) -> list[Path]:
    """Return the images in the cache's folder that no run has used for this long."""
    unused = []
    for entry in sorted(folder.glob("*")):
        keep = min(seconds, _PULLED_SECONDS) if entry.name.startswith(PULLED) else seconds
        with suppress(OSError):  # another job has just removed it
            idle = time.time() - entry.stat().st_mtime
            if entry.name.startswith(_LARGE) and idle > max(keep, IN_USE_SECONDS):
                unused.append(entry)
    return unused


def remove_entry(entry: Path) -> None:
    """Remove an entry, after moving it aside so that no node finds half of it."""
    with suppress(FileNotFoundError), temporary_folder(entry.parent) as aside:
        entry.rename(aside / entry.name)


def remove_unused(site: NodeSite) -> None:
    """Remove the images that have outlived `keep_images`. Failing at that stops no run."""
    with suppress(OSError):
        for entry in find_unused(image_cache(site), site.keep_images_seconds):
            with suppress(OSError):  # it may be another user's
                remove_entry(entry)

"""Cache entries that appear whole or not at all, so that nodes and runs need no lock."""

from __future__ import annotations

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable

from gate.core.errors import GateError
from gate.core.plan import NodeSite


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def image_cache(site: NodeSite) -> Path:
    if not site.shared_cache:
        raise GateError("storage", "this image needs a shared cache, and the cluster names none")
    return Path(site.shared_cache) / "images"


def discard(folder: Path) -> None:
    """Removes a folder, also one in which an overlay left a folder with no permissions."""

    def unlock(_: object, path: str, __: object) -> None:
        with suppress(OSError):
            if not Path(path).is_symlink():
                Path(path).chmod(0o700)

    shutil.rmtree(folder, onerror=unlock)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    draft = parent / f".draft-{uuid.uuid4().hex[:12]}"
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        discard(draft)


def publish(draft: Path, folder: Path) -> Path:
    """Where several made the same entry, the first one stands."""
    try:
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    return folder


def made_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    if not folder.is_dir():
        with draft_in(folder.parent) as draft:
            fill(draft)
            publish(draft, folder)
    return folder

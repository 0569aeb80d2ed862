"""Gets a build ready on one node, before its first launch."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from gate.allocation.containers.replacing import Replacement, replacement
from gate.allocation.containers.runtimes import runtime_of
from gate.allocation.containers.survey import Copy, survey
from gate.model.build import Build
from gate.model.errors import GateError
from gate.model.nodes import Mount, NodeSite

LIBRARY = "librccl.so"

# PyTorch, rccl-tests, a network plugin or a build script reads these.
_READ_BY_OTHERS = (
    r"[NR]CCL_((TESTS|OFI)_\w+|ASYNC_ERROR_HANDLING|AVOID_RECORD_STREAMS|BLOCKING_WAIT"
    r"|DESYNC_DEBUG|ENABLE_TIMING|HOME|ROOT|VERSION)"
)


@dataclass(frozen=True)
class Staged:
    image: str  # what to run
    digest: str  # of the base image
    image_id: str  # equal on all nodes
    mounts: tuple[Mount, ...] = ()
    hashes: tuple[str, ...] = ()  # of each copy of the library, as the container sees it
    version: Optional[str] = None
    commit: Optional[str] = None
    warnings: tuple[str, ...] = ()


def stage(
    site: NodeSite,
    build: Build,
    folder: Path,
    tools: Path,
    leader: bool,
    variables: Sequence[str] = (),
) -> Staged:
    """The leader goes first and alone: it pins the digest and fills the shared cache.

    `folder` is on local scratch. `variables` are the names that the launch sets.
    """
    if not build.image:
        raise GateError("image", f"the build {build.label} has no image")
    library = build.library
    name = library.name if library else LIBRARY
    try:
        image = runtime_of(site).hold(site, build.image, leader)
        found = survey(site, image, name, folder)
        if library and not found.copies:
            raise GateError("library", f"{build.image.reference} has no {name} to replace")
        seen = Replacement((), found.copies, ())
        if library:
            seen = replacement(site, image, found, library, folder, tools)
    except OSError as error:
        raise GateError("storage", f"cannot stage {build.label}: {error}") from error
    unknown = _unknown_variables([*variables, *build.env], seen.copies, found.plugin_variables)
    return Staged(
        image=image.image,
        digest=image.digest,
        image_id=image.image_id,
        mounts=seen.mounts,
        hashes=tuple(copy.sha256 for copy in seen.copies),
        version=_agreed(copy.elf.version for copy in seen.copies),
        commit=_agreed(copy.elf.commit for copy in seen.copies),
        warnings=(*image.warnings, *seen.warnings, *unknown),
    )


def _agreed(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _unknown_variables(
    names: Sequence[str], copies: Sequence[Copy], plugins: Sequence[str]
) -> list[str]:
    """RCCL's macros join the prefix to a name when compiling, so the file holds each whole."""
    known = {name for copy in copies for name in copy.elf.variables}.union(plugins)
    warnings = []
    for name in sorted(set(names) - known) if copies else []:
        if name.startswith(("NCCL_", "RCCL_")) and not re.fullmatch(_READ_BY_OTHERS, name):
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
            hint = f"; it has {near[0]}" if near else ""
            warnings.append(f"{name} is set, but the library does not contain that name{hint}")
    return warnings

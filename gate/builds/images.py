"""From `image:REF` to one image, pinned by its digest where that can be done from here."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from gate.builds.spec import DAY, day_in, is_pattern, missing, newest, wrong
from gate.containers import references, registry
from gate.containers.references import Reference
from gate.core.errors import GateError
from gate.core.plan import NodeSite

_FILE_RUNTIMES = {".sif": ("apptainer",), ".sqsh": ("apptainer", "pyxis")}


@dataclass(frozen=True)
class FoundImage:
    reference: str
    digest: str | None
    pinned: str
    made: float | None = None
    unresolved: str | None = None


def find_image(text: str, site: NodeSite, base: Path, offline: bool) -> FoundImage:
    path, pin, digest = text.rpartition("@sha256:")
    if references.is_file(path if pin else text):
        return _file(path if pin else text, f"sha256:{digest}" if pin else None, site, base)
    text = text.removeprefix("docker://")
    image = _parsed(text)
    if is_pattern(image.tag) and not image.digest:
        if offline:
            return FoundImage(text, None, text, unresolved=f"the newest tag of {text}")
        tag, day = _newest_tag(image, site)
        return replace(_pinned(f"{image.name}:{tag}", replace(image, tag=tag), site), made=day)
    if offline or image.local:
        return _unpinned(text, image, None if image.digest else "no registry was asked")
    return _pinned(text, image, site)


def _parsed(text: str) -> Reference:
    try:
        image = references.parse(text)
    except ValueError as error:
        forms = "REPOSITORY:TAG, REPOSITORY@sha256:DIGEST, or a .sif or .sqsh file"
        raise wrong(str(error), f"write {forms}; a repository has no capitals") from error
    if "*" in image.tag and DAY not in image.tag:
        raise wrong(f"nothing says which tag of {text} is newest", "put YYYYMMDD where the day is")
    return image


def _pinned(text: str, image: Reference, site: NodeSite) -> FoundImage:
    try:
        digest = registry.digest_of(site, image)
    except GateError as error:
        return _unpinned(text, image, None if image.digest else str(error))
    if not digest:
        return _unpinned(text, image, f"{image.host} does not have it")
    return FoundImage(text, digest, f"{image.name}@{digest}")


def _unpinned(text: str, image: Reference, reason: str | None) -> FoundImage:
    """The nodes may reach a registry that this host does not, or hold the image already."""
    sequel = "the nodes must hold it" if image.digest else "the first node pins it"
    unresolved = reason and f"the digest of {text}: {reason}, so {sequel}"
    return FoundImage(text, image.digest, text, unresolved=unresolved)


def _newest_tag(image: Reference, site: NodeSite) -> tuple[str, float]:
    days = {tag: day for tag in registry.tags_of(site, image) if (day := day_in(tag, image.tag))}
    if not days:
        raise missing(
            f"{image.name} has no tag like {image.tag}", "check the pattern against its tags"
        )
    # Among one day's tags, build 10 follows build 9.
    tag = max(days, key=lambda tag: (days[tag], [int(n) for n in re.findall(r"\d+", tag)], tag))
    return tag, days[tag]


def _file(text: str, digest: str | None, site: NodeSite, base: Path) -> FoundImage:
    runtimes = _FILE_RUNTIMES[Path(text).suffix]
    if site.runtime not in runtimes:
        raise wrong(
            f"{text} is an image file, which the runtime {site.runtime} cannot start",
            f"name an image in a registry, or use {' or '.join(runtimes)}",
        )
    if digest and not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise wrong(f"{digest} is not a digest", "give all 64 digits")
    file = newest(text, base)
    pinned = f"{file}@{digest}" if digest else str(file)
    unresolved = None if digest else f"the hash of {file}: the first node reads it"
    return FoundImage(str(file), digest, pinned, file.stat().st_mtime, unresolved)

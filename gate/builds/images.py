"""Finds the image that `image:REF` names, and pins it by its digest where this host can."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from gate.builds.patterns import day_in, is_pattern, newest_match, numbers_in
from gate.builds.spec import join_digest, missing_build, spec_error, split_digest
from gate.containers import references, registry
from gate.containers.references import Reference
from gate.core.errors import GateError
from gate.core.naming import DAY
from gate.core.plan import NodeSite

_FILE_RUNTIMES = {".sif": ("apptainer",), ".sqsh": ("apptainer", "pyxis")}


@dataclass(frozen=True)
class FoundImage:
    reference: str
    digest: str | None
    pinned: str  # names exactly this image again, as far as that is known
    made: float | None = None
    unresolved: str | None = None  # what is left for the nodes to find out
    match: str | None = None  # of a pattern, as it would be typed


def find_image(text: str, site: NodeSite, base: Path, offline: bool) -> FoundImage:
    """Find the image that a name, a dated pattern or a file means. Offline, ask no registry."""
    name, digest = split_digest(text)
    if references.is_file(name):
        return _find_file(name, digest, site, base)
    text = text.removeprefix("docker://")
    image = _parse_reference(text)
    if is_pattern(image.tag) and not image.digest:
        if offline:
            return FoundImage(text, None, text, unresolved=f"the newest tag of {text}")
        *_, tag = _list_tags(image, site)
        found = _pin(f"{image.name}:{tag}", replace(image, tag=tag), site)
        return replace(found, made=day_in(tag, image.tag), match=found.reference)
    if offline or image.local:
        return _leave_unpinned(text, image, None if image.digest else "no registry was asked")
    return _pin(text, image, site)


def list_tagged(pattern: str, site: NodeSite) -> list[str]:
    """List the images whose tags fit a dated pattern, oldest first."""
    image = _parse_reference(pattern)
    return [f"{image.name}:{tag}" for tag in _list_tags(image, site)]


def _parse_reference(text: str) -> Reference:
    try:
        image = references.parse(text)
    except ValueError as error:
        forms = "REPOSITORY:TAG, REPOSITORY@sha256:DIGEST, or a .sif or .sqsh file"
        raise spec_error(str(error), f"write {forms}; a repository has no capitals") from error
    if "*" in image.tag and DAY not in image.tag:
        cause = f"nothing says which tag of {text} is newest"
        raise spec_error(cause, "put YYYYMMDD where the day is")
    return image


def _pin(text: str, image: Reference, site: NodeSite) -> FoundImage:
    try:
        digest = registry.fetch_digest(site, image)
    except GateError as error:
        return _leave_unpinned(text, image, None if image.digest else str(error))
    if not digest:
        return _leave_unpinned(text, image, f"{image.host} does not have it")
    return FoundImage(text, digest, join_digest(image.name, digest))


def _leave_unpinned(text: str, image: Reference, reason: str | None) -> FoundImage:
    """Leave the pinning to the nodes, which may reach the registry or have the image already."""
    consequence = "the nodes must hold it" if image.digest else "the first node pins it"
    unresolved = reason and f"the digest of {text}: {reason}, so {consequence}"
    return FoundImage(text, image.digest, text, unresolved=unresolved)


def _list_tags(image: Reference, site: NodeSite) -> list[str]:
    """List the tags that fit the pattern, by their days. There is at least one."""
    days = {tag: day for tag in registry.fetch_tags(site, image) if (day := day_in(tag, image.tag))}
    if not days:
        cause = f"{image.name} has no tag like {image.tag}"
        raise missing_build(cause, "check the pattern against its tags")
    return sorted(days, key=lambda tag: (days[tag], numbers_in(tag), tag))


def _find_file(text: str, digest: str | None, site: NodeSite, base: Path) -> FoundImage:
    runtimes = _FILE_RUNTIMES[Path(text).suffix]
    if site.runtime not in runtimes:
        cause = f"{text} is an image file, which the runtime {site.runtime} cannot start"
        raise spec_error(cause, f"name an image in a registry, or use {' or '.join(runtimes)}")
    if digest and not re.fullmatch(references.DIGEST, digest):
        raise spec_error(f"{digest} is not a digest", "give all 64 digits")
    match = newest_match(text, base)
    file = (base / match).resolve()
    pinned = join_digest(str(file), digest)
    unresolved = None if digest else f"the hash of {file}: the first node reads it"
    typed = join_digest(match, digest)
    return FoundImage(str(file), digest, pinned, file.stat().st_mtime, unresolved, typed)

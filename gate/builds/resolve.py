"""From the specs that a user types to a pinned build."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gate.builds.spec import MissingBuild, wrong
from gate.core.plan import Build, Image, ImageRecipe, NodeSite

__all__ = ["SET_BY_GATE", "MissingBuild", "resolve_build"]

SET_BY_GATE = frozenset(
    {"NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "GPUS_PER_NODE"}
    | {"GATE_STEPS", "GATE_OUTPUT", "NCCL_DEBUG_FILE"}
)
_KINDS = "write stock, env:NAME=VALUE, lib:PATH or image:REF"


def resolve_build(
    specs: Sequence[str],
    *,
    default_image: str | None,
    recipe: ImageRecipe | None,
    site: NodeSite,
    home: Path,
    base: Path,
    offline: bool = False,
    store: bool = True,
) -> tuple[Build, list[str]]:
    """The build, and what was left unresolved. With `store` off, nothing is kept."""
    given = _by_kind(specs)
    env = _variables(given["env"], site)
    image, library = _single(given, "image") or default_image, _single(given, "lib")
    if library and not image:
        raise wrong(
            f"lib:{library} replaces a library in an image, and this workload has none",
            "add image:REF to the build, or `image` to the workload",
        )
    pinned = tuple(f"env:{name}={value}" for name, value in env.items())
    build = Build(tuple(specs) or ("stock",), pinned, env)
    if library:
        build = _with_library(build, library, home, base, store)
    if not image:
        return replace(build, pinned=pinned or ("stock",)), []

    from gate.builds.images import find_image

    found = find_image(image, site, base, offline)
    build = replace(
        build,
        image=Image(found.reference, found.digest, recipe),
        pinned=(f"image:{found.pinned}", *build.pinned),
        made=build.made or found.made,
    )
    return build, [found.unresolved] if found.unresolved else []


def _with_library(build: Build, text: str, home: Path, base: Path, store: bool) -> Build:
    from gate.builds.libraries import find_library

    library, made = find_library(text, home, base, store)
    pinned = (f"lib:sha256:{Path(library.folder).name}", *build.pinned)
    return replace(build, library=library, made=made, pinned=pinned)


def _by_kind(specs: Sequence[str]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {"env": [], "lib": [], "image": []}
    for spec in specs:
        if spec.strip() == "stock":
            continue
        kind, _, text = spec.lstrip().partition(":")
        if kind not in given:
            raise wrong(f"{spec.partition('=')[0]!r} is not a kind of build", _KINDS)
        if not text.strip():
            raise wrong(f"{spec!r} names nothing", _KINDS)
        given[kind].append(text if kind == "env" else text.strip())
    return given


def _single(given: dict[str, list[str]], kind: str) -> str | None:
    texts = sorted(set(given[kind]))
    if len(texts) > 1:
        named = " and ".join(f"{kind}:{text}" for text in texts)
        raise wrong(f"one side has {named}", f"give each side one {kind}: at most")
    return texts[0] if texts else None


def _variables(assignments: Sequence[str], site: NodeSite) -> dict[str, str]:
    env: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = assignment.lstrip().partition("=")
        if not equals or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise wrong(f"env:{name} does not set a variable", "write env:NAME=VALUE")
        if name in site.secrets:
            raise wrong(
                f"{name} is a secret, and a build is written into every report",
                f"export {name} in the shell; it is passed by name",
            )
        if name in SET_BY_GATE:
            raise wrong(f"the gate sets {name} itself", f"leave env:{name} out")
        if env.setdefault(name, value) != value:
            raise wrong(f"one side gives {name} two values", "keep one of them")
    return env

"""Turns the specs that a user types into a pinned build."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gate.builds.patterns import expand_user, newest_match
from gate.builds.series import find_origin
from gate.builds.spec import (
    STOCK,
    BuildSpec,
    by_hash,
    combine_specs,
    parse_label,
    parse_spec,
    public_specs,
    spec_error,
)
from gate.builds.urls import Downloads, is_url
from gate.core.plan import Build, Image, ImageRecipe, NodeSite, Origin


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
    downloads: Downloads | None = None,
) -> tuple[Build, list[str]]:
    """Find the build's library and image; return the build, and what could not be pinned here.

    Relative paths start at `base`. With `store` off, the library is not copied into `home`.
    """
    given = combine_specs(specs, site.secrets)
    image = given.image or default_image
    if given.library and not image:
        raise spec_error(
            f"{BuildSpec(library=given.library).public} replaces a library in an image, "
            "and this workload has none",
            "add image:REF to the build, or `image` to the workload",
        )
    pinned = BuildSpec(given.variables)
    build = Build(public_specs(specs) or (STOCK,), pinned.texts(), given.variables)
    if not image:
        return build, []

    # A run with no image starts faster without the containers' code.
    from gate.builds.images import find_image
    from gate.builds.libraries import find_library, stand_in_for

    library = made = None
    unresolved = []
    matched = match_library(given, base)
    if offline and is_url(given.library):
        library = stand_in_for(given, home, site)
        unresolved.append(f"the library: {given.public.library} is not downloaded")
    elif given.library:
        library, made = find_library(matched, home, base, store, site, downloads)
    if library:
        pinned = replace(pinned, library=by_hash(Path(library.folder).name))
    found = find_image(image, site, base, offline)
    matched = replace(matched, image=found.match or image)
    resolved, origin = name_build(build.specs, matched, base, default_image)
    build = replace(
        build,
        resolved=resolved,
        origin=origin,
        pinned=replace(pinned, image=found.pinned).texts(),
        image=Image(found.reference, found.digest, recipe),
        library=library,
        made=made or found.made,
    )
    return build, [*unresolved, found.unresolved] if found.unresolved else unresolved


def match_library(spec: BuildSpec, base: Path) -> BuildSpec:
    """Return the spec with the newest match in place of its library's pattern."""
    if not spec.library or spec.library_hash is not None or is_url(spec.library):
        return spec
    return replace(spec, library=newest_match(spec.library, base))


def name_build(
    specs: Sequence[str], matched: BuildSpec, base: Path, default_image: str | None = None
) -> tuple[tuple[str, ...], Origin | None]:
    """Return the specs with the library and the image that they matched, and the build's origin.

    That is its library's, or else its image's. The workload's image names only a build without
    a library, and is no series to search.
    """
    resolved, origins, matched = list(public_specs(specs)), {}, matched.public
    for at, spec in enumerate(map(parse_spec, public_specs(specs))):
        if spec.library_hash is None and (typed := spec.library or spec.image):
            match = BuildSpec(library=matched.library) if spec.library else _image_of(matched)
            origins[bool(spec.library)] = find_origin(spec, match, base)
            if expand_user(typed) != (match.library or match.image):
                resolved[at] = str(match)
    if not origins and not matched.library and default_image:
        stock = find_origin(BuildSpec(image=default_image), _image_of(matched), base)
        return tuple(resolved), stock and Origin(stock.name)
    return tuple(resolved), origins.get(True) or origins.get(False)


def _image_of(spec: BuildSpec) -> BuildSpec:
    return BuildSpec(image=spec.image)


def lay_over(accepted: Build, own: Build) -> Build:
    """Give a build the accepted library and variables that it does not replace, also in its label.

    `own` has the accepted image already, unless it names another.
    """
    named, under = parse_label(accepted.label), combine_specs(accepted.pinned)
    over = combine_specs(own.pinned)
    names_image = combine_specs(own.specs).image is not None
    kept = BuildSpec(
        {name: value for name, value in accepted.env.items() if name not in own.env},
        library=None if own.library else named.library or under.library,
        image=None if names_image else named.image,
    )
    env = accepted.env | own.env
    under_own = () if kept == BuildSpec() else kept.texts()
    return replace(
        own,
        specs=(*under_own, *own.specs),
        resolved=(*under_own, *(own.resolved or own.specs)),
        origin=own.origin if own.library or names_image else None,
        pinned=BuildSpec(env, over.library or under.library, over.image).texts(),
        env=env,
        library=own.library or accepted.library,
        workload_image=own.workload_image if names_image else accepted.workload_image,
    )

"""Turns the specs that a user types into a pinned build."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gate.builds.spec import STOCK, BuildSpec, by_hash, combine_specs, parse_label, spec_error
from gate.core.plan import Build, Image, ImageRecipe, NodeSite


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
    """Find the build's library and image; return the build, and what could not be pinned here.

    Relative paths start at `base`. With `store` off, the library is not copied into `home`.
    """
    given = combine_specs(specs, site.secrets)
    image = given.image or default_image
    if given.library and not image:
        raise spec_error(
            f"{BuildSpec(library=given.library)} replaces a library in an image, "
            "and this workload has none",
            "add image:REF to the build, or `image` to the workload",
        )
    pinned = BuildSpec(given.variables)
    build = Build(tuple(specs) or (STOCK,), pinned.texts(), given.variables)
    if not image:
        return build, []

    # A run with no image starts faster without the containers' code.
    from gate.builds.images import find_image
    from gate.builds.libraries import find_library

    library = made = None
    if given.library:
        library, made = find_library(given, home, base, store, site)
        pinned = replace(pinned, library=by_hash(Path(library.folder).name))
    found = find_image(image, site, base, offline)
    build = replace(
        build,
        pinned=replace(pinned, image=found.pinned).texts(),
        image=Image(found.reference, found.digest, recipe),
        library=library,
        made=made or found.made,
    )
    return build, [found.unresolved] if found.unresolved else []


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
    return replace(
        own,
        specs=own.specs if kept == BuildSpec() else (*kept.texts(), *own.specs),
        pinned=BuildSpec(env, over.library or under.library, over.image).texts(),
        env=env,
        library=own.library or accepted.library,
        workload_image=own.workload_image if names_image else accepted.workload_image,
    )

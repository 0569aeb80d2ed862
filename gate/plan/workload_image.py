"""Notices when a workload's `image` is no longer the one that its accepted baseline pins."""

import shlex
from contextlib import suppress

from gate.builds.spec import BuildSpec, combine_specs, parse_label, split_digest
from gate.config.site import Site
from gate.config.workload import Workload
from gate.core.errors import GateError, InputError
from gate.core.plan import Image, NodeSite
from gate.plan.request import workload_reference
from gate.store.home import Accepted, Home, newest_results

NO_EFFECT = "the workload's `image` has no effect"


def stock_image(workload: Workload) -> str:
    """Return the workload's image, a file by its whole path; empty if it has none."""
    image = workload.image or ""
    return str(workload.beside("image", image)) if image.endswith((".sif", ".sqsh")) else image


def _repository(image: str) -> str:
    """Return an image's name without its tag and digest."""
    path, slash, name = split_digest(image)[0].rpartition("/")
    return path + slash + name.partition(":")[0]


def image_when_accepted(home: Home, accepted: Accepted) -> str | None:
    """Return the workload's image when the accepted one was chosen, or None if nothing says."""
    if accepted.workload_image is not None:
        return accepted.workload_image
    with suppress(OSError, GateError):
        if (recorded := home.folder(accepted.run).plan().builds[1].workload_image) is not None:
            return recorded
    # Format 1 shows it only where a side ran it by its name.
    for result in newest_results(home, accepted.workload):
        if result.run <= accepted.run and result.cluster == accepted.cluster:
            for side in filter(None, (result.candidate, result.baseline)):
                is_stock = not parse_label(side.label).image
                if is_stock and side.image and not split_digest(side.image)[1]:
                    return side.image
    return None


def warn_of_unused_image(
    site: Site, home: Home, workload: Workload, accepted: Accepted, nodes: NodeSite, offline: bool
) -> list[str]:
    """Say if the workload's image has changed to no effect, and how to judge the upgrade."""
    pinned, stock = combine_specs(accepted.build).image, stock_image(workload)
    if not pinned:
        return []
    chosen, then = parse_label(accepted.label).image, image_when_accepted(home, accepted)
    typed = parse_label(accepted.given or accepted.label).image
    if typed and typed != stock and then == stock:
        return []  # another image was accepted on purpose
    now = _look_up(stock, site, nodes, offline)
    name, digest = split_digest(pinned)
    if now.digest and digest:
        unchanged = now.digest == digest
    elif known_as := chosen or then:
        unchanged = now.reference in (name, known_as)
    else:
        unchanged = _repository(now.reference) == _repository(name)
    if unchanged:
        return []
    reference = workload_reference(site, workload)
    command = ["gate", "run", reference, "--cluster", accepted.cluster, "--candidate"]
    command.append(str(BuildSpec(image=stock)))
    return [
        f"{NO_EFFECT}: it is now {now.reference or 'unset'}, and the accepted baseline pins "
        f"{pinned}. Judge the upgrade with `{shlex.join(command)}`, and accept that run "
        "(`--candidate stock` also drops any accepted library and variables)"
    ]


def _look_up(image: str, site: Site, nodes: NodeSite, offline: bool) -> Image:
    """Find what an image's name means today. A failure must not stop a run that does not use it."""
    # Imported late, as in `resolve_build`.
    from gate.builds.images import find_image

    try:
        found = find_image(image, nodes, site.root, offline)
    except (InputError, GateError):
        return Image(image)
    return Image(found.reference, found.digest)

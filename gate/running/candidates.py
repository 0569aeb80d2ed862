"""The candidate that gate.yaml names: which it is, whether it is fresh, and holding it still."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gate.builds.errors import MissingBuild
from gate.config.cluster import Cluster
from gate.config.site import Site
from gate.config.workload import Workload
from gate.model.build import Image
from gate.model.durations import spoken
from gate.model.errors import GateError
from gate.records.home import Home
from gate.running.cluster_access import node_site
from gate.running.request import HeldCandidate


def site_candidate(site: Site, workload: Workload, given: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The workload's own, or else the one `given` to a schedule, or else the site's."""
    specs = site.builds.workloads.get(workload.name) or given or site.builds.candidate
    # The site's nightly library or image is for GPUs; a run with no image cannot take it.
    for_images = any(spec.startswith(("lib:", "image:")) for spec in specs)
    return () if workload.scaled_down and for_images else specs


@contextmanager
def missing_as_error() -> Iterator[None]:
    """A build pipeline that delivered nothing is a fault, not wrong input."""
    try:
        yield
    except MissingBuild as error:
        cause = f"the candidate is missing: {error.findings[0].cause}"
        raise GateError("candidate_missing", cause) from error


def refuse_stale(site: Site, label: str, made: float | None) -> None:
    age, most = time.time() - made if made else 0, site.builds.max_age
    if most and age > most:
        cause = f"the candidate {label} is {spoken(age)} old, and `max_age` is {spoken(most)}"
        raise GateError("candidate_stale", cause)


def hold(
    site: Site, home: Home, cluster: Cluster, specs: tuple[str, ...], base: Path
) -> HeldCandidate:
    """Keeps the library by its hash, pins the image, and judges their age now."""
    from gate.builds.images import find_image
    from gate.builds.libraries import find_library

    pinned, image = list(specs), None
    dates: dict[str, tuple[str, float | None]] = {}
    with missing_as_error():
        for at, spec in enumerate(specs):
            kind, _, text = (part.strip() for part in spec.partition(":"))
            if kind == "lib" and text:
                library, kept = find_library(text, home.path, base, store=True)
                pinned[at], dates[kind] = f"lib:sha256:{Path(library.folder).name}", (spec, kept)
            elif kind == "image" and text:
                found = find_image(text, node_site(cluster, home), base, offline=False)
                pinned[at], dates[kind] = f"image:{found.pinned}", (spec, found.made)
                image = Image(found.reference, found.digest)
    # A new library in an old image is a new build.
    label, made = dates.get("lib") or dates.get("image") or ("", None)
    refuse_stale(site, label, made)
    return HeldCandidate(specs, tuple(pinned), image, made)

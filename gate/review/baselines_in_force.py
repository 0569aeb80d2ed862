"""Which build each workload is measured against, and why."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from gate.allocation.containers import references
from gate.builds.libraries import KEPT_FILE
from gate.config.catalog import workload_files
from gate.config.site import Site
from gate.records.accepted import Accepted, accepted_baselines, accepted_file
from gate.records.home import Home
from gate.review.baselines import KEPT_LIBRARY


@dataclass(frozen=True)
class InForce:
    workload: str
    cluster: str
    label: str = "stock"
    build: tuple[str, ...] = ("stock",)
    reason: str = "No build is accepted yet."
    run: str | None = None
    accepted: str | None = None
    by: str | None = None
    file: str | None = None
    exists: bool | None = None  # None where only a registry or the nodes can say
    missing: tuple[str, ...] = ()


def in_force(site: Site, home: Home, workload: str | None, cluster: str | None) -> list[InForce]:
    """Stock is listed for the cluster named, or else for the site's own."""
    found = {
        (each.workload, each.cluster): _described(site, home, each)
        for each in accepted_baselines(site.root)
        if workload in (None, each.workload) and cluster in (None, each.cluster)
    }
    own = [name for name, each in site.clusters.items() if each.configured]
    for name in [workload] if workload else workload_files(site.root):
        for place in [cluster] if cluster else own or [site.default_cluster or "local"]:
            found.setdefault((name, place), InForce(name, place))
    return [found[key] for key in sorted(found)]


def _described(site: Site, home: Home, accepted: Accepted) -> InForce:
    states = {spec: _exists(site, home, spec) for spec in accepted.build}
    missing = tuple(spec for spec, state in states.items() if state is False)
    return InForce(
        **vars(accepted),
        file=str(accepted_file(site.root, accepted.workload, accepted.cluster)),
        exists=False if missing else None if None in states.values() else True,
        missing=missing,
    )


def _exists(site: Site, home: Home, spec: str) -> bool | None:
    if spec.startswith(KEPT_LIBRARY):
        return (home.libraries / spec.removeprefix(KEPT_LIBRARY) / KEPT_FILE).is_file()
    if not spec.startswith("image:"):
        return True
    image = spec.removeprefix("image:").partition("@sha256:")[0]
    return Path(site.root, image).is_file() if references.is_file(image) else None

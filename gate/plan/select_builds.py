"""Which builds a run compares."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.builds.resolve import resolve_build
from gate.builds.spec import MissingBuild
from gate.config.site import Cluster, Site, is_secret
from gate.config.workload import Workload
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError, input_error
from gate.core.plan import Build, Image, ImageRecipe, NodeSite
from gate.plan.request import PinnedCandidate, Request, node_site
from gate.plan.scenario import Scenario
from gate.store.home import Home, load_accepted


@dataclass
class BuildResolver:
    site: Site
    home: Home
    scenario: Scenario
    node_site: NodeSite
    recipe: ImageRecipe | None = None
    offline: bool = False
    store: bool = True
    notes: list[str] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)

    def builds(self, request: Request) -> tuple[Build, ...]:
        baseline = self._baseline(request)
        if request.bisect:
            others = (self.resolve(specs, Path.cwd(), baseline) for specs in request.bisect)
            return (baseline, *others)
        return baseline, self._candidate(request, baseline)

    def _baseline(self, request: Request) -> Build:
        if request.baseline:
            return self.resolve(request.baseline, Path.cwd())
        workload, cluster = self.scenario.workload.name, self.scenario.cluster.name
        accepted = load_accepted(self.site.root, workload, cluster)
        if accepted is None:
            self.notes.append("No build is accepted yet, so the baseline is stock.")
            return self.resolve(("stock",), self.site.root)
        self.notes.append(f"The baseline was accepted on {accepted.accepted}: {accepted.reason}")
        try:
            return replace(self.resolve(accepted.build, self.site.root), specs=(accepted.label,))
        except MissingBuild as error:
            cause = f"the accepted baseline is gone: {error.findings[0].cause}"
            raise GateError(CauseKind.BASELINE_MISSING, cause) from error

    def _candidate(self, request: Request, baseline: Build) -> Build:
        if request.candidate:
            return self.resolve(request.candidate, Path.cwd(), baseline)
        held = request.held
        if held is None:
            specs = site_candidate(self.site, self.scenario.workload)
            if not specs:
                return baseline
            with missing_as_error():
                build = self.resolve(specs, self.site.root, baseline)
            refuse_stale(self.site, build.label, build.made)
            return build
        if not held.specs:
            return baseline
        with missing_as_error():
            build = self.resolve(held.pinned, self.site.root, baseline)
        if held.image and build.image and build.image != baseline.image:
            build = replace(build, image=replace(held.image, recipe=self.recipe))
        return replace(build, specs=held.specs, made=held.made)

    def resolve(self, specs: Sequence[str], base: Path, baseline: Build | None = None) -> Build:
        """Relative paths start at `base`."""
        for name in (spec[4:].partition("=")[0] for spec in specs if spec.startswith("env:")):
            if is_secret(name, self.node_site.secrets):
                cause = f"{name} is a secret, and a build is written into every record"
                raise input_error("build", cause, "export it, and list it under `secrets`")
        build, unresolved = resolve_build(
            specs,
            default_image=self._stock_image(specs, baseline),
            recipe=self.recipe,
            site=self.node_site,
            home=self.home.path,
            base=base,
            offline=self.offline,
            store=self.store,
        )
        self.unresolved += unresolved
        if baseline and baseline.image and build.image and build.image.digest:
            same = build.image.digest == baseline.image.digest
            return replace(build, image=baseline.image) if same else build
        return build

    def _stock_image(self, specs: Sequence[str], baseline: Build | None) -> str | None:
        """A library or a variable is tried in the baseline's own copy of the stock image."""
        workload = self.scenario.workload
        if not workload.image:
            return None
        if baseline and baseline.image and not _names_an_image(baseline) and "stock" not in specs:
            pinned = next(spec for spec in baseline.pinned if spec.startswith("image:"))
            if pinned.removeprefix("image:").startswith(_repository(workload.image)):
                return pinned.removeprefix("image:")
        is_file = workload.image.endswith((".sif", ".sqsh"))
        return str(workload.beside("image", workload.image)) if is_file else workload.image


def _names_an_image(build: Build) -> bool:
    return any(word.startswith("image:") for word in build.label.split())


def _repository(image: str) -> str:
    path, slash, name = image.partition("@")[0].rpartition("/")
    return path + slash + name.partition(":")[0]


# The candidate that gate.yaml names: which it is, whether it is fresh, and holding it still.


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
        raise GateError(CauseKind.CANDIDATE_MISSING, cause) from error


def refuse_stale(site: Site, label: str, made: float | None) -> None:
    age, most = time.time() - made if made else 0, site.builds.max_age
    if most and age > most:
        old, limit = format_duration(age), format_duration(most)
        cause = f"the candidate {label} is {old} old, and `max_age` is {limit}"
        raise GateError(CauseKind.CANDIDATE_STALE, cause)


def pin_candidate(
    site: Site, home: Home, cluster: Cluster, specs: tuple[str, ...], base: Path
) -> PinnedCandidate:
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
    return PinnedCandidate(specs, tuple(pinned), image, made)

"""Chooses the builds that a run compares."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gate.builds.ranges import Listed
from gate.builds.resolve import lay_over, match_library, name_build, resolve_build
from gate.builds.spec import (
    STOCK,
    BuildSpec,
    MissingBuild,
    by_hash,
    combine_specs,
    parse_label,
    parse_spec,
    public_specs,
)
from gate.builds.urls import Downloads
from gate.config.site import Cluster, Site
from gate.config.workload import Workload
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError, InputError, input_error
from gate.core.plan import Build, Image, ImageRecipe, NodeSite, Origin
from gate.plan.bisect_builds import BuildLister
from gate.plan.request import PinnedCandidate, Request, node_site
from gate.plan.scenario import Scenario
from gate.plan.sweep_builds import check_size
from gate.plan.workload_image import image_when_accepted, stock_image, warn_of_unused_image
from gate.store.home import Accepted, Home, load_accepted

_HIDDEN_RCCL = (
    "the candidate keeps the accepted library, which hides its image's own RCCL; "
    "add the spec `stock` to judge the image alone"
)


@dataclass
class BuildResolver:
    """Resolves one run's builds, and collects notes, warnings and what is left unpinned."""

    site: Site
    home: Home
    scenario: Scenario
    node_site: NodeSite
    recipe: ImageRecipe | None = None
    offline: bool = False
    store: bool = True
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)
    accepted: Accepted | None = None  # where that is the baseline

    @cached_property
    def _downloads(self) -> Downloads:
        return Downloads(self.site.builds.tokens)

    @cached_property
    def _lister(self) -> BuildLister:
        return BuildLister(self.site, self.home, self.scenario, self.node_site, Path.cwd())

    def builds(self, request: Request) -> tuple[Build, ...]:
        """Return the baseline, and then the candidate, or those of a bisect or a sweep."""
        if request.bisect:
            return self._choose_for_bisect(request)
        baseline = self._choose_baseline(request)
        if request.sweep:
            swept = self._choose_for_sweep(request, baseline)
            return baseline, *(self._put_on_baseline(each, baseline) for each in swept)
        return baseline, self._put_on_baseline(self._choose_candidate(request, baseline), baseline)

    def _put_on_baseline(self, candidate: Build | None, baseline: Build) -> Build:
        """Return the candidate with what it keeps of an accepted baseline."""
        workload = self.scenario.workload
        own = combine_specs(candidate.specs if candidate else ())
        judges_stock = own.image == stock_image(workload) or (own.stock and not own.image)
        if self.accepted and not judges_stock:
            self.warnings += warn_of_unused_image(
                self.site, self.home, workload, self.accepted, self.node_site, self.offline
            )
        if candidate is None:
            return baseline
        if own.stock or not self.accepted:
            return candidate
        if own.image and baseline.library and not own.library:
            self.warnings.append(_HIDDEN_RCCL)
        return lay_over(baseline, candidate)

    def _choose_for_bisect(self, request: Request) -> tuple[Build, ...]:
        arguments = [*filter(None, [request.baseline]), *request.bisect]
        builds = self._resolve_all(self._lister.expand(arguments))
        if len(builds) < 2:
            cause = "; ".join(("there are fewer than two builds", *self.warnings[:1]))
            raise input_error("bisect", cause, "list them from good to bad, or give GOOD..BAD")
        return tuple(builds)

    def _choose_for_sweep(self, request: Request, baseline: Build) -> list[Build]:
        """Resolve each candidate once, with every match of its pattern or range."""
        listed: list[Listed] = []
        for specs in request.sweep:
            # Values that are tried on the baseline take its one match of a pattern.
            named = {spec for spec in specs if not parse_spec(spec).variables}
            is_baseline = named <= set(request.baseline)
            listed += [Listed(specs, Path.cwd())] if is_baseline else self._lister.expand([specs])
        check_size(len(listed))
        resolved = self._resolve_all(listed, baseline)
        builds = {
            (frozenset(each.resolved or each.specs), each.identity): each for each in resolved
        }
        if not builds:
            raise input_error("sweep", self.warnings[-1], "check the pattern")
        return list(builds.values())

    def _resolve_all(self, wanted: list[Listed], baseline: Build | None = None) -> list[Build]:
        """Resolve builds; the first is the baseline by default. A match with none is left out."""
        builds: list[Build] = []
        for listed in wanted:
            try:
                builds.append(self._resolve_listed(listed, baseline or next(iter(builds), None)))
            except InputError as error:
                combine_specs(listed.specs, self.node_site.secrets)  # wrong for every match
                if not listed.optional:
                    raise
                self.warnings.append(f"a build is left out: {error.findings[0].cause}")
        return builds

    def _resolve_listed(self, listed: Listed, baseline: Build | None) -> Build:
        build = self.resolve(listed.specs, listed.base, baseline, listed.image)
        return replace(build, origin=Origin(listed.name)) if listed.name else build

    def _choose_baseline(self, request: Request) -> Build:
        """Resolve the request's baseline, or else the accepted one, or else stock."""
        if request.baseline:
            return self.resolve(request.baseline, Path.cwd())
        workload, cluster = self.scenario.workload.name, self.scenario.cluster.name
        held = request.held_baselines
        accepted = self.accepted = (
            held[workload] if workload in held else load_accepted(self.site.root, workload, cluster)
        )
        if accepted is None:
            self.notes.append("No build is accepted yet, so the baseline is stock.")
            return self.resolve((STOCK,), self.site.root)
        self.notes.append(f"The baseline was accepted on {accepted.accepted}: {accepted.reason}")
        try:
            build = self.resolve(accepted.build, self.site.root)
        except MissingBuild as error:
            cause = f"the accepted baseline is gone: {error.findings[0].cause}"
            raise GateError(CauseKind.BASELINE_MISSING, cause) from error
        if combine_specs(accepted.build).image:
            build = replace(build, workload_image=image_when_accepted(self.home, accepted))
        origin = Origin(accepted.name) if accepted.name else None
        return replace(build, specs=(accepted.label,), resolved=(), origin=origin)

    def _choose_candidate(self, request: Request, baseline: Build) -> Build | None:
        """Resolve the request's, the schedule's or the site's candidate, if there is one."""
        if request.candidate:
            return self.resolve(request.candidate, Path.cwd(), baseline)
        held = request.held
        specs = held.pinned if held else site_candidate(self.site, self.scenario.workload)
        if not specs:
            return None
        with _missing_as_error():
            build = self.resolve(specs, self.site.root, baseline)
        if held:
            if held.image and build.image and build.image != baseline.image:
                build = replace(build, image=replace(held.image, recipe=self.recipe))
            stock_origin = None if combine_specs(specs).image else build.origin
            typed = public_specs(held.specs)
            build = replace(build, specs=typed, made=held.made, judged_on=held.judged_on)
            build = replace(build, resolved=held.resolved, origin=held.origin or stock_origin)
        elif not all(parse_spec(spec).variables for spec in specs):  # variables have no age
            _refuse_stale(self.site, build.label, build.made)
        return build

    def resolve(
        self,
        specs: Sequence[str],
        base: Path,
        baseline: Build | None = None,
        image: str | None = None,
    ) -> Build:
        """Resolve specs, whose relative paths start at `base`. `image` serves if they name none."""
        build, unresolved = resolve_build(
            specs,
            default_image=image or self._default_image(specs, baseline),
            recipe=self.recipe,
            site=self.node_site,
            home=self.home.path,
            base=base,
            offline=self.offline,
            store=self.store,
            downloads=self._downloads,
        )
        self.unresolved += unresolved
        build = replace(build, workload_image=stock_image(self.scenario.workload))
        digest = build.image.digest if build.image else None
        if digest and baseline and baseline.image and baseline.image.digest == digest:
            return replace(build, image=baseline.image)
        return build

    def _default_image(self, specs: Sequence[str], baseline: Build | None) -> str | None:
        """Return the image for specs that name none: the accepted one, or else the workload's."""
        stock = stock_image(self.scenario.workload) or None
        if baseline is None or any(parse_spec(spec).stock for spec in specs):
            return stock
        pinned = combine_specs(baseline.pinned).image
        if self.accepted:
            return pinned
        # A tag may move, so both sides take the baseline's pin of it.
        is_stock = not parse_label(baseline.label).image
        return pinned if is_stock else stock


def site_candidate(site: Site, workload: Workload, given: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return the specs for this workload, or else those `given` to a schedule, or the site's."""
    specs = site.builds.workloads.get(workload.name) or given or site.builds.candidate
    # The site's nightly library or image is for GPUs; a run with no image cannot take it.
    needs_image = any(s.library is not None or s.image is not None for s in map(parse_spec, specs))
    return () if workload.scaled_down and needs_image else specs


def pin_candidate(
    site: Site, home: Home, cluster: Cluster, specs: tuple[str, ...], base: Path
) -> PinnedCandidate:
    """Pin a schedule's candidate, library and image, for all its legs, and check its age."""
    # Imported late, as in `resolve_build`.
    from gate.builds.images import find_image
    from gate.builds.libraries import find_library

    pinned, image, matched = list(specs), None, BuildSpec()
    library_date = image_date = None
    combine_specs(specs, cluster.secrets)  # before a server is asked
    with _missing_as_error():
        for at, text in enumerate(specs):
            spec = parse_spec(text)
            if spec.library:
                spec = match_library(spec, base)
                matched = replace(matched, library=spec.library)
                downloads = Downloads(site.builds.tokens)
                library, built = find_library(spec, home.path, base, True, downloads=downloads)
                pinned[at] = str(BuildSpec(library=by_hash(Path(library.folder).name)))
                library_date = at, built
            elif spec.image:
                found = find_image(spec.image, node_site(cluster, home), base, offline=False)
                pinned[at] = str(BuildSpec(image=found.pinned))
                image, image_date = Image(found.reference, found.digest), (at, found.made)
                matched = replace(matched, image=found.match or spec.image)
    resolved, origin = name_build(specs, matched, base)
    # A new library in an old image is a new build.
    at, made = library_date or image_date or (0, None)
    _refuse_stale(site, resolved[at], made)
    return PinnedCandidate(specs, tuple(pinned), image, made, resolved=resolved, origin=origin)


@contextmanager
def _missing_as_error() -> Iterator[None]:
    """Raise a missing build as a GateError: a pipeline that delivered nothing is no wrong input."""
    try:
        yield
    except MissingBuild as error:
        cause = f"the candidate is missing: {error.findings[0].cause}"
        raise GateError(CauseKind.CANDIDATE_MISSING, cause) from error


def _refuse_stale(site: Site, label: str, made: float | None) -> None:
    age = time.time() - made if made else 0
    if site.builds.max_age and age > site.builds.max_age:
        old, limit = format_duration(age), format_duration(site.builds.max_age)
        cause = f"the candidate {label} is {old} old, and `max_age` is {limit}"
        raise GateError(CauseKind.CANDIDATE_STALE, cause)

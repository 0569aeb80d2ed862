"""The two ways in which the pinned baseline moves."""

from __future__ import annotations

import getpass
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from gate.builds.libraries import KEPT_FILE
from gate.config.site import Site
from gate.config.workload import workload_files
from gate.containers import references
from gate.core.enums import Verdict
from gate.core.errors import InputError, input_error, storage_errors
from gate.core.files import link_tree, make_once
from gate.core.plan import UNNAMED
from gate.core.records import BuildSummary, Result
from gate.plan.planner import load_scenario
from gate.plan.request import Request
from gate.store.home import (
    Accepted,
    Home,
    accepted_file,
    load_accepted,
    load_all_accepted,
    mark_accepted,
    set_aside_reason,
    store_accepted,
)

KEPT_LIBRARY = "lib:sha256:"


def accept(site: Site, home: Home, result: Result, reason: str) -> Path:
    """Makes the run's candidate the baseline, whatever the verdict. Returns the file to commit."""
    if not reason.strip():
        raise input_error("baseline", "accepting a build needs a reason", 'add --reason "..."')
    return _store(site, home, result, reason.strip(), getpass.getuser())


def accept_if_improved(site: Site, home: Home, result: Result) -> Path | None:
    """Only for a scheduled run that beat the baseline in force, with no variant worse."""
    verdicts = {variant.verdict for variant in result.variants}
    improved = Verdict.IMPROVED in verdicts and verdicts <= {Verdict.PASS, Verdict.IMPROVED}
    if not (improved and result.schedule) or result.same_build or result.bisection:
        return None
    if set_aside_reason(home.folder(result.run)) or not _faced_the_baseline(site, result):
        return None
    if not _ran_every_variant(site, result):
        return None
    gains = ", ".join(
        f"{variant.name} {variant.ratio - 1:+.1%}" if variant.ratio else variant.name
        for variant in result.variants
        if variant.verdict == Verdict.IMPROVED
    )
    return _store(site, home, result, f"Improved: {gains}.", f"schedule {result.schedule}")


def _faced_the_baseline(site: Site, result: Result) -> bool:
    """Not so where another build was accepted while the run lasted, or this one already."""
    current = load_accepted(site.root, result.workload, result.cluster)
    if result.baseline is None:
        return False
    if current is None:
        return result.baseline.label == "stock"
    return set(current.build) <= {*result.baseline.pinned, *_pinned(result.baseline)}


def _ran_every_variant(site: Site, result: Result) -> bool:
    try:
        scenario = load_scenario(site, Request(result.workload, result.cluster))
    except InputError:
        # Its leg named it by path, and a leg cannot choose among the variants.
        return True
    # A variant that stands for every point of its log is scored as `variant/point`.
    ran = {name for v in result.variants for name in (v.name, v.name.partition("/")[0])}
    return scenario.variants.keys() <= {*ran, UNNAMED}


def _store(site: Site, home: Home, result: Result, reason: str, by: str) -> Path:
    candidate = _measured_candidate(result)
    build, today = _pinned(candidate), datetime.now(UTC).date().isoformat()
    accepted = Accepted(
        result.workload, result.cluster, build, candidate.label, result.run, reason, today, by
    )
    with storage_errors():
        for spec in build:
            if spec.startswith(KEPT_LIBRARY):
                _keep_library(home, result.run, spec.removeprefix(KEPT_LIBRARY))
        file = store_accepted(site.root, accepted)
        mark_accepted(home, result.run)
    return file


def _measured_candidate(result: Result) -> BuildSummary:
    if result.bisection:
        cause = f"{result.run} is a bisect, which has no one candidate"
        raise input_error("baseline", cause, "run the build with `gate run`, and accept that run")
    measured = any(variant.candidate.launches for variant in result.variants)
    if not (measured and result.candidate and result.candidate.pinned):
        cause = f"{result.run} measured no candidate. {result.summary}".strip()
        raise input_error("baseline", cause, "accept a run in which the build ran")
    return result.candidate


def _pinned(build: BuildSummary) -> tuple[str, ...]:
    """With the digest that the first node found, where no registry gave one."""
    return tuple(
        f"image:{_at_digest(spec.removeprefix('image:'), build.digest)}"
        if spec.startswith("image:") and build.digest and "@sha256:" not in spec
        else spec
        for spec in build.pinned
    )


def _at_digest(image: str, digest: str) -> str:
    return f"{image if references.is_file(image) else references.parse(image).name}@{digest}"


def _keep_library(home: Home, run: str, name: str) -> None:
    kept, own = home.libraries / name, home.folder(run).libraries / name
    if not kept.is_dir() and not own.is_dir():
        cause = f"the library of {run} was pruned"
        raise input_error("baseline", cause, "run that build again, and accept the new run")
    home.pins.mkdir(parents=True, exist_ok=True)
    (home.pins / name).touch()
    if not kept.is_dir():
        make_once(kept, partial(link_tree, own))


# Which build each workload is measured against, and why.


@dataclass(frozen=True)
class CurrentBaseline:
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


def current_baselines(
    site: Site, home: Home, workload: str | None, cluster: str | None
) -> list[CurrentBaseline]:
    """Stock is listed for the cluster named, or else for the site's own."""
    found = {
        (each.workload, each.cluster): _described(site, home, each)
        for each in load_all_accepted(site.root)
        if workload in (None, each.workload) and cluster in (None, each.cluster)
    }
    own = [name for name, each in site.clusters.items() if each.configured]
    for name in [workload] if workload else workload_files(site.root):
        for place in [cluster] if cluster else own or [site.default_cluster or "local"]:
            found.setdefault((name, place), CurrentBaseline(name, place))
    return [found[key] for key in sorted(found)]


def _described(site: Site, home: Home, accepted: Accepted) -> CurrentBaseline:
    states = {spec: _exists(site, home, spec) for spec in accepted.build}
    missing = tuple(spec for spec, state in states.items() if state is False)
    return CurrentBaseline(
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

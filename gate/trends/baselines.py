"""Lists the baselines, and moves one: by hand, or after a scheduled run that improved on it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from gate.builds.libraries import KEPT_FILE
from gate.builds.spec import STOCK, BuildSpec, join_digest, parse_spec, split_digest, split_specs
from gate.config.site import Site
from gate.containers import references
from gate.core.enums import Side, Verdict
from gate.core.errors import GateError, InputError, input_error, storage_errors
from gate.core.files import link_tree, make_once
from gate.core.naming import split_version
from gate.core.plan import UNNAMED
from gate.core.records import BuildSummary, Result, VariantResult
from gate.plan.planner import load_scenario
from gate.plan.request import Request
from gate.plan.workload_image import NO_EFFECT, image_when_accepted
from gate.store.accounts import current_account
from gate.store.home import (
    Accepted,
    Home,
    accepted_file,
    load_accepted,
    load_all_accepted,
    newest_results,
    pin_library,
    set_aside_reason,
)
from gate.trends.baseline_changes import find_undo, replace_baseline

_RUNS_SEARCHED, _RUNS_USED = 200, 9  # for the baseline's earlier speed
# How the warnings start that are surely about neither the candidate nor the baseline's speed.
# Any other holds a gain back.
_HARMLESS = re.compile(
    "|".join(
        (
            r"flaky: [^,]*, the baseline\b(?!.*(candidate|both))",
            r"the baseline (hung |.*, although it reached its end$)",
            r"\w+ is not set, and \S+ may need it",
            r"attempt \d+: (?!.*candidate)",
            r"node \S+ fails the waived check",
            r"removed the container \S+ of a dead job",
            "Slurm did not answer",
            re.escape(NO_EFFECT),
        )
    )
)


@dataclass(frozen=True)
class Proposal:
    """A gain that a schedule leaves for a person to accept."""

    workload: str
    run: str
    reasons: tuple[str, ...]  # why it is not accepted yet
    command: str  # accepts it

    def __str__(self) -> str:
        return (
            f"The gain in {self.workload} is proposed, not accepted: {'; '.join(self.reasons)}. "
            f"If the build is sound, accept it with: {self.command}"
        )


@dataclass(frozen=True)
class CurrentBaseline:
    """The build that a workload is measured against on a cluster, and why."""

    workload: str
    cluster: str
    label: str = STOCK
    build: tuple[str, ...] = (STOCK,)
    reason: str = "No build is accepted yet."
    run: str | None = None
    accepted: str | None = None
    by: str | None = None
    workload_image: str | None = None
    name: str | None = None
    library_version: str | None = None
    commit: str | None = None
    given: str | None = None
    file: str | None = None
    exists: bool | None = None  # None where only a registry or the nodes can say
    missing: tuple[str, ...] = ()


def accept(site: Site, home: Home, result: Result, reason: str) -> Path:
    """Make the run's candidate the baseline, whatever the verdict. Return the file to commit."""
    if not reason.strip():
        raise input_error("baseline", "accepting a build needs a reason", 'add --reason "..."')
    return _store(site, home, result, reason.strip(), current_account())


def accept_if_improved(
    site: Site, home: Home, result: Result, legs: Sequence[Result] = (), complete: bool = True
) -> Path | Proposal | None:
    """Accept a scheduled run's candidate if it beat the current baseline, with no variant worse.

    Return the file to commit. If anything casts doubt on the candidate, only propose it. `legs`
    are the workload's results of that night, and `complete` says that none is missing.
    """
    verdicts = {variant.verdict for variant in result.variants}
    improved = Verdict.IMPROVED in verdicts and verdicts <= {Verdict.PASS, Verdict.IMPROVED}
    if not (improved and result.schedule) or result.same_build or not result.is_comparable:
        return None
    if set_aside_reason(home.folder(result.run)):
        return None
    if not (_baseline_is_current(site, result) and _ran_every_variant(site, result)):
        return None
    gains = ", ".join(
        f"{variant.name} {variant.ratio - 1:+.1%}" if variant.ratio else variant.name
        for variant in result.variants
        if variant.verdict == Verdict.IMPROVED
    )
    reason = f"Improved: {gains}."
    if doubts := tuple(dict.fromkeys(_doubts_of_night(home, legs or [result], complete))):
        command = shlex.join(("gate", "baseline", "accept", result.run, "--reason", reason))
        return Proposal(result.workload, result.run, doubts, command)
    return _store(site, home, result, reason, f"schedule {result.schedule}")


def _doubts_of_night(home: Home, legs: Sequence[Result], complete: bool) -> Iterator[str]:
    """Yield what speaks against a gain in any of its workload's legs, which share one baseline."""
    if not complete:
        yield "another leg of this workload was not run"
    for leg in legs:
        if leg.verdict in (Verdict.PASS, Verdict.IMPROVED):
            yield from _doubts(home, leg)
            yield from _doubts_of_baseline(home, leg)
        else:
            yield f"the leg {leg.run} ended as {leg.verdict}"


def _doubts(home: Home, result: Result) -> Iterator[str]:
    """Yield each warning that may bear on the gain, and what the candidate failed to prove."""
    build = _pinned_specs(result.candidate) if result.candidate else ()
    if undo := find_undo(home, result.workload, result.cluster, build):
        yield f"{undo.by} has undone the acceptance of this build"
    warnings = [warning for variant in result.variants for warning in variant.warnings]
    # The run's list repeats those, each after its variant's name.
    named = {f"{v.name}: {warning}" for v in result.variants for warning in v.warnings}
    warnings += [warning for warning in result.warnings if warning not in named]
    # Of the waived rules of a plan, only the layout depends on the build.
    excused = tuple(f"(waived: {why})" for rule, why in result.waivers.items() if rule != "layout")
    yield from (w for w in warnings if not (_HARMLESS.match(w) or w.endswith(excused)))
    for launch in home.folder(result.run).launches():
        if launch.side == Side.CANDIDATE:
            for proof in launch.proofs:
                if proof.waived is not None and proof.status != "proved":
                    yield f"the waived proof `{proof.name}` did not hold: {proof.message}"


def _doubts_of_baseline(home: Home, result: Result) -> Iterator[str]:
    """Yield each gain that is gone once the baseline has the speed of its earlier runs."""
    recent = islice(newest_results(home, result.workload), _RUNS_SEARCHED)
    alike = (r for r in recent if r.fingerprint == result.fingerprint and r.is_comparable)
    earlier = [r for r in alike if r.run != result.run]
    for variant in result.variants:
        speeds = list(islice(_speeds(result.baseline, variant, earlier), _RUNS_USED))
        if not (variant.verdict == Verdict.IMPROVED and speeds and variant.baseline.scores):
            continue
        usual, tolerance = median(speeds), variant.tolerance or 0
        old, new = (median(side.scores) / usual for side in (variant.baseline, variant.candidate))
        if old < 1 - tolerance and new < 1 + tolerance:
            yield (
                f"in {variant.name} the baseline was {1 - old:.0%} slower than in earlier runs, "
                f"and against those the candidate's speed is {new - 1:+.1%}"
            )


def _speeds(
    build: BuildSummary | None, variant: VariantResult, results: Sequence[Result]
) -> Iterator[float]:
    """Yield the build's speed in each run that measured it, on either side."""
    for result in results:
        for same in (v for v in result.variants if v.name == variant.name and not v.cause):
            for side, score in (
                (result.baseline, same.baseline),
                (result.candidate, same.candidate),
            ):
                if build and side and side.identity == build.identity and score.scores:
                    yield median(score.scores)


def _baseline_is_current(site: Site, result: Result) -> bool:
    """Return False if a build was accepted since the run began, this run's candidate included."""
    current = load_accepted(site.root, result.workload, result.cluster)
    if result.baseline is None:
        return False
    if current is None:
        return result.baseline.label == STOCK
    return set(current.build) <= {*result.baseline.pinned, *_pinned_specs(result.baseline)}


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
    candidate = _require_candidate(result)
    build, today = _pinned_specs(candidate), datetime.now(UTC).date().isoformat()
    accepted = Accepted(
        result.workload, result.cluster, build, candidate.label, result.run, reason, today, by
    )
    accepted = _name_after(accepted, candidate)
    accepted = replace(accepted, workload_image=image_when_accepted(home, accepted))
    with storage_errors():
        for spec in map(parse_spec, build):
            if spec.library_hash:
                _keep_library(home, result.run, spec.library_hash)
        return replace_baseline(site, home, accepted)


def _name_after(accepted: Accepted, build: BuildSummary) -> Accepted:
    version, (_, commit) = build.library_version, split_version(build.library_version)
    return replace(
        accepted, name=build.name, library_version=version, commit=commit, given=build.given
    )


def _require_candidate(result: Result) -> BuildSummary:
    if result.bisection:
        cause = f"{result.run} is a bisect, which has no one candidate"
        raise input_error("baseline", cause, "run the build with `gate run`, and accept that run")
    if result.candidates:
        cause = f"{result.run} is a sweep, which has no one candidate"
        fix = f"run its winner with `{_command_for_winner(result)}`, and accept that run"
        raise input_error("baseline", cause, fix)
    measured = any(variant.candidate.launches for variant in result.variants)
    if not (measured and result.candidate and result.candidate.pinned):
        cause = f"{result.run} measured no candidate. {result.summary}".strip()
        raise input_error("baseline", cause, "accept a run in which the build ran")
    return result.candidate


def _command_for_winner(sweep: Result) -> str:
    words = ["gate", "run", sweep.workload, "--cluster", sweep.cluster]
    for spec in split_specs(sweep.candidates[0].build):
        words += ["--candidate", spec]
    return shlex.join(words)


def _pinned_specs(build: BuildSummary) -> tuple[str, ...]:
    """Return the pinned specs, with the first node's digest where no registry gave one."""
    specs = list(build.pinned)
    for at, text in enumerate(specs):
        image = parse_spec(text).image
        if image and build.digest and not split_digest(image)[1]:
            name = image if references.is_file(image) else references.parse(image).name
            specs[at] = str(BuildSpec(image=join_digest(name, build.digest)))
    return tuple(specs)


def _keep_library(home: Home, run: str, name: str) -> None:
    kept, own = home.libraries / name, home.folder(run).libraries / name
    if not kept.is_dir() and not own.is_dir():
        cause = f"the library of {run} was pruned"
        raise input_error("baseline", cause, "run that build again, and accept the new run")
    pin_library(home, name)
    if not kept.is_dir():
        make_once(kept, partial(link_tree, own))


def current_baselines(
    site: Site, home: Home, workload: str | None, cluster: str | None
) -> list[CurrentBaseline]:
    """List the baselines. Stock is listed for the cluster named, or else for the site's own."""
    found = {
        (each.workload, each.cluster): _describe(site, home, each)
        for each in load_all_accepted(site.root)
        if workload in (None, each.workload) and cluster in (None, each.cluster)
    }
    own = [name for name, each in site.clusters.items() if each.configured]
    for name in [workload] if workload else site.workloads:
        for place in [cluster] if cluster else own or [site.default_cluster or "local"]:
            found.setdefault((name, place), CurrentBaseline(name, place))
    return [found[key] for key in sorted(found)]


def _describe(site: Site, home: Home, accepted: Accepted) -> CurrentBaseline:
    if accepted.library_version is None:  # an earlier release left it to the run's result
        with suppress(GateError, OSError):
            result = home.folder(accepted.run).result()
            if result and result.candidate:
                accepted = _name_after(accepted, result.candidate)
    states = {spec: _exists(site, home, parse_spec(spec)) for spec in accepted.build}
    missing = tuple(spec for spec, state in states.items() if state is False)
    unknown = not missing and None in states.values()
    return CurrentBaseline(
        **vars(accepted),
        file=str(accepted_file(site.root, accepted.workload, accepted.cluster)),
        exists=None if unknown else not missing,
        missing=missing,
    )


def _exists(site: Site, home: Home, spec: BuildSpec) -> bool | None:
    """Return whether what the spec names is there, or None where only a registry can say."""
    if spec.library_hash is not None:
        return (home.libraries / spec.library_hash / KEPT_FILE).is_file()
    if spec.image is None:
        return True
    image, _ = split_digest(spec.image)
    return Path(site.root, image).is_file() if references.is_file(image) else None

"""What a run's page shows."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from gate.core.enums import Side
from gate.core.errors import GateError
from gate.core.naming import describe_sides
from gate.core.records import BuildSummary, Cause, ComparedTest, Launch, Proof, VariantResult
from gate.core.rundir import RunFolder
from gate.report.launch_charts import launch_charts
from gate.report.run_logs import LogCopier
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by
from gate.verdict.blame import attribute, valid_launches
from gate.verdict.result import shown_candidate
from gate.verdict.variants import RunState, load_run_state

# The most urgent first.
_CHANGES = ("newly_failing", "gone", "flaky", "already_failing", "fixed", "skipped", "passing")


class SuiteTests(NamedTuple):
    """One variant's tests."""

    variant: VariantResult
    others: list[ComparedTest]  # the most urgent first
    passing: dict[str, list[str]]  # names, by where they pass


def gather_run_page(run: PastRun, folder: RunFolder, copier: LogCopier) -> dict[str, Any]:
    """Gather what run.html shows, with the run's launches and logs where the folder has them."""
    remarks = [f"This run is set aside: {run.set_aside}"] if run.set_aside else []
    state = None
    if run.imported:
        imported = "This run was imported. Its record has figures, but no launches and no proofs."
        remarks.insert(0, imported)
    if is_pruned := folder.pruned_file.exists():
        remarks.append("Its logs were pruned. The figures and the step times were kept.")
    if has_plan := folder.plan_file.exists():
        try:
            state = load_run_state(folder)
        except (GateError, OSError) as error:
            remarks.append(f"Its launches cannot be shown: {error}")
    launches = _launches_by_variant(run, state)
    causes = {v.name: cause for v in run.variants if (cause := _cause_of(v, launches.get(v.name)))}
    return {
        "result": run,
        "folder": folder,
        "remarks": remarks,  # what the reader must know about the record itself
        "command": shlex.join(["gate", "run", "--from", run.run]) if has_plan else run.command,
        "state": state,
        "causes": causes,
        "suites": [_sort_tests(v, launches.get(v.name)) for v in run.variants if v.tests],
        "differences": _compare_builds(run.baseline, run.candidate),
        "proofs": _group_proofs(state.launches if state else ()),
        "launch_charts": launch_charts(state.plan, state.launches) if state else {},
        "is_pruned": is_pruned,
        "logs": copier.copy(folder, state.launches if state else ()),
    }


def _launches_by_variant(run: PastRun, state: RunState | None) -> dict[str, list[Launch]]:
    """Return the launches behind each variant that has no ratio to speak for it."""
    if state is None or all(variant.ratio for variant in run.variants):
        return {}
    candidate = shown_candidate(state)
    return {
        variant.name: state.launches_of(candidate, recipe)
        for recipe in state.plan.recipes
        for variant in recipe.variants
    }


def _cause_of(variant: VariantResult, launches: Sequence[Launch] | None) -> Cause | None:
    """Return the variant's cause, or else the failure that kept it from being measured."""
    if variant.cause or variant.ratio or variant.tests:
        return variant.cause
    failures = [attribute(f"the {x.side}", x.failure) for x in launches or () if x.failure]
    return failures[-1] if failures else None


def _sort_tests(variant: VariantResult, launches: Sequence[Launch] | None) -> SuiteTests:
    """Set the passing tests apart. One that the baseline skips or lacks is `passing` too."""
    baseline = valid_launches(launches or (), Side.BASELINE)

    def where(name: str) -> str:
        if not baseline:
            return "with the candidate"
        passed = (name in x.tests and x.tests[name].status == "passed" for x in baseline)
        return "on both sides" if all(passed) else "with the candidate only"

    passing = group_by((test.name for test in variant.tests if test.change == "passing"), where)
    others = [test for test in variant.tests if test.change != "passing"]
    others.sort(key=lambda test: _CHANGES.index(test.change) if test.change in _CHANGES else 0)
    both: dict[str, list[str]] = {"on both sides": []} if baseline else {}
    return SuiteTests(variant, others, both | passing)


def _group_proofs(launches: Sequence[Launch]) -> dict[Proof, list[Launch]]:
    """Return each finding once, with the launches that gave it. Those that fail come first."""
    found: dict[Proof, list[Launch]] = {}
    for launch in launches:
        for proof in launch.proofs:
            found.setdefault(proof, []).append(launch)
    return {p: found[p] for p in sorted(found, key=lambda p: (p.status == "proved", p.name))}


def _compare_builds(
    old: BuildSummary | None, new: BuildSummary | None
) -> list[tuple[str | None, ...]]:
    """Return a row for each fact known of either build: its name, and both values."""
    if not (old and new):
        return []
    rows: list[tuple[str | None, ...]] = [
        ("Build", *describe_sides(old, new)),
        ("Image", old.image, new.image),
        ("Digest", old.digest, new.digest),
        ("Library", old.library_version, new.library_version),
        ("Library SHA-256", old.library_sha256, new.library_sha256),
    ]
    for name in sorted({*old.env, *new.env}):
        values = (shlex.quote(side.env[name]) if name in side.env else None for side in (old, new))
        rows.append((name, *values))
    return [row for row in rows if any(row[1:])]

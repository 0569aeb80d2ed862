"""What a run's page shows."""

import shlex
from collections.abc import Sequence
from typing import Any

from gate.core.errors import GateError
from gate.core.naming import describe_sides
from gate.core.records import BuildSummary, ComparedTest, Launch, Proof
from gate.core.rundir import RunFolder
from gate.report.charts import launch_charts
from gate.store.past_runs import PastRun
from gate.verdict.variants import load_run_state

# The most urgent first.
_CHANGES = ("newly_failing", "gone", "flaky", "already_failing", "fixed", "skipped", "passing")


def gather_run_page(run: PastRun, folder: RunFolder) -> dict[str, Any]:
    """Gather what run.html shows, with the run's launches where the folder has them."""
    remarks = [f"This run is set aside: {run.set_aside}"] if run.set_aside else []
    command = state = None
    if run.imported:
        imported = "This run was imported. Its record has figures, but no launches and no proofs."
        remarks.insert(0, imported)
    else:
        if folder.pruned_file.exists():
            remarks.append("Its logs were pruned. The figures and the step times were kept.")
        command = shlex.join(["gate", "run", run.workload, "--cluster", run.cluster])
        if folder.plan_file.exists():
            command = shlex.join(["gate", "run", "--from", run.run])
            try:
                state = load_run_state(folder)
            except (GateError, OSError) as error:
                remarks.append(f"Its launches cannot be shown: {error}")
    return {
        "result": run,
        "remarks": remarks,  # what the reader must know about the record itself
        "command": command,
        "state": state,
        "launch_charts": launch_charts(state.plan, state.launches) if state else {},
    }


def group_proofs(launches: Sequence[Launch]) -> dict[Proof, list[Launch]]:
    """Return each finding once, with the launches that gave it. Those that fail come first."""
    found: dict[Proof, list[Launch]] = {}
    for launch in launches:
        for proof in launch.proofs:
            found.setdefault(proof, []).append(launch)
    return {p: found[p] for p in sorted(found, key=lambda p: (p.status == "proved", p.name))}


def sort_by_urgency(tests: Sequence[ComparedTest]) -> list[ComparedTest]:
    return sorted(tests, key=lambda t: _CHANGES.index(t.change) if t.change in _CHANGES else 0)


def compare_builds(old: BuildSummary, new: BuildSummary) -> list[tuple[str | None, ...]]:
    """Return a row for each fact known of either build: its name, and both values."""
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

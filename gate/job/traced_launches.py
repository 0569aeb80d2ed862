"""After the verdict is saved: runs one short launch of each side under the profiler.

A profiler can hang or crash, and these launches are never scored. So whatever happens to them, or
to the job meanwhile, it costs only their traces.
"""

from __future__ import annotations

import time
from dataclasses import replace

from gate.core.durations import format_duration
from gate.core.enums import CauseKind, Side
from gate.core.errors import GateError
from gate.core.plan import Recipe
from gate.core.records import Cause, Launch
from gate.core.rundir import save
from gate.diagnosis import COLLECTORS
from gate.diagnosis.traced import recipe_to_trace
from gate.job.command import plan_for_launch
from gate.job.loop import Attempt, pair_fits
from gate.verdict.blame import valid_launches
from gate.verdict.launch_check import check_logs

_SLOWED = 3  # a profiler has made steps nearly this many times as long


def plan_traces(attempt: Attempt) -> Recipe | None:
    """Return the recipe to trace, if there is one, and these nodes have the time for it."""
    recipe = recipe_to_trace(attempt.state)
    if recipe is None or not pair_fits(attempt, recipe):
        return None
    launches = attempt.launches_of(1, recipe)
    return recipe if all(valid_launches(launches, side) for side in Side) else None


def trace_both_sides(attempt: Attempt, recipe: Recipe) -> None:
    """Trace the candidate and then, unless that gave nothing to compare with, the baseline."""
    for offset, side in enumerate((Side.CANDIDATE, Side.BASELINE), 1):
        number, now = len(attempt.launches) + offset, time.time()
        launch = Launch(attempt.allocation.attempt, number, recipe.name, side, 1, now, traced=True)
        _trace(attempt, recipe, launch)
        if not any(attempt.folder.evidence_by_node(launch, each.name) for each in COLLECTORS):
            return


def _trace(attempt: Attempt, recipe: Recipe, launch: Launch) -> None:
    """Run one launch under a deadline of its own, and record it."""
    folder, launcher = attempt.folder, attempt.launcher
    plan = plan_for_launch(attempt.state.plan, launch)
    usual = valid_launches(attempt.launches_of(1, recipe), launch.side)[-1].seconds
    allowed = _SLOWED * usual + 2 * plan.deadlines.teardown
    job_ends, launcher.stop_by = launcher.stop_by, min(launcher.stop_by, time.time() + allowed)
    folder.output(launch).mkdir(parents=True)
    save(folder.launch_file(launch), launch)
    attempt.announce(f"the verdict is saved; tracing the {launch.side}")
    try:
        if plan.site.before_launch:
            launcher.before_launch()
        staged = attempt.staged.get(launch.build, {})
        seen = launcher.launch(folder, launch, staged, lambda reading: None)
        launch = check_logs(seen.launch, seen.readings, plan.launcher, recipe, None)
    except GateError as error:
        is_late = error.kind == CauseKind.TIME_LIMIT
        took = format_duration(time.time() - launch.started)
        why = f"was ended at its deadline, after {took}" if is_late else f"was cut short: {error}"
        launch = replace(launch, ended=time.time(), failure=Cause(error.kind, why))
        raise
    finally:
        launcher.stop_by = job_ends
        save(folder.launch_file(launch), launch)

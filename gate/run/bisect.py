"""Prepares `gate bisect`, and resumes a bisect or a sweep where it stopped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gate.builds.spec import split_specs
from gate.core.errors import storage_errors
from gate.core.plan import Plan
from gate.core.records import Result
from gate.core.rundir import DamagedRecord, RunFolder, save
from gate.plan.request import Request
from gate.store.accounts import is_own
from gate.store.home import Home, newest_results


def bisect_request(request: Request, builds: Sequence[str]) -> Request:
    """Return the request for a search. The first build is the good one, unless it names another."""
    return replace(request, bisect=tuple(map(split_specs, builds)))


def resume_search(home: Home, plan: Plan) -> RunFolder | None:
    """Return the folder of the same search if it was cut short, set to ask for this plan's job."""
    for result in newest_results(home, plan.workload):
        folder = home.folder(result.run)
        resumable = _is_unfinished(result) and folder.loop.exists()
        if resumable and is_own(folder) and _is_same_search(folder, plan):
            with storage_errors():
                save(folder.plan_file, _carry_over(plan, folder.plan()))
                for marker in folder.path.glob("told-*"):  # they spoke of its unfinished state
                    marker.unlink()
            return folder
    return None


def _is_unfinished(result: Result) -> bool:
    if result.bisection:
        return not result.bisection.complete
    return not all(candidate.finished for candidate in result.candidates)


def _carry_over(new: Plan, old: Plan) -> Plan:
    """Return the old plan with those of the new one's choices that change no launch."""
    return replace(
        old,
        job=new.job,
        budget=new.budget,
        rules=replace(old.rules, max_pairs=new.rules.max_pairs),
        quick=new.quick,
        label=new.label or old.label,
        url=new.url or old.url,
    )


def _is_same_search(folder: RunFolder, plan: Plan) -> bool:
    with suppress(DamagedRecord, OSError):
        return _search_key(folder.plan()) == _search_key(plan)
    return False


def _search_key(plan: Plan) -> object:
    variants = [recipe.variants for recipe in plan.recipes]
    builds = [build.identity for build in plan.builds]
    size = plan.job.nodes, plan.launcher.steps
    return plan.fingerprint, size, variants, builds, plan.last_is_bad, plan.sweep

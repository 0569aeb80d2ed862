"""Prepares `gate bisect`: starts a search, or resumes the same one where it stopped."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gate.builds.spec import split_specs
from gate.core.errors import storage_errors
from gate.core.plan import Plan
from gate.core.rundir import DamagedRecord, RunFolder, save
from gate.plan.request import Request
from gate.store.home import Home, newest_results


def bisect_request(request: Request, builds: Sequence[str]) -> Request:
    """Return the request for a search. The first build is the good one, unless it names another."""
    return replace(request, bisect=tuple(map(split_specs, builds)))


def resume_search(home: Home, plan: Plan) -> RunFolder | None:
    """Return the folder of the same search if it was cut short, set to ask for this plan's job."""
    for result in newest_results(home, plan.workload):
        folder = home.folder(result.run)
        resumable = result.bisection and not result.bisection.complete and folder.loop.exists()
        if resumable and _is_same_search(folder, plan):
            with storage_errors():
                save(folder.plan_file, replace(folder.plan(), job=plan.job, budget=plan.budget))
            return folder
    return None


def _is_same_search(folder: RunFolder, plan: Plan) -> bool:
    with suppress(DamagedRecord, OSError):
        return _search_key(folder.plan()) == _search_key(plan)
    return False


def _search_key(plan: Plan) -> object:
    variants = [recipe.variants for recipe in plan.recipes]
    builds = [build.identity for build in plan.builds]
    return plan.fingerprint, plan.job.nodes, variants, builds, plan.last_is_bad

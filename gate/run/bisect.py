"""`gate bisect`: starts a search, or takes up the same one where it stopped."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from gate.core.errors import input_error
from gate.core.plan import Plan
from gate.core.rundir import RunFolder
from gate.plan.request import Request
from gate.store.home import Home, newest_results

_KINDS = ("stock", "env:", "lib:", "image:")


def bisect_request(request: Request, builds: Sequence[str]) -> Request:
    """Return the request for a search. The first build is the good one, unless it names another."""
    specs = [_specs(build) for build in builds]
    if request.baseline:
        specs.insert(0, request.baseline)
    if len(specs) < 2:
        raise input_error("bisect", "there is only one build", "list them from good to bad")
    return replace(request, baseline=specs[0], bisect=tuple(specs[1:]))


def _specs(build: str) -> tuple[str, ...]:
    """One argument may hold several specs, as in "lib:monday env:A=1"."""
    try:
        words = shlex.split(build)
    except ValueError:
        return (build,)
    return tuple(words) if words and all(word.startswith(_KINDS) for word in words) else (build,)


def find_unfinished(home: Home, plan: Plan) -> RunFolder | None:
    for result in newest_results(home, plan.workload):
        folder = home.folder(result.run)
        resumable = result.bisection and not result.bisection.complete and folder.loop.exists()
        if resumable and _search(folder.plan()) == _search(plan):
            return folder
    return None


def _search(plan: Plan) -> object:
    variants = [recipe.variants for recipe in plan.recipes]
    return plan.fingerprint, plan.job, variants, [build.identity for build in plan.builds]

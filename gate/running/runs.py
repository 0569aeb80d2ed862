"""The main job, from a request to a result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gate.config.site import Site
from gate.model.errors import GateError
from gate.model.folder import RunFolder
from gate.model.launch import Progress
from gate.model.plan import Plan
from gate.model.result import Result
from gate.records.home import Home
from gate.running.folders import create_run, record_error
from gate.running.following import attach, start
from gate.running.planning import draft_run, scenario_of
from gate.running.request import Request
from gate.running.submitting import script_for


@dataclass(frozen=True)
class Audience:
    planned: Callable[[Plan], None] = lambda plan: None
    progress: Callable[[Progress], None] = lambda progress: None


def prepare_run(site: Site, home: Home, request: Request) -> RunFolder | Result:
    """A folder that is ready to submit, or the error that stands in its way."""
    scenario = scenario_of(site, request)
    try:
        draft = draft_run(site, home, request, scenario)
        script_for(draft.plan, home.folder(draft.plan.run), 1)  # refuses what Slurm cannot be told
        return create_run(home, draft.plan, draft.snapshot)
    except GateError as error:
        return record_error(home, scenario.workload.name, scenario.cluster, error, request.schedule)


def run(site: Site, home: Home, request: Request, audience: Audience) -> Result:
    """Raises InputError where nothing was submitted because the request is wrong."""
    prepared = prepare_run(site, home, request)
    if isinstance(prepared, Result):
        return prepared
    return carry_out(prepared, home, audience) or attach(prepared, home, audience.progress)


def carry_out(
    folder: RunFolder, home: Home, audience: Audience, detach: bool = False
) -> Result | None:
    """None where the run goes on detached."""
    audience.planned(folder.plan())
    return start(folder, home, audience.progress, detach)

"""A run, from a request to a result. `gate run`, `gate bisect` and schedules all call `run`.

A run holds two builds against each other, the baseline and the candidate. A build is an image, with
perhaps a library swapped in and variables set. Three kinds of process take part. The first two
share only the run's folder, and the last two talk through srun's pipes:

1. Here, on the submit host, `plan/planner.py` checks the request and freezes it as plan.json.
   `run/supervisor.py` submits a Slurm job and waits for it.
2. The job's batch script (`job/loop.py`) launches the baseline and the candidate in turn, until
   `verdict/variants.py` and `verdict/statistics.py` can tell whether the candidate is slower.
3. In each launch an agent on every node (`job/agent.py`) starts the command or its container, and
   reads its output. The loop's `job/monitor.py` gets the steps and the log, and watches for hangs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gate.config.site import Site
from gate.core.errors import GateError
from gate.core.plan import Plan
from gate.core.records import Progress, Result
from gate.core.rundir import RunFolder
from gate.plan.planner import load_scenario, make_plan
from gate.plan.request import Request, SlurmChoices, apply_choices, workload_reference
from gate.run.bisect import resume_search
from gate.run.changes import Changes
from gate.run.command_line import spell_command
from gate.run.new_run import create_run, plan_again, record_error
from gate.run.supervisor import attach_run, check_submission, start_run
from gate.store.home import Home


@dataclass(frozen=True)
class Callbacks:
    """How a caller follows a run."""

    planned: Callable[[Plan], None] = lambda plan: None  # just before it is submitted
    progress: Callable[[Progress], None] = lambda progress: None


@dataclass(frozen=True)
class Repeat:
    """An earlier run, to be run again with the same builds."""

    folder: RunFolder
    slurm: SlurmChoices
    changes: Changes = field(default_factory=Changes)


def run(site: Site, home: Home, request: Request | Repeat, callbacks: Callbacks) -> Result:
    """Plan a run, submit it, wait for its end, and return its result. This can take hours.

    It raises InputError where the request is wrong, and nothing is submitted then. A fault of the
    cluster gives a result, with `error`.
    """
    started = start(site, home, request, callbacks, wait=True)
    if isinstance(started, Result):
        return started
    return attach_run(started, home, callbacks.progress)


def start(
    site: Site, home: Home, request: Request | Repeat, callbacks: Callbacks, wait: bool = False
) -> Result | RunFolder:
    """Plan a run and submit it. Return its folder, or its result if it has already ended."""
    prepared = prepare_run(site, home, request)
    if isinstance(prepared, Result):
        return prepared
    callbacks.planned(prepared.plan())
    return start_run(prepared, home, callbacks.progress, wait) or prepared


def prepare_run(site: Site, home: Home, request: Request | Repeat) -> Result | RunFolder:
    """Return a folder that is ready to submit, or the recorded error that stands in its way."""
    if isinstance(request, Repeat):
        plan, snapshot = plan_again(request.folder, home, request.changes)
        plan = apply_choices(plan, request.slurm, request.changes.quick)
        check_submission(plan, home)
        return create_run(home, plan, snapshot)
    scenario = load_scenario(site, request)
    try:
        planned = make_plan(site, home, request, scenario)
        check_submission(planned.plan, home)
        if planned.plan.is_search and (unfinished := resume_search(home, planned.plan)):
            return unfinished
        return create_run(home, planned.plan, planned.snapshot)
    except GateError as error:
        workload, cluster, nodes = scenario.workload, scenario.cluster, scenario.nodes
        # A schedule names its workload by the file, and the default cluster may change.
        reference = workload_reference(site, workload) if request.schedule else request.workload
        asked = replace(request, workload=reference, cluster=cluster.name)
        command = spell_command(site, asked, (*cluster.secrets, *workload.secrets))
        name, schedule = workload.name, request.schedule
        return record_error(home, name, cluster, error, schedule, request, nodes, command)

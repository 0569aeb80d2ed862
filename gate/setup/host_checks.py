"""What `gate doctor` checks on the submit host, before it takes any node."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from gate.config.schedule import is_hidden
from gate.config.site import Cluster, Site
from gate.config.workload import find_workload, load_workload
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.plan import JobRequest
from gate.job.protocol import OK, SKIPPED, WARNING, Check, run_check
from gate.plan.scenario import PAIRS_TO_FIT, scenario_for
from gate.slurm.client import Slurm
from gate.slurm.commands import Hidden
from gate.slurm.options import find_dropped_variables
from gate.slurm.types import Partition
from gate.store.home import Home


def check_host(cluster: Cluster, home: Home) -> Iterator[Check]:
    yield run_check("home", partial(_check_home, home))
    if cluster.on_cpu:
        return
    yield run_check("git", _check_git)
    for name in cluster.secrets:
        if os.environ.get(name):
            yield Check("secrets", OK, f"{name} is set")
        else:
            yield Check("secrets", SKIPPED, f"{name} is not set; some workloads need it")


def _check_home(home: Home) -> str:
    home.path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home.path, buffering=0) as probe:
        probe.write(bytes(4096))
        os.fsync(probe.fileno())
    return f"{home.path} is writable"


def _check_git() -> str:
    if not shutil.which("git"):
        raise GateError(CauseKind.SOURCE, "git is not on PATH")
    return "git is there to fetch the launch scripts"


def check_shell(request: JobRequest) -> Iterator[Check]:
    """Warn of each variable with which the user steers sbatch, and which the gate ignores."""
    for words in find_dropped_variables(request, os.environ):
        yield Check("shell", WARNING, words)


def check_slurm(site: Site, cluster: Cluster, request: JobRequest, slurm: Slurm) -> Iterator[Check]:
    """Check that Slurm answers, knows the request's partitions and account, and allows the time."""
    yield Check("slurm", OK, "; ".join((f"Slurm {slurm.version()} answers", *slurm.notices)))
    try:
        known = {partition.name: partition for partition in slurm.partitions()}
    except Hidden:
        known = {}
    if not known:
        why = "the site hides its partitions (PrivateData), so their time limits are unknown"
        yield Check("partitions", SKIPPED, why)
    else:
        if request.partitions:
            yield run_check("partitions", partial(_check_partitions, request.partitions, known))
        yield from _check_time(site, cluster, request, slurm)
    if request.account or request.qos:
        yield run_check("account", partial(_check_account, request.account, slurm))


def _check_partitions(wanted: Sequence[str], known: Mapping[str, Partition]) -> str:
    if missing := [name for name in wanted if name not in known]:
        reason = f"no partition is {missing[0]}; Slurm has {', '.join(known)}"
        raise GateError(CauseKind.CLUSTER, reason)
    if not any(known[name].up for name in wanted):
        raise GateError(CauseKind.CLUSTER, f"{', '.join(wanted)}: not up")
    limits = {name: known[name].max_seconds for name in wanted}
    return ", ".join(
        name if limit == float("inf") else f"{name} (jobs of up to {format_duration(limit)})"
        for name, limit in limits.items()
    )


def _check_time(site: Site, cluster: Cluster, request: JobRequest, slurm: Slurm) -> Iterator[Check]:
    """Warn of each scheduled workload that the partitions have too little time for."""
    limit = slurm.time_limit(request.partitions)
    if math.isinf(limit):
        return
    named = ((name, leg) for name, each in site.schedules.items() for leg in each.legs)
    legs = {leg.workload: leg for name, leg in named if not is_hidden(site, name, leg)}
    for name in filter(None, legs):
        workload = load_workload(find_workload(name, site.root), site.root)
        scenario = scenario_for(workload, cluster, legs[name].nodes)
        needed = scenario.seconds_for(PAIRS_TO_FIT) or scenario.workload.time_limit
        if needed > limit:
            too_long = f"needs {format_duration(needed)}, and a job gets {format_duration(limit)}"
            fix = "name a partition with a longer limit, or run fewer variants or steps"
            yield Check("time", WARNING, f"{name} {too_long}", fix=fix)


def _check_account(wanted: str | None, slurm: Slurm) -> str:
    accounts = {account.name: account.qos for account in slurm.accounts()}
    if not accounts:
        return "Slurm lists no accounts, so the job will show whether it accepts this one"
    if wanted and wanted.lower() not in accounts:
        reason = f"{wanted} is not among yours: {', '.join(accounts)}"
        raise GateError(CauseKind.CLUSTER, reason)
    listed = (f"{name} (QOS {', '.join(qos) or 'unlisted'})" for name, qos in accounts.items())
    return f"yours: {', '.join(listed)}"

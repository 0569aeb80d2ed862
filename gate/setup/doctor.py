"""`gate doctor`: the submit host, and then one short job that tries the compute nodes."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gate.builds.images import find_image
from gate.config.site import Cluster, Site
from gate.config.workload import find_workload, load_workload
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError, input_error
from gate.core.files import remove_folder, write_bytes
from gate.core.plan import Image
from gate.core.rundir import load, save
from gate.job.doctor import (
    FAILED,
    OK,
    ORDER_FILE,
    REPORT_FILE,
    SKIPPED,
    WAIVED,
    Check,
    Order,
    Report,
    tried,
)
from gate.plan.request import job_request, node_site, slurm_access
from gate.plan.scenario import container_for
from gate.run.new_run import write_loop
from gate.run.waiting import LOCAL, REMOTE
from gate.setup.init import located
from gate.slurm.client import connect
from gate.slurm.commands import job_environment
from gate.slurm.script import LOG_NAME, job_script
from gate.slurm.types import CouldNotAsk, Slurm
from gate.store.home import Home

_TYPICAL_WORKLOAD = "llama-3.1-70b-training"  # gives the container's options, and its image
_JOB_SECONDS, _JOB_SECONDS_WITH_PULL = 600, 3600
# The version is in the log even where this Python is too old to read the gate's code.
_START = '"$0" --version && exec "$0" "$@"'


@dataclass(frozen=True)
class Diagnosis:
    cluster: str
    ok: bool
    checks: list[Check]


@dataclass(frozen=True)
class _Visit:
    cluster: Cluster
    nodes: int
    order: Order
    folder: Path
    tell: Callable[[str], None]


def diagnose(
    site: Site,
    home: Home,
    cluster: Cluster,
    image: str | None,
    nodes: int,
    tell: Callable[[str], None],
) -> Diagnosis:
    if nodes < 1:
        raise input_error("option", f"--nodes must be 1 or more, not {nodes}")
    folder = home.path / f"doctor-{secrets.token_hex(4)}"
    visit = _Visit(cluster, nodes, _order(site, home, cluster, image, folder), folder, tell)
    checks = list(host_checks(cluster, home))
    try:
        if checks[0].status == OK:
            with connect(located(slurm_access(cluster, site.root)), home.path) as slurm:
                checks += slurm_checks(cluster, slurm)
                checks += _job_checks(visit, slurm)
    except GateError as error:
        checks.append(Check("slurm", FAILED, str(error)))
    finally:
        remove_folder(folder)
    checks = [_advised(check, cluster) for check in (*checks, *_left_out(visit.order, checks))]
    return Diagnosis(cluster.name, all(check.status != FAILED for check in checks), checks)


def _order(site: Site, home: Home, cluster: Cluster, image: str | None, folder: Path) -> Order:
    workload = load_workload(find_workload(_TYPICAL_WORKLOAD, site.root), site.root)
    nodes, container = node_site(cluster, home), container_for(workload, cluster)
    if cluster.gpu_vendor:
        # The serving and the collective workloads add these.
        container = replace(container, init=True, host_pids=True)
    image = image or (None if cluster.embedded else workload.image)
    found = None
    if image:
        # Only a dated tag needs the registry from here; the first node pins any other.
        found = find_image(image.removeprefix("image:"), nodes, Path.cwd(), "YYYYMMDD" not in image)
    return Order(
        job=f"gate-{folder.name}",
        site=nodes,
        gpus=cluster.gpus_per_node,
        container=container,
        shared=str(Path(cluster.shared_scratch or folder) / f"shared-{folder.name}"),
        has_fabric=cluster.has_fabric,
        runtime=bool(image or cluster.runtime_command or not cluster.on_cpu),
        image=Image(found.reference, found.digest) if found else None,
        models=cluster.models,
    )


def _job_checks(visit: _Visit, slurm: Slurm) -> list[Check]:
    name, job_id = visit.order.job, None
    try:
        job_id = _submit(visit, slurm)
        nodes = _wait(visit, slurm, job_id)
    except GateError as error:
        return [Check("job", FAILED, str(error))]
    finally:
        with suppress(CouldNotAsk):
            slurm.cancel(name, job_id)
    ran = Check("job", OK, f"Slurm accepts the request: job {job_id} ran on {', '.join(nodes)}")
    return [ran, *_reported(visit, nodes[0])]


def _submit(visit: _Visit, slurm: Slurm) -> str:
    cluster, order, folder = visit.cluster, visit.order, visit.folder
    limit = _JOB_SECONDS_WITH_PULL if order.image else _JOB_SECONDS
    request = job_request(cluster, visit.nodes, order.gpus, limit)
    loop, script = folder / "loop.pyz", folder / "job.sh"
    command = ["/bin/sh", "-c", _START, order.site.python, "-I", str(loop), "doctor", str(folder)]
    folder.mkdir()
    write_loop(loop)
    save(folder / ORDER_FILE, order)
    write_bytes(script, os.fsencode(job_script(request, order.job, folder, command)))
    return slurm.submit(script, order.job, job_environment(os.environ, order.site.secrets))


def _wait(visit: _Visit, slurm: Slurm, job_id: str) -> tuple[str, ...]:
    """Until the job has ended. Returns its nodes."""
    cluster = visit.cluster
    nodes: tuple[str, ...] = ("an unknown node",)
    submitted = answered = time.monotonic()
    while True:
        with suppress(CouldNotAsk):
            job = slurm.job(visit.order.job, job_id)
            answered = time.monotonic()
            if job and job.cause_kind not in (None, CauseKind.CRASH):
                raise GateError(CauseKind.CLUSTER, f"job {job_id} ended as {job.state}")
            nodes = job.nodes if job and job.nodes else nodes
            if job is None or job.phase == "ended":
                return nodes
            visit.tell(f"job {job_id} is {job.state.lower()} {job.reason}".rstrip())
            overdue = job.phase == "queued" and answered - submitted > cluster.queue_budget
            if job.hopeless or overdue:
                raise GateError(
                    CauseKind.QUEUE, f"job {job_id} does not start; Slurm says: {job.reason}"
                )
        if time.monotonic() - answered > cluster.controller_timeout:
            silence = format_duration(cluster.controller_timeout)
            raise GateError(CauseKind.CLUSTER, f"Slurm has not answered for {silence}")
        time.sleep(LOCAL.ask if cluster.embedded else REMOTE.ask / 5)


def _reported(visit: _Visit, first_node: str) -> tuple[Check, ...]:
    report, log = visit.folder / REPORT_FILE, visit.folder / LOG_NAME
    deadline = time.monotonic() + (LOCAL if visit.cluster.embedded else REMOTE).late_files
    while not report.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    if report.exists():
        return load(report, Report).checks
    if not log.exists():
        unseen = f"the job left nothing in {visit.folder.parent}"
        return (Check("home", FAILED, unseen, first_node),)
    lines = log.read_text(errors="replace").strip().splitlines()
    said = "; ".join(dict.fromkeys(lines[:1] + lines[-1:]))
    return (Check("python", FAILED, f"the gate does not run there: {said}", first_node),)


def _left_out(order: Order, checks: list[Check]) -> Iterator[Check]:
    if not any(check.node for check in checks):
        yield Check("nodes", SKIPPED, "no job ran, so nothing is known of the compute nodes")
    elif not order.image:
        what = "containers" if order.runtime else "runtime"
        yield Check(what, SKIPPED, "no container was tried: name an image with --image")


def _advised(check: Check, cluster: Cluster) -> Check:
    if check.status != FAILED:
        return check
    if reason := cluster.waivers.get(check.name):
        return replace(check, status=WAIVED, message=f"{check.message} (waived: {reason})", fix="")
    usual = SITE_CHECK_FIX if check.name in cluster.checks else FIXES[check.name]
    return replace(check, fix=check.fix or usual)


# What `gate doctor` checks from the submit host.


def host_checks(cluster: Cluster, home: Home) -> Iterator[Check]:
    yield tried("home", partial(_home, home))
    if cluster.on_cpu:
        return
    yield tried("git", _git)
    for name in cluster.secrets:
        if os.environ.get(name):
            yield Check("secrets", OK, f"{name} is set")
        else:
            yield Check("secrets", SKIPPED, f"{name} is not set; some workloads need it")


def _home(home: Home) -> str:
    home.path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home.path, buffering=0) as probe:
        probe.write(bytes(4096))
        os.fsync(probe.fileno())
    return f"{home.path} is writable"


def _git() -> str:
    if not shutil.which("git"):
        raise GateError(CauseKind.SOURCE, "git is not on PATH")
    return "git is there to fetch the launch scripts"


def slurm_checks(cluster: Cluster, slurm: Slurm) -> Iterator[Check]:
    yield Check("slurm", OK, "; ".join((f"Slurm {slurm.version()} answers", *slurm.notices)))
    if cluster.partitions:
        yield tried("partitions", partial(_partitions, cluster.partitions, slurm))
    if cluster.account or cluster.qos:
        yield tried("account", partial(_account, cluster, slurm))


def _partitions(wanted: Sequence[str], slurm: Slurm) -> str:
    known = {partition.name: partition for partition in slurm.partitions()}
    if missing := [name for name in wanted if name not in known]:
        raise GateError(
            CauseKind.CLUSTER, f"no partition is {missing[0]}; Slurm has {', '.join(known)}"
        )
    if not any(known[name].up for name in wanted):
        raise GateError(CauseKind.CLUSTER, f"{', '.join(wanted)}: not up")
    limits = {name: known[name].max_seconds for name in wanted}
    return ", ".join(
        name if limit == float("inf") else f"{name} (jobs of up to {format_duration(limit)})"
        for name, limit in limits.items()
    )


def _account(cluster: Cluster, slurm: Slurm) -> str:
    accounts = {account.name: account.qos for account in slurm.accounts()}
    if not accounts:
        return "Slurm lists no accounts, so the job will show whether it accepts this one"
    if cluster.account and cluster.account.lower() not in accounts:
        raise GateError(
            CauseKind.CLUSTER, f"{cluster.account} is not among yours: {', '.join(accounts)}"
        )
    listed = (f"{name} (QOS {', '.join(qos) or 'unlisted'})" for name, qos in accounts.items())
    return f"yours: {', '.join(listed)}"


# How to mend each of the doctor's checks.

FIXES = {
    "home": "set GATE_HOME to a folder that this host and every compute node can write",
    "git": "install git on the submit host",
    "slurm": "run the gate on a Slurm login node, or set `slurm_conf`; `--cluster local` needs "
    "the packages slurmctld, slurmd, slurm-client and munge",
    "partitions": "correct `partitions`",
    "account": "correct `account` and `qos`",
    "job": "correct what Slurm names: `partitions`, `account`, `qos`, `constraint`, `exclude` or "
    "`gpus_per_node`, or lower --nodes; where Slurm has no GPU GRES, set `gres: false`",
    "mpi": "set `mpi` to a type that `srun --mpi=list` shows, or waive `mpi`: only "
    "rccl-collectives needs it",
    "python": "set `python` to the path of Python 3.9 or newer on the compute nodes",
    "disk": "set `scratch` to a folder with room on each node's own disk, or lower `min_free_disk`",
    "gpus": "correct `gpu` and `gpus_per_node`, end what holds the GPUs, or `exclude` the node",
    "fabric": "correct `ports` and `interface` under `fabric`, or `exclude` the node; where "
    "there is no RDMA, set `preset: none`",
    "name": "have the node's DNS record or NodeAddr corrected, or `exclude` the node",
    "mounts": "correct `mounts`, `devices` or the fabric's `host_mounts`",
    "models": "set `models` to a folder that every compute node can read",
    "runtime": "correct `runtime` or `runtime_command`, get access to its daemon, or `exclude` "
    "the node",
    "image": "log in to the registry, or give --image one that the nodes can reach",
    "container": "set `scratch` to a folder that the runtime sees, which a job's own /tmp is not, "
    "and check `runtime_options`",
    "options": "correct `mounts` and `devices`, or add what is refused to `refused_options`",
    "shared": "set `shared_scratch` to a folder of every node that others may enter: on "
    "root-squashed NFS, a container's root is nobody",
    "copy": "set `scratch` to a local disk, on which a container's root can give files away",
    "kill": "check that the runtime lists running containers and removes one that has ended",
}
SITE_CHECK_FIX = "mend the node or `exclude` it, or correct this command under `checks`"

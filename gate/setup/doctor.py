"""`gate doctor`: checks the submit host, and then the compute nodes in one short job."""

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
from gate.builds.spec import parse_spec
from gate.config.site import Cluster, Site
from gate.config.workload import find_workload, load_workload
from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.errors import GateError, input_error
from gate.core.files import remove_folder, write_bytes
from gate.core.plan import Image
from gate.core.processes import wait_until
from gate.core.rundir import load, save
from gate.core.tracing import TraceRelay, read_job_output
from gate.job import protocol
from gate.job.doctor import ORDER_FILE, REPORT_FILE
from gate.job.protocol import FAILED, OK, SKIPPED, WAIVED, Check, run_check
from gate.plan.request import job_request, node_site, slurm_access
from gate.plan.scenario import container_for
from gate.run.new_run import write_loop
from gate.run.waiting import LOCAL, REMOTE
from gate.setup.init import locate_slurm
from gate.slurm.client import Slurm, connect
from gate.slurm.commands import job_environment
from gate.slurm.script import LOG_NAME, job_script
from gate.slurm.types import CouldNotAsk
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
class _DoctorJob:
    cluster: Cluster
    nodes: int
    order: protocol.Order
    folder: Path
    on_progress: Callable[[str], None]
    trace: TraceRelay

    @property
    def examination(self) -> protocol.Examination:
        assert self.order.examination
        return self.order.examination


def diagnose(
    site: Site,
    home: Home,
    cluster: Cluster,
    image: str | None,
    nodes: int,
    on_progress: Callable[[str], None],
) -> Diagnosis:
    """Run every check, and return each one's outcome, with a fix for those that fail."""
    if nodes < 1:
        raise input_error("option", f"--nodes must be 1 or more, not {nodes}")
    folder = home.path / f"doctor-{secrets.token_hex(4)}"
    order = _plan_examination(site, home, cluster, image, folder)
    doctor = _DoctorJob(cluster, nodes, order, folder, on_progress, TraceRelay(folder / LOG_NAME))
    checks = list(_check_host(cluster, home))
    try:
        if checks[0].status == OK:
            with connect(locate_slurm(slurm_access(cluster, site.root)), home.path) as slurm:
                checks += _check_slurm(cluster, slurm)
                checks += _run_job(doctor, slurm)
    except GateError as error:
        checks.append(Check("slurm", FAILED, str(error)))
    finally:
        remove_folder(folder)
    checks += _skipped_checks(doctor.examination, checks)
    checks = [_add_fix(check, cluster) for check in checks]
    return Diagnosis(cluster.name, all(check.status != FAILED for check in checks), checks)


def _plan_examination(
    site: Site, home: Home, cluster: Cluster, image: str | None, folder: Path
) -> protocol.Order:
    workload = load_workload(find_workload(_TYPICAL_WORKLOAD, site.root), site.root)
    nodes, container = node_site(cluster, home), container_for(workload, cluster)
    if cluster.gpu_vendor:
        # The serving and the collective workloads add these.
        container = replace(container, init=True, host_pids=True)
    image = image or (None if cluster.embedded else workload.image)
    found = None
    if image:
        # Only a dated tag needs the registry from here; the first node pins any other.
        image = parse_spec(image).image or image
        found = find_image(image, nodes, Path.cwd(), "YYYYMMDD" not in image)
    examination = protocol.Examination(
        folder=str(folder),
        gpus=cluster.gpus_per_node,
        container=container,
        shared=str(Path(cluster.shared_scratch or folder) / f"shared-{folder.name}"),
        has_fabric=cluster.has_fabric,
        runtime=bool(image or cluster.runtime_command or not cluster.on_cpu),
        image=Image(found.reference, found.digest) if found else None,
        models=cluster.models,
    )
    return protocol.Order(f"gate-{folder.name}", nodes, examination=examination)


def _run_job(doctor: _DoctorJob, slurm: Slurm) -> list[Check]:
    """Submit the doctor's job, wait for it, and return its checks."""
    name, job_id = doctor.order.job, None
    try:
        job_id = _submit(doctor, slurm)
        nodes = _wait(doctor, slurm, job_id)
    except GateError as error:
        return [Check("job", FAILED, str(error))]
    finally:
        with suppress(CouldNotAsk):
            slurm.cancel(name, job_id)
    ran = Check("job", OK, f"Slurm accepts the request: job {job_id} ran on {', '.join(nodes)}")
    return [ran, *_read_report(doctor, nodes[0])]


def _submit(doctor: _DoctorJob, slurm: Slurm) -> str:
    cluster, order, folder = doctor.cluster, doctor.order, doctor.folder
    limit = _JOB_SECONDS_WITH_PULL if doctor.examination.image else _JOB_SECONDS
    request = job_request(cluster, doctor.nodes, cluster.gpus_per_node, limit)
    loop, script = folder / "loop.pyz", folder / "job.sh"
    command = ["/bin/sh", "-c", _START, order.site.python, "-I", str(loop), "doctor", str(folder)]
    folder.mkdir()
    write_loop(loop)
    save(folder / ORDER_FILE, order)
    write_bytes(script, os.fsencode(job_script(request, order.job, folder, command)))
    return slurm.submit(script, order.job, job_environment(os.environ, order.site.secrets))


def _wait(doctor: _DoctorJob, slurm: Slurm, job_id: str) -> tuple[str, ...]:
    """Wait until the job has ended, and return its nodes."""
    cluster = doctor.cluster
    nodes: tuple[str, ...] = ("an unknown node",)
    submitted = answered = time.monotonic()
    while True:
        doctor.trace.print_new_lines()
        with suppress(CouldNotAsk):
            job = slurm.job(doctor.order.job, job_id)
            answered = time.monotonic()
            if job and job.cause_kind not in (None, CauseKind.CRASH):
                raise GateError(CauseKind.CLUSTER, f"job {job_id} ended as {job.state}")
            nodes = job.nodes if job and job.nodes else nodes
            if job is None or job.phase == "ended":
                return nodes
            doctor.on_progress(f"job {job_id} is {job.state.lower()} {job.reason}".rstrip())
            overdue = job.phase == "queued" and answered - submitted > cluster.queue_budget
            if job.hopeless or overdue:
                reason = f"job {job_id} does not start; Slurm says: {job.reason}"
                raise GateError(CauseKind.QUEUE, reason)
        if time.monotonic() - answered > cluster.controller_timeout:
            silence = format_duration(cluster.controller_timeout)
            raise GateError(CauseKind.CLUSTER, f"Slurm has not answered for {silence}")
        time.sleep(LOCAL.ask if cluster.embedded else REMOTE.ask / 5)


def _read_report(doctor: _DoctorJob, first_node: str) -> tuple[Check, ...]:
    """Return the job's checks or, if it left none, a check that says why."""
    report, log = doctor.folder / REPORT_FILE, doctor.folder / LOG_NAME
    intervals = LOCAL if doctor.cluster.embedded else REMOTE
    reported = wait_until(report.exists, intervals.late_files, pause=0.2)
    doctor.trace.print_new_lines()
    if reported:
        return load(report, protocol.Reply).checks
    if not log.exists():
        unseen = f"the job left nothing in {doctor.folder.parent}"
        return (Check("home", FAILED, unseen, first_node),)
    lines = list(filter(None, read_job_output(log)))
    said = "; ".join(dict.fromkeys(lines[:1] + lines[-1:]))
    return (Check("python", FAILED, f"the gate does not run there: {said}", first_node),)


def _skipped_checks(examination: protocol.Examination, checks: list[Check]) -> Iterator[Check]:
    if not any(check.node for check in checks):
        yield Check("nodes", SKIPPED, "no job ran, so nothing is known of the compute nodes")
    elif not examination.image:
        what = "containers" if examination.runtime else "runtime"
        yield Check(what, SKIPPED, "no container was tried: name an image with --image")


def _add_fix(check: Check, cluster: Cluster) -> Check:
    """Add its fix to a failed check, or mark it as waived."""
    if check.status != FAILED:
        return check
    if reason := cluster.waivers.get(check.name):
        return replace(check, status=WAIVED, message=f"{check.message} (waived: {reason})", fix="")
    usual = _SITE_CHECK_FIX if check.name in cluster.checks else _FIXES[check.name]
    return replace(check, fix=check.fix or usual)


# The checks on the submit host.


def _check_host(cluster: Cluster, home: Home) -> Iterator[Check]:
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


def _check_slurm(cluster: Cluster, slurm: Slurm) -> Iterator[Check]:
    yield Check("slurm", OK, "; ".join((f"Slurm {slurm.version()} answers", *slurm.notices)))
    if cluster.partitions:
        yield run_check("partitions", partial(_check_partitions, cluster.partitions, slurm))
    if cluster.account or cluster.qos:
        yield run_check("account", partial(_check_account, cluster, slurm))


def _check_partitions(wanted: Sequence[str], slurm: Slurm) -> str:
    known = {partition.name: partition for partition in slurm.partitions()}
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


def _check_account(cluster: Cluster, slurm: Slurm) -> str:
    accounts = {account.name: account.qos for account in slurm.accounts()}
    if not accounts:
        return "Slurm lists no accounts, so the job will show whether it accepts this one"
    if cluster.account and cluster.account.lower() not in accounts:
        reason = f"{cluster.account} is not among yours: {', '.join(accounts)}"
        raise GateError(CauseKind.CLUSTER, reason)
    listed = (f"{name} (QOS {', '.join(qos) or 'unlisted'})" for name, qos in accounts.items())
    return f"yours: {', '.join(listed)}"


# How to fix each check.
_FIXES = {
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
_SITE_CHECK_FIX = "repair the node or `exclude` it, or correct this command under `checks`"

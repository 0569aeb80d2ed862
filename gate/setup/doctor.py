"""`gate doctor`: checks the submit host, and then the compute nodes in one short job."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate.builds.images import find_image
from gate.builds.spec import parse_spec
from gate.config.site import Cluster, Site
from gate.config.workload import find_workload, load_workload
from gate.core.durations import format_duration, slurm_time
from gate.core.enums import CauseKind
from gate.core.errors import GateError, InputError, input_error
from gate.core.files import remove_folder, write_bytes
from gate.core.plan import Image, JobRequest
from gate.core.processes import wait_until
from gate.core.rundir import load, save
from gate.core.tracing import TraceRelay, read_job_output
from gate.job import protocol
from gate.job.doctor import ORDER_FILE, REPORT_FILE
from gate.job.protocol import FAILED, OK, SKIPPED, WAIVED, Check
from gate.plan.request import (
    SlurmChoices,
    check_slurm_keys,
    choose_job,
    job_request,
    node_site,
    slurm_access,
)
from gate.plan.scenario import container_for
from gate.run.new_run import write_loop
from gate.run.waiting import LOCAL, REMOTE
from gate.setup.host_checks import check_host, check_shell, check_slurm
from gate.setup.init import locate_slurm
from gate.slurm.client import Slurm, connect
from gate.slurm.commands import job_environment
from gate.slurm.held import slurm_for
from gate.slurm.script import LOG_NAME, job_script
from gate.slurm.types import CouldNotAsk
from gate.store.home import Home

_TYPICAL_WORKLOAD = "llama-3.1-70b-training"  # gives the container's options, and its image
_JOB_SECONDS, _JOB_SECONDS_WITH_PULL = 600, 3600
# By check: the variable that names another server, the usual one, and the one that turns it off.
_DOWNLOADS = {
    "pypi": ("PIP_INDEX_URL", "https://pypi.org/simple/pip/", "PIP_NO_INDEX"),
    "huggingface": ("HF_ENDPOINT", "https://huggingface.co", "HF_HUB_OFFLINE"),
}
_UNCHECKED = (
    "only a run shows whether RCCL uses the fabric between nodes, whether the workload's image "
    "builds and a candidate's library loads, and what the other nodes, the QOS's limits on long "
    "jobs, preemption and the registry's rate limit will do"
)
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
    request: JobRequest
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
    choices: SlurmChoices,
    on_progress: Callable[[str], None],
) -> Diagnosis:
    """Run every check, and return each one's outcome, with a fix for those that fail."""
    if nodes < 1:
        raise input_error("option", f"--nodes must be 1 or more, not {nodes}")
    if findings := list(check_slurm_keys(site, cluster)):
        raise InputError(*findings)
    folder = home.path / f"doctor-{secrets.token_hex(4)}"
    order = _plan_examination(site, home, cluster, image, folder)
    request = _plan_job(cluster, nodes, choices, order)
    doctor = _DoctorJob(cluster, request, order, folder, on_progress, TraceRelay(folder / LOG_NAME))
    checks = [*check_host(cluster, home), *check_shell(request)]
    try:
        if checks[0].status == OK:
            with connect(locate_slurm(slurm_access(cluster, site.root)), home.path) as slurm:
                checks += check_slurm(site, cluster, request, slurm)
                checks += _run_job(doctor, slurm_for(slurm, request))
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
    image = image or (None if cluster.embedded or not cluster.runtime else workload.image)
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
        downloads=_find_downloads(cluster),
        env=cluster.env,
    )
    return protocol.Order(f"gate-{folder.name}", nodes, examination=examination)


def _find_downloads(cluster: Cluster) -> dict[str, str]:
    """Return the servers that the shipped workloads fetch packages and tokenizers from."""
    env = job_environment(os.environ, cluster.pass_env) | cluster.env
    usual = bool(cluster.gpu_vendor) and not cluster.embedded
    return {
        name: re.sub(r"//[^/]*@", "//", env.get(variable, default))  # without a password
        for name, (variable, default, offline) in _DOWNLOADS.items()
        if (usual or variable in env) and env.get(offline, "0").lower() in ("", "0", "false", "no")
    }


def _plan_job(
    cluster: Cluster, nodes: int, choices: SlurmChoices, order: protocol.Order
) -> JobRequest:
    """Return a run's request, but for a short time."""
    limit = (
        _JOB_SECONDS_WITH_PULL if order.examination and order.examination.image else _JOB_SECONDS
    )
    request = choose_job(job_request(cluster, nodes, cluster.gpus_per_node, limit), choices)
    return replace(request, time_limit=slurm_time(limit), time_min=slurm_time(_JOB_SECONDS))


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
    order, folder = doctor.order, doctor.folder
    # Only the partition's limit may cut the time: backfill would give a pull too little.
    request = replace(slurm.fit(doctor.request, ()), time_min=None)
    loop, script = folder / "loop.pyz", folder / "job.sh"
    command = ["/bin/sh", "-c", _START, order.site.python, "-I", str(loop), "doctor", str(folder)]
    folder.mkdir()
    write_loop(loop)
    save(folder / ORDER_FILE, order)
    write_bytes(script, os.fsencode(job_script(request, order.job, folder, command)))
    env = job_environment(os.environ, (*order.site.secrets, *order.site.pass_env))
    return slurm.submit(script, order.job, env)


def _wait(doctor: _DoctorJob, slurm: Slurm, job_id: str) -> tuple[str, ...]:
    """Wait until the job has ended, and return its nodes."""
    cluster = doctor.cluster
    nodes: tuple[str, ...] = ("an unknown node",)
    submitted = answered = hopeful = time.monotonic()
    patience = (LOCAL if cluster.embedded else REMOTE).hopeless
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
            hopeful = hopeful if job.hopeless else answered
            if answered - hopeful > patience or overdue:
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
    yield Check("unchecked", SKIPPED, _UNCHECKED)


def _add_fix(check: Check, cluster: Cluster) -> Check:
    """Add its fix to a failed check, or mark it as waived."""
    if check.status != FAILED:
        return check
    if reason := cluster.waivers.get(check.name):
        return replace(check, status=WAIVED, message=f"{check.message} (waived: {reason})", fix="")
    usual = _SITE_CHECK_FIX if check.name in cluster.checks else _FIXES[check.name]
    return replace(check, fix=check.fix or usual)


# How to fix each check.
_FIXES = {
    "home": "set GATE_HOME to a folder that this host and every compute node can write",
    "git": "install git on the submit host",
    "slurm": "run the gate on a Slurm login node, or set `slurm_conf`; `--cluster local` needs "
    "the packages slurmctld, slurmd, slurm-client and munge",
    "partitions": "correct `partitions`",
    "account": "correct `account` and `qos`",
    "job": "correct what Slurm names: `partitions`, `account`, `qos`, `constraint`, `exclude`, "
    "`sbatch_options` or `gpus_per_node`, or lower --nodes; where Slurm has no GPU GRES, set "
    "`gres: false`, and where it refuses the memory, name a size: `sbatch_options: [--mem=1500G]`",
    "memory": "ask for more under `sbatch_options`, where --mem=0 is all; if the site cuts every "
    "request, ask its administrators",
    "pypi": "Primus runs `pip install` in every launch: set a proxy, or PIP_INDEX_URL under `env`",
    "huggingface": "launches download their tokenizer: set a proxy, or HF_ENDPOINT under `env`",
    "verbs": "name the NICs' `preset` under `fabric`, or the host's files in `host_mounts`",
    "store": "make room in the runtime's store, or lower `keep_images` or `min_free_disk`",
    "sharing": "let the runtime save and load images, and give GATE_HOME room for them",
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

"""`gate doctor`: the submit host, and then one short job that tries the compute nodes."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gate.allocation.containers.folders import discard
from gate.allocation.doctor.records import (
    FAILED,
    OK,
    ORDER_FILE,
    REPORT_FILE,
    SKIPPED,
    WAIVED,
    Check,
    Order,
    Report,
)
from gate.builds.images import find_image
from gate.config.catalog import find_workload, load_workload
from gate.config.cluster import Cluster
from gate.config.site import Site
from gate.families.containers import container_for
from gate.model.build import Image
from gate.model.durations import spoken
from gate.model.errors import GateError, refusal
from gate.model.storage import load, save, write_bytes
from gate.records.home import Home
from gate.running.cluster_access import job_request, node_site, slurm_access
from gate.running.folders import write_loop
from gate.running.site_setup.finding_slurm import located
from gate.running.site_setup.fixes import FIXES, SITE_CHECK_FIX
from gate.running.site_setup.host_checks import host_checks, slurm_checks
from gate.running.waiting import LOCAL, REMOTE
from gate.slurm.backend import CouldNotAsk, Slurm
from gate.slurm.connect import connect
from gate.slurm.environment import job_environment
from gate.slurm.script import LOG_NAME, job_script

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
        raise refusal("option", f"--nodes must be 1 or more, not {nodes}")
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
        discard(folder)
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
            if job and job.cause_kind not in (None, "crash"):
                raise GateError("cluster", f"job {job_id} ended as {job.state}")
            nodes = job.nodes if job and job.nodes else nodes
            if job is None or job.phase == "ended":
                return nodes
            visit.tell(f"job {job_id} is {job.state.lower()} {job.reason}".rstrip())
            overdue = job.phase == "queued" and answered - submitted > cluster.queue_budget
            if job.hopeless or overdue:
                raise GateError("queue", f"job {job_id} does not start; Slurm says: {job.reason}")
        if time.monotonic() - answered > cluster.controller_timeout:
            silence = spoken(cluster.controller_timeout)
            raise GateError("cluster", f"Slurm has not answered for {silence}")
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

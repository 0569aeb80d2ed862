"""The job of `gate doctor`: an agent on each node tries what a run will need of it."""

from __future__ import annotations

import os
import platform
import signal
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from gate.containers.launch import (
    probe_runtime,
)
from gate.core.enums import CauseKind
from gate.core.files import remove_folder, write_bytes
from gate.core.plan import NodeSite
from gate.core.processes import require_success, run_command, select_variables
from gate.core.rundir import load, save
from gate.core.tracing import declare_secrets, start_tracing
from gate.job.allocation import forget_step_options, job_nodes, measure_memory, resolve_addresses
from gate.job.preflight import Unfit, check_default_route, check_paths, port_states, preflight
from gate.job.protocol import (
    FAILED,
    OK,
    SKIPPED,
    WARNING,
    Check,
    Examination,
    JobStep,
    Order,
    Preflight,
    Reply,
    run_check,
    srun_options,
)
from gate.job.trials import skip_containers, try_containers

ORDER_FILE, REPORT_FILE = "order.json", "report.json"
_DOWNLOAD_SECONDS = 30
# An answer such as 404 shows that the server is in reach; a proxy refuses with 403, 407 or 5xx.
_FETCH = """
import sys, urllib.error, urllib.request
try:
    urllib.request.urlopen(urllib.request.Request(sys.argv[1], method="HEAD"), timeout=15)
except OSError as error:
    code = getattr(error, "code", 500)
    sys.exit(str(error) if code in (403, 407) or code >= 500 else 0)
"""


def main(folder: str) -> None:
    """As the batch script, have each node examined, and save all the checks as one reply."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clear up when cancelled
    order = load(Path(folder, ORDER_FILE), Order)
    assert order.examination
    declare_secrets(order.site.secrets)
    start_tracing("doctor")
    forget_step_options()
    nodes, shared = job_nodes(), Path(order.examination.shared)
    addresses = resolve_addresses(nodes) or dict.fromkeys(nodes, "")
    exam = replace(order.examination, addresses=addresses)
    checks = []
    if order.site.gpu_vendor:
        checks.append(run_check("mpi", partial(_check_mpi, order.site.mpi, len(nodes))))
    try:
        made = run_check("shared", partial(_make_shared, shared))
        if made.status == FAILED:
            checks.append(made)
        # As in a run, the first node goes alone and pins the image.
        first = _ask_node(order, exam, nodes[0])
        if first.digest and exam.image:
            exam = replace(exam, image=replace(exam.image, digest=first.digest), leader=False)
        with ThreadPoolExecutor(len(nodes)) as pool:
            replies = [first, *pool.map(partial(_ask_node, order, exam), nodes[1:])]
    finally:
        remove_folder(shared)
    checks += [check for reply in replies for check in reply.checks]
    save(Path(folder, REPORT_FILE), Reply("done", checks=tuple(checks)))


def _check_mpi(mpi: str, nodes: int) -> str:
    done = run_command(["srun", *srun_options(nodes, 1, mpi), "true"], 120)
    require_success(done, CauseKind.CLUSTER, f"srun --mpi={mpi} fails")
    return f"srun --mpi={mpi} starts a job step"


def _make_shared(folder: Path) -> str:
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    return str(folder)


def _ask_node(order: Order, exam: Examination, node: str) -> Reply:
    """Examine one node in a job step of its own, so that a broken one ends no other's."""
    with closing(JobStep(replace(order, examination=exam), [node])) as job_step:
        while job_step.running:
            job_step.poll()
    reply = job_step.replies["done"].get(0)
    if reply and not reply.error:
        return reply
    if reply and reply.error:
        return Reply("done", checks=(Check("disk", FAILED, reply.error.message, node),))
    said = job_step.last_errors
    name = "home" if "can't open file" in said else "python"
    failed = Check(name, FAILED, f"the gate does not start there: {said}", node)
    return Reply("done", checks=(failed,))


def examine_node(order: Order, exam: Examination, node: str) -> Reply:
    """As an agent, run preflight's checks, and try what preflight takes for granted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clear up when cancelled
    checks, digest = list(_check_node(order.site, exam, node)), None
    blocking = [c.name for c in checks if c.status == FAILED and c.name in ("disk", "runtime")]
    if exam.image and blocking:
        checks.append(skip_containers(blocking[0]))
    elif exam.image:
        trials, digest = try_containers(order, exam, exam.image, node)
        checks += trials
    return Reply("done", checks=tuple(replace(check, node=node) for check in checks), digest=digest)


def _check_node(site: NodeSite, exam: Examination, node: str) -> Iterator[Check]:
    yield run_check("python", _check_python)
    yield run_check("home", partial(_check_home, Path(exam.folder), node))
    failed = {c.name: c for c in preflight(site, Preflight(exam.addresses, exam.gpus), node).failed}

    def outcome(name: str, if_well: str) -> Check:
        return failed.get(name, Check(name, OK, if_well))

    yield outcome("disk", f"{site.scratch} is writable, and has room")
    memory = measure_memory(node)
    yield Check("memory", FAILED if memory.is_scarce else OK, str(memory))
    if site.gpu_vendor:
        yield outcome("gpus", f"{exam.gpus} GPUs, all idle")
    else:
        yield Check("gpus", SKIPPED, "the cluster has no GPU of a known vendor")
    yield _describe_fabric(site, exam, failed.get("fabric"))
    if site.interface and exam.has_fabric:
        yield _check_route(site.interface)
    yield outcome("name", "the node's name resolves to the node")
    yield from (outcome(name, "the site's own check passes") for name in site.checks)
    if paths := [*(mount.source for mount in exam.container.mounts), *exam.container.devices]:
        yield run_check("mounts", partial(_check_mounts, paths))
    if exam.models:
        yield run_check("models", partial(_list_models, Path(exam.models)))
    for name, url in exam.downloads.items():
        yield _check_download(site, exam, name, url)
    if exam.runtime:
        yield run_check("runtime", partial(_check_runtime, site))


def _check_python() -> str:
    found = f"{sys.executable} is Python {platform.python_version()}"
    try:
        for module in ("job.main", "containers.registry"):
            import_module(f"gate.{module}")
    except ImportError as error:
        raise Unfit(f"{found}, but: {error}") from error
    return f"{found}, and runs the gate's code"


def _check_home(folder: Path, node: str) -> str:
    write_bytes(folder / f"written-by-{node}", bytes(4096))
    return f"{folder.parent} is visible and writable"


def _describe_fabric(site: NodeSite, exam: Examination, failed: Check | None) -> Check:
    """Return the fabric's check with the node's RDMA ports, which a site copies to gate.yaml."""
    states = port_states()
    found = ", ".join(f"{port} {state}" for port, state in states.items()) or "none"
    if failed or (exam.has_fabric and "ACTIVE" not in states.values()):
        fault = failed.message if failed else "no RDMA port is active"
        return Check("fabric", FAILED, f"{fault}; RDMA ports here: {found}")
    if not exam.has_fabric and not site.interface:
        return Check("fabric", SKIPPED, f"the cluster states none; RDMA ports here: {found}")
    addressed = f"; {site.interface} has an address" if site.interface else ""
    return Check("fabric", OK, f"RDMA ports here: {found}{addressed}")


def _check_route(interface: str) -> Check:
    try:
        check_default_route(interface)
    except Unfit as error:
        return Check("route", WARNING, f"SGLang cannot run: {error}")
    return Check("route", OK, f"the default route has the address of {interface}")


def _check_mounts(paths: list[str]) -> str:
    check_paths([path.partition(":")[0] for path in paths])
    return ", ".join(paths)


def _list_models(folder: Path) -> str:
    return f"{folder} holds {', '.join(sorted(e.name for e in folder.iterdir())[:8]) or 'nothing'}"


def _check_download(site: NodeSite, exam: Examination, name: str, url: str) -> Check:
    """Ask a server that launches download from, through the proxy that a container would have."""

    def fetch(env: Mapping[str, str]) -> str:
        done = run_command([sys.executable, "-I", "-c", _FETCH, url], _DOWNLOAD_SECONDS, env=env)
        require_success(done, CauseKind.SOURCE, f"{url} is out of reach")
        return f"{url} answers"

    passed = select_variables(os.environ, site.pass_env)
    kept_back = sorted(n for n in os.environ.keys() - passed if n.lower().endswith("_proxy"))
    in_a_launch = {name: value for name, value in os.environ.items() if name not in kept_back}
    check = run_check(name, partial(fetch, in_a_launch | exam.env))
    if check.status == OK or not kept_back:
        return check
    if run_check(name, partial(fetch, os.environ | exam.env)).status == OK:
        fix = f"give containers the proxy too, with `pass_env: [{', '.join(kept_back)}]`"
        return replace(check, fix=fix)
    return check


def _check_runtime(site: NodeSite) -> str:
    probe_runtime(site)
    return f"{site.runtime} answers"

"""What the doctor asks of the nodes, and what it learns."""

from __future__ import annotations

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from subprocess import CompletedProcess, run
from typing import Optional

from gate.containers.launch import (
    command_line,
    prepare_container,
    probe_runtime,
    remove_container,
    runtime_of,
)
from gate.containers.runtime import ContainerRun
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import remove_folder, temporary_folder, write_bytes
from gate.core.plan import Container, Image, Mount, NodeSite
from gate.core.processes import last_lines, require_success, run_command
from gate.core.rundir import decode, load, save
from gate.job.command import root
from gate.job.nodes import job_nodes, resolved_addresses
from gate.job.preflight import port_states, preflight
from gate.job.protocol import Preflight, json_line, srun_options

OK, FAILED, SKIPPED, WAIVED = "ok", "failed", "skipped", "waived"
ORDER_FILE, REPORT_FILE = "order.json", "report.json"


@dataclass(frozen=True)
class Check:
    name: str
    status: str
    message: str
    node: Optional[str] = None  # None for the submit host and the job as a whole
    fix: str = ""


@dataclass(frozen=True)
class Order:
    job: str
    site: NodeSite
    gpus: int
    container: Container  # as a launch asks for it
    shared: str  # a new folder, which every node's containers must be able to write
    has_fabric: bool
    runtime: bool  # whether to try the runtime at all
    image: Optional[Image] = None
    models: Optional[str] = None
    addresses: dict[str, str] = field(default_factory=dict)  # the job fills these in
    leader: bool = True


@dataclass(frozen=True)
class Report:
    checks: tuple[Check, ...]
    digest: Optional[str] = None  # of the image


def tried(name: str, trial: Callable[[], str]) -> Check:
    """A trial returns what it found, or raises."""
    try:
        return Check(name, OK, trial())
    except (GateError, OSError) as error:
        return Check(name, FAILED, str(error))


# The batch script's part: it has each node examine itself, and writes the report.

REPLY_MARK = "@doctor "


def run_job(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clear up when cancelled
    order, names = load(folder / ORDER_FILE, Order), job_nodes()
    addresses = resolved_addresses(names) or dict.fromkeys(names, "")
    order = replace(order, addresses=addresses)
    checks = [tried("mpi", lambda: _mpi(order, len(names)))] if order.site.gpu_vendor else []
    try:
        made = tried("shared", lambda: _make_shared(Path(order.shared)))
        checks += [made] if made.status == FAILED else []
        checks += [check for report in _reports(order, names, folder) for check in report.checks]
    finally:
        remove_folder(Path(order.shared))
    save(folder / REPORT_FILE, Report(tuple(checks)))


def _mpi(order: Order, nodes: int) -> str:
    done = run_command(["srun", *srun_options(nodes, 1, order.site.mpi), "true"], 120)
    require_success(done, CauseKind.NODE_FAILURE, f"srun --mpi={order.site.mpi} fails")
    return f"srun --mpi={order.site.mpi} starts a step"


def _make_shared(folder: Path) -> str:
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    return str(folder)


def _reports(order: Order, names: tuple[str, ...], folder: Path) -> list[Report]:
    """As in a run, the first node goes alone and pins the image."""
    first = _report_of(names[0], order, folder)
    image = order.image and replace(order.image, digest=first.digest or order.image.digest)
    following = replace(order, image=image, leader=not first.digest)
    with ThreadPoolExecutor(len(names)) as pool:
        return [first, *pool.map(lambda node: _report_of(node, following, folder), names[1:])]


def _report_of(node: str, order: Order, folder: Path) -> Report:
    step = ["srun", *srun_options(1, 1, "none"), f"--nodelist={node}"]
    done = run(
        [*step, order.site.python, "-I", sys.argv[0], "doctor-node", str(folder)],
        input=json_line(order).decode(),
        capture_output=True,
        errors="replace",
    )
    # A site's task prolog may print too.
    _, mark, reply = done.stdout.partition(REPLY_MARK)
    if not mark:
        return Report((_silence(node, done),))
    return decode(Report, json.loads(reply.partition("\n")[0]))


def _silence(node: str, done: CompletedProcess[str]) -> Check:
    name = "home" if "can't open file" in done.stderr else "python"
    return Check(name, FAILED, f"the gate does not start there: {last_lines(done)}", node)


# One node examines itself: preflight's checks, and what preflight takes for granted.


def examine(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clear up when cancelled
    order, node = decode(Order, json.loads(sys.stdin.readline())), os.environ["SLURMD_NODENAME"]
    checks = list(_checks(order, folder, node))
    blocking = [c.name for c in checks if c.status == FAILED and c.name in ("disk", "runtime")]
    trials = Report(())
    if order.image and blocking:
        trials = Report((Check("containers", SKIPPED, f"`{blocking[0]}` must work first"),))
    elif order.image:
        trials = container_trials(order, order.image, folder, node)
    located = tuple(replace(check, node=node) for check in (*checks, *trials.checks))
    print(REPLY_MARK + json_line(replace(trials, checks=located)).decode(), end="")


def _checks(order: Order, folder: Path, node: str) -> Iterator[Check]:
    yield tried("python", _python)
    yield tried("home", partial(_home, folder, node))
    yield from _preflight(order, node)
    container = order.container
    paths = [*(mount.source for mount in container.mounts), *container.devices]
    if paths:
        yield tried("mounts", partial(_present, paths))
    if order.models:
        yield tried("models", partial(_models, Path(order.models)))
    if order.runtime:
        yield tried("runtime", partial(_runtime, order))


def _python() -> str:
    found = f"{sys.executable} is Python {platform.python_version()}"
    try:
        for role in ("job.loop", "job.agent", "containers.registry"):
            import_module(f"gate.{role}")
    except ImportError as error:
        raise GateError(CauseKind.NODE_FAILURE, f"{found}, but: {error}") from error
    return f"{found}, and loads the loop"


def _home(folder: Path, node: str) -> str:
    write_bytes(folder / f"written-by-{node}", bytes(4096))
    return f"{folder.parent} is visible and writable"


def _preflight(order: Order, node: str) -> Iterator[Check]:
    site = order.site
    reply = preflight(site, Preflight(order.addresses, order.gpus), node)
    faults = {str(fault.kind): fault.message for fault in reply.faults}

    def check(name: str, otherwise: str) -> Check:
        return Check(name, FAILED, faults[name]) if name in faults else Check(name, OK, otherwise)

    yield check("disk", f"{site.scratch} is writable, and has room")
    if site.gpu_vendor:
        yield check("gpus", f"{order.gpus} GPUs, all idle")
    else:
        yield Check("gpus", SKIPPED, "the cluster has no GPU of a known vendor")
    yield _fabric(order, faults.get("fabric"))
    yield check("name", "the node's name resolves to the node")
    yield from (check(name, "the site's own check passes") for name in site.checks)


def _fabric(order: Order, fault: str | None) -> Check:
    states, interface = port_states(), order.site.interface
    found = ", ".join(f"{port} {state}" for port, state in states.items()) or "none"
    if order.has_fabric and not fault and "ACTIVE" not in states.values():
        fault = "no RDMA port is active"
    if fault:
        return Check("fabric", FAILED, f"{fault}; RDMA ports here: {found}")
    if not order.has_fabric and not interface:
        return Check("fabric", SKIPPED, f"the cluster states none; RDMA ports here: {found}")
    addressed = f"; {interface} has an address" if interface else ""
    return Check("fabric", OK, f"RDMA ports here: {found}{addressed}")


def _present(paths: list[str]) -> str:
    missing = [path for path in paths if not Path(path.partition(":")[0]).exists()]
    if missing:
        raise GateError(CauseKind.NODE_FAILURE, f"missing: {', '.join(missing)}")
    return ", ".join(paths)


def _models(folder: Path) -> str:
    return f"{folder} holds {', '.join(sorted(e.name for e in folder.iterdir())[:8]) or 'nothing'}"


def _runtime(order: Order) -> str:
    probe_runtime(order.site)
    return f"{order.site.runtime} answers"


# Tries the site's real runtime with short containers.

_WORK, _SHARED = "/myworkspace", "/run_logs"
_START_SECONDS = 300
_HEARTBEAT_SECONDS = 3
_END_SECONDS = 45
_PLAIN = Container()


def container_trials(order: Order, image: Image, home: Path, node: str) -> Report:
    try:
        held = runtime_of(order.site).hold(order.site, image, order.leader)
    except (GateError, OSError) as error:
        unable = Check("containers", SKIPPED, "`image` must work first")
        return Report((Check("image", FAILED, str(error)), unable))
    pulled = Check("image", OK, "; ".join((f"{image.reference} is {held.digest}", *held.warnings)))
    with temporary_folder(root(order.site)) as folder:
        checks = tuple(_Trials(order, held.image, folder, home / node, node).checks())
    return Report((pulled, *checks), held.digest)


@dataclass
class _Trials:
    order: Order
    image: str
    folder: Path  # on local scratch
    kept: Path  # under GATE_HOME
    node: str
    started: int = 0

    def checks(self) -> Iterator[Check]:
        plain = tried("container", self._sees_scratch)
        yield plain
        if plain.status == FAILED:
            yield Check("containers", SKIPPED, "`container` must work first")
            return
        yield self._options()
        yield tried("shared", self._shared)
        yield tried("copy", self._copy)
        yield tried("kill", self._kill)

    def _planned(self, script: str, container: Container = _PLAIN) -> tuple[ContainerRun, Path]:
        self.started += 1
        work = self.folder / f"work-{self.started}"
        work.mkdir()
        (work / "given").write_text(self.node)
        run = ContainerRun(
            name=f"{self.order.job}-{self.node}-{self.started}",
            job=self.order.job,
            image=self.image,
            command=("/bin/sh", "-c", script),
            workdir=_WORK,
            control=str(self.folder / f"control-{self.started}"),
            container=replace(container, mounts=(Mount(str(work), _WORK), *container.mounts)),
            writable=(_WORK,),
        )
        return run, work

    def _finished(self, script: str, container: Container = _PLAIN) -> Path:
        """Returns the work folder."""
        site, (run, work) = self.order.site, self._planned(script, container)
        done = run_command(
            command_line(site, run), _START_SECONDS, env=os.environ | prepare_container(site, run)
        )
        require_success(done, CauseKind.NODE_FAILURE, "the container fails")
        return work

    def _sees_scratch(self) -> str:
        work = self._finished("cp given seen")
        if not (work / "seen").exists():
            raise GateError(
                CauseKind.NODE_FAILURE, f"the runtime sees another {work} than the job does"
            )
        return f"a container starts, and shares {self.order.site.scratch} with the job"

    def _options(self) -> Check:
        def trial(container: Container) -> Check:
            return tried("options", lambda: str(self._finished("true", container)))

        whole = trial(self.order.container)
        if whole.status == OK:
            return replace(whole, message="a container starts with the options of a launch")
        alone = _single_options(self.order.container)
        refused = ", ".join(f'"{name}"' for name in alone if trial(alone[name]).status == FAILED)
        fix = f"have the site allow these, or add them to `refused_options`: {refused}"
        return replace(whole, fix=fix if refused else "")

    def _shared(self) -> str:
        shared = Path(self.order.shared)
        _wait_until(shared.exists, _END_SECONDS)  # NFS can show a new folder late
        script = f"cp given {_SHARED}/{self.node} && chmod a+r {_SHARED}/{self.node}"
        self._finished(script, Container(mounts=(Mount(str(shared), _SHARED),)))
        (shared / self.node).read_text()
        return "a container writes the folder that all nodes share"

    def _copy(self) -> str:
        work = self._finished("umask 077 && mkdir private && cp given private/result")
        if (work / "private/result").stat().st_uid != os.getuid():
            raise GateError(CauseKind.NODE_FAILURE, "what the container wrote stays another user's")
        shutil.copytree(work, self.kept)
        return "what a container wrote comes back as the user's"

    def _kill(self) -> str:
        site, (run, work) = self.order.site, self._planned(": >running; sleep 600")
        run = replace(run, heartbeat_seconds=_HEARTBEAT_SECONDS)
        env = {**os.environ, **prepare_container(site, run)}

        def beat() -> bool:
            Path(run.control, "heartbeat").write_text(str(time.time()))
            return (work / "running").exists() or client.poll() is not None

        def gone() -> bool:
            return run.name not in runtime_of(site).jobs(site)

        quiet = subprocess.DEVNULL
        client = subprocess.Popen(
            command_line(site, run), env=env, stdin=quiet, stdout=quiet, stderr=quiet
        )
        try:
            if not _wait_until(beat, _START_SECONDS) or gone():
                raise GateError(
                    CauseKind.NODE_FAILURE, "the runtime does not list a container that was started"
                )
            # As Slurm does, which reaches the runtime's client and not its daemon.
            client.send_signal(signal.SIGKILL)
            if not _wait_until(gone, _END_SECONDS):
                raise GateError(
                    CauseKind.NODE_FAILURE, f"a container lives {_END_SECONDS} s with no heartbeat"
                )
        finally:
            remove_container(site, run.name)
            client.kill()
            client.wait()
        return "a container whose heartbeat stops ends itself"


def _single_options(whole: Container) -> dict[str, Container]:
    """Each by the words with which `refused_options` names it."""
    options = {
        "--privileged": Container(privileged=whole.privileged),
        "--security-opt": Container(unconfined=whole.unconfined),
        "--shm-size": Container(shm_size=whole.shm_size),
        "--init": Container(init=whole.init),
        "--pid": Container(host_pids=whole.host_pids),
        **{f"--device {path}": Container(devices=(path,)) for path in whole.devices},
        **{f"--group-add {name}": Container(groups=(name,)) for name in whole.groups},
        **{f"--cap-add {name}": Container(capabilities=(name,)) for name in whole.capabilities},
        **{f"--ulimit {k}={v}": Container(limits={k: v}) for k, v in whole.limits.items()},
    }
    return {name: option for name, option in options.items() if option != _PLAIN}


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True

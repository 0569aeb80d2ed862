"""Tries the site's real runtime with short containers."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable

from gate.allocation.containers import runs
from gate.allocation.containers.folders import draft_in
from gate.allocation.containers.interface import ContainerRun, attempt, checked
from gate.allocation.containers.runtimes import runtime_of
from gate.allocation.doctor.records import FAILED, OK, SKIPPED, Check, Order, Report, tried
from gate.allocation.node import scratch
from gate.model.build import Image
from gate.model.errors import GateError
from gate.model.nodes import Container, Mount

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
    with draft_in(scratch.root(order.site)) as folder:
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
        done = attempt(runs.command_line(site, run), _START_SECONDS, runs.prepare(site, run))
        checked(done, "runtime", "the container fails")
        return work

    def _sees_scratch(self) -> str:
        work = self._finished("cp given seen")
        if not (work / "seen").exists():
            raise GateError("runtime", f"the runtime sees another {work} than the job does")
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
            raise GateError("runtime", "what the container wrote stays another user's")
        shutil.copytree(work, self.kept)
        return "what a container wrote comes back as the user's"

    def _kill(self) -> str:
        site, (run, work) = self.order.site, self._planned(": >running; sleep 600")
        run = replace(run, heartbeat_seconds=_HEARTBEAT_SECONDS)
        env = {**os.environ, **runs.prepare(site, run)}

        def beat() -> bool:
            Path(run.control, "heartbeat").write_text(str(time.time()))
            return (work / "running").exists() or client.poll() is not None

        def gone() -> bool:
            return run.name not in runtime_of(site).jobs(site)

        quiet = subprocess.DEVNULL
        client = subprocess.Popen(
            runs.command_line(site, run), env=env, stdin=quiet, stdout=quiet, stderr=quiet
        )
        try:
            if not _wait_until(beat, _START_SECONDS) or gone():
                raise GateError("runtime", "the runtime does not list a container that was started")
            # As Slurm does, which reaches the runtime's client and not its daemon.
            client.send_signal(signal.SIGKILL)
            if not _wait_until(gone, _END_SECONDS):
                raise GateError("runtime", f"a container lives {_END_SECONDS} s with no heartbeat")
        finally:
            runs.remove(site, run.name)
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

"""What `gate doctor` tries on a node with the site's runtime: an image, and short containers."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gate.containers.checks import check_room, check_sharing
from gate.containers.launch import (
    command_line,
    prepare_container,
    remove_container,
    runtime_of,
)
from gate.containers.runtime import ContainerRun
from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import temporary_folder
from gate.core.plan import Container, Image, Mount, NodeSite
from gate.core.processes import Child, require_success, run_command, wait_until
from gate.job.command import scratch_root
from gate.job.preflight import Unfit, port_states
from gate.job.protocol import (
    FAILED,
    OK,
    SKIPPED,
    Check,
    Examination,
    Order,
    run_check,
)
from gate.job.verbs import add_host_verbs, require_active_ports

_WORK, _SHARED = "/myworkspace", "/run_logs"
_START_SECONDS = 300
_HEARTBEAT_SECONDS = 3
_END_SECONDS = 45
_PLAIN = Container()


def skip_containers(blocking: str) -> Check:
    return Check("containers", SKIPPED, f"`{blocking}` must work first")


def try_containers(
    order: Order, exam: Examination, image: Image, node: str
) -> tuple[list[Check], str | None]:
    """Pull the image and try short containers. Return the checks, and the image's digest."""
    try:
        held = runtime_of(order.site).hold(image, exam.leader)
    except (GateError, OSError) as error:
        return [Check("image", FAILED, str(error)), skip_containers("image")], None
    pulled = Check("image", OK, "; ".join((f"{image.reference} is {held.digest}", *held.warnings)))
    with temporary_folder(scratch_root(order.site)) as folder:
        trials = _Trials(order.job, order.site, exam, held.image, folder, node)
        return [pulled, *_check_store(order.site), *trials.run()], held.digest


def _check_store(site: NodeSite) -> Iterator[Check]:
    yield run_check("store", partial(check_room, site))
    yield run_check("sharing", partial(check_sharing, site))


@dataclass
class _Trials:
    """Short containers in the site's real runtime."""

    job: str
    site: NodeSite
    exam: Examination
    image: str
    folder: Path  # on local scratch
    node: str
    started: int = 0

    def run(self) -> Iterator[Check]:
        plain = self._check_plain()
        yield plain
        if plain.status == FAILED:
            yield skip_containers("container")
            return
        yield self._check_options()
        if self.exam.has_fabric:
            yield self._check_verbs()
        yield run_check("shared", self._check_shared)
        yield run_check("copy", self._check_copy)
        yield run_check("kill", self._check_kill)

    def _plan(self, script: str, container: Container = _PLAIN) -> tuple[ContainerRun, Path]:
        """Return a container that runs the script, and its new work folder."""
        self.started += 1
        work = self.folder / f"work-{self.started}"
        work.mkdir()
        (work / "given").write_text(self.node)
        run = ContainerRun(
            name=f"{self.job}-{self.node}-{self.started}",
            job=self.job,
            image=self.image,
            command=("/bin/sh", "-c", script),
            workdir=_WORK,
            control=str(self.folder / f"control-{self.started}"),
            container=replace(container, mounts=(Mount(str(work), _WORK), *container.mounts)),
            writable=(_WORK,),
        )
        return run, work

    def _run_script(self, script: str, container: Container = _PLAIN) -> Path:
        """Run the script in a container to its end, and return the work folder."""
        run, work = self._plan(script, container)
        env = os.environ | prepare_container(self.site, run)
        done = run_command(command_line(self.site, run), _START_SECONDS, env=env)
        require_success(done, CauseKind.NODE_FAILURE, "the container fails")
        return work

    def _check_plain(self) -> Check:
        """Try a container with no option but those of every one, and name `--ipc` if it fails."""
        plain = run_check("container", self._check_scratch)
        if plain.status == OK:
            return plain
        site = replace(self.site, refused_options=(*self.site.refused_options, "--ipc"))
        other = replace(self, site=site)
        if run_check("container", other._check_scratch).status == OK:
            fix = 'add "--ipc" to `refused_options`, and give the ranks shared memory with '
            return replace(plain, fix=f"{fix}`runtime_options: [--shm-size, 64G]`")
        return plain

    def _check_scratch(self) -> str:
        work = self._run_script("cp given seen")
        if not (work / "seen").exists():
            raise Unfit(f"the runtime sees another {work} than the job does")
        return f"a container starts, and shares {self.site.scratch} with the job"

    def _check_options(self) -> Check:
        """Try a launch's options together and, if that fails, each alone to name the refused."""

        def try_with(container: Container) -> Check:
            return run_check("options", lambda: str(self._run_script("true", container)))

        whole = try_with(self.exam.container)
        if whole.status == OK:
            return replace(whole, message="a container starts with the options of a launch")
        alone = _single_options(self.exam.container)
        refused = ", ".join(f'"{name}"' for name in alone if try_with(alone[name]).status == FAILED)
        fix = f"have the site allow these, or add them to `refused_options`: {refused}"
        return replace(whole, fix=fix if refused else "")

    def _check_verbs(self) -> Check:
        """Run `ibv_devinfo` in the image, with the devices and the host's files of a launch."""
        script = "if command -v ibv_devinfo; then ibv_devinfo >devinfo 2>&1; fi; true"
        if self.site.verbs:
            script = f"export RDMAV_DRIVERS={self.site.verbs.driver}; {script}"
        if "ACTIVE" not in port_states().values():
            return Check("verbs", SKIPPED, "the node has no active RDMA port")
        try:
            mounts = add_host_verbs(self.exam.container.mounts, self.site.verbs)
            said = self._run_script(script, replace(self.exam.container, mounts=mounts)) / "devinfo"
            if not said.exists():
                return Check("verbs", SKIPPED, "the image has no ibv_devinfo")
            ports = require_active_ports(said.read_text(errors="replace"), self.site.fabric_ports)
        except (GateError, OSError) as error:
            return Check("verbs", FAILED, str(error))
        return Check("verbs", OK, f"in the image, ibv_devinfo finds {', '.join(ports)}")

    def _check_shared(self) -> str:
        shared = Path(self.exam.shared)
        wait_until(shared.exists, _END_SECONDS, pause=0.5)  # NFS can show a new folder late
        script = f"cp given {_SHARED}/{self.node} && chmod a+r {_SHARED}/{self.node}"
        self._run_script(script, Container(mounts=(Mount(str(shared), _SHARED),)))
        (shared / self.node).read_text()
        return "a container writes the folder that all nodes share"

    def _check_copy(self) -> str:
        work = self._run_script("umask 077 && mkdir private && cp given private/result")
        if (work / "private/result").stat().st_uid != os.getuid():
            raise Unfit("what the container wrote stays another user's")
        shutil.copytree(work, Path(self.exam.folder, self.node))
        return "what a container wrote comes back as the user's"

    def _check_kill(self) -> str:
        site, (run, work) = self.site, self._plan(": >running; sleep 600")
        run = replace(run, heartbeat_seconds=_HEARTBEAT_SECONDS)
        env = os.environ | prepare_container(site, run)

        def beat() -> bool:
            Path(run.control, "heartbeat").write_text(str(time.time()))
            return (work / "running").exists() or client.poll() is not None

        def is_gone() -> bool:
            return run.name not in runtime_of(site).jobs()

        quiet = subprocess.DEVNULL
        client = Child(command_line(site, run), env=env, stdin=quiet, stdout=quiet, stderr=quiet)
        try:
            if not wait_until(beat, _START_SECONDS, pause=0.5) or is_gone():
                raise Unfit("the runtime does not list a container that was started")
            client.kill()  # as Slurm does, which reaches the runtime's client and not its daemon
            if not wait_until(is_gone, _END_SECONDS, pause=0.5):
                raise Unfit(f"a container outlives its job by {_END_SECONDS} s")
        finally:
            remove_container(site, run.name)
            client.kill()
            client.wait()
            client.log_end()
        return "a container ends itself once its job is gone"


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

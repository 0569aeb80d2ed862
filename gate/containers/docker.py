"""Docker and Podman, which take nearly the same options and keep images on each node."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from gate.containers import references, runtime
from gate.containers.runtime import ContainerRun, HeldImage, Option, Runtime, image_error
from gate.containers.sharing import Holder
from gate.containers.store import DockerStore, PodmanStore
from gate.core.enums import CauseKind
from gate.core.plan import Container, Image
from gate.core.processes import NoAnswer, require_success

# Marks whose container it is. Passed by name, it keeps the command line the same for every user.
_USER = "GATE_USER"
_BECOME_ROOT = ("sudo", "doas", "run0")


class Docker(Runtime):
    """Its containers belong to its daemon, and run as the real root."""

    program = "docker"
    probe = ("ps", "--quiet")

    @property
    def store(self) -> DockerStore:
        return DockerStore(self)

    def command_line(self, run: ContainerRun) -> list[str]:
        shell, *arguments = runtime.entry_command(run, {})
        options: list[Option] = [
            ("--rm",),
            *([("--interactive",)] if run.attached else []),
            *([("--tty",)] if run.terminal else []),
            ("--name", _valid_name(run.name)),
            ("--label", f"gate.job={run.job}"),
            ("--pull", "never"),
            # The gate keeps the output; a second copy would fill the runtime's disk.
            ("--log-driver", "none"),
            ("--network", "host"),
            ("--ipc", "host"),
            ("--user", f"{run.user.uid}:{run.user.gid}"),
            *_privileges(run.container),
            *self._own_options(run),
            *map(runtime.bind_option, run.mounts),
            *(("--env", f"{name}={value}") for name, value in run.env.items()),
            *(("--env", name) for name in (*run.passed, _USER)),
            ("--entrypoint", shell),
        ]
        return [*self.command, "run", *self.option_words(options), run.image, *arguments]

    def _own_options(self, run: ContainerRun) -> list[Option]:
        """Return the options in which Docker and Podman differ."""
        container = run.container
        options = _groups(run)
        options += [("--gpus", "all")] if container.nvidia_gpus else []
        options += [("--shm-size", container.shm_size)] if container.shm_size else []
        options += [("--init",)] if container.init else []
        return options

    def prepare(self, run: ContainerRun) -> dict[str, str]:
        return {_USER: str(os.getuid())}

    def remove(self, name: str) -> None:
        # Asked first, the entry script hands the container's files over.
        grace = runtime.STOP_SECONDS
        self.call("stop", "-t", str(grace), _valid_name(name), seconds=4 * grace)
        done = self.call("rm", "--force", "--volumes", _valid_name(name))
        if not re.search(r"no such container|already in progress", done.stderr, re.IGNORECASE):
            require_success(done, CauseKind.NODE_FAILURE, f"cannot remove the container {name}")

    def jobs(self) -> dict[str, str]:
        listed = self.call("ps", "--all", "--quiet", "--filter", "label=gate.job")
        ids = require_success(listed, CauseKind.NODE_FAILURE, "cannot list containers").split()
        if not ids:
            return {}
        form = (
            '{{.Name}} {{range .Config.Env}}{{if eq . "'
            + f"{_USER}={os.getuid()}"
            + '"}}ours{{end}}{{end}} {{index .Config.Labels "gate.job"}}'
        )
        # This fails for a container that ended meanwhile, and still describes the others.
        described = self.call("container", "inspect", "--format", form, *ids)
        return dict(re.findall(r"^/?(\S+) ours (.*)$", described.stdout, re.MULTILINE))

    def hold(self, image: Image, leader: bool) -> HeldImage:
        """Get the image into this node's store. The leader pulls or builds it for all."""
        if references.is_file(image.reference):
            raise image_error(f"{image.reference} is a file for Apptainer or Pyxis only")
        return Holder(self.store, image, leader).hold()


class Podman(Docker):
    program = "podman"

    @property
    def store(self) -> DockerStore:
        return PodmanStore(self)

    def _own_options(self, run: ContainerRun) -> list[Option]:
        # It refuses --shm-size beside the host's IPC, and the entry script reaps as --init would.
        # Left alone, it copies the host's proxy variables and allows 2,048 threads.
        options: list[Option] = [("--http-proxy=false",), ("--pids-limit=-1",)]
        options += [("--device", "nvidia.com/gpu=all")] if run.container.nvidia_gpus else []
        if (run.container.groups or run.user.uid) and self._is_rootless(run):
            # Only the user's own groups open the devices; the image's mean nothing.
            options += [("--group-add", "keep-groups")] if run.container.groups else []
            options += [("--userns", "keep-id")] if run.user.uid else []
        else:
            options += _groups(run)
        return [*options, ("--security-opt", "label=disable")]

    def _is_rootless(self, run: ContainerRun) -> bool:
        """Tell whether Podman runs without root. As root it maps no ids, and refuses to."""
        if os.geteuid() == 0 or any(Path(word).name in _BECOME_ROOT for word in self.command):
            return False
        # A site's wrapper may become root too. Only a node, where the folder exists, can ask it.
        if Path(run.control).is_dir():
            with suppress(NoAnswer):
                answer = self.call("info", "--format", "{{.Host.Security.Rootless}}")
                return answer.stdout.strip() != "false"
        return True


def _groups(run: ContainerRun) -> list[Option]:
    return [("--group-add", group) for group in (*run.container.groups, *map(str, run.user.groups))]


def _privileges(container: Container) -> list[Option]:
    options: list[Option] = [("--privileged",)] if container.privileged else []
    options += [("--pid", "host")] if container.host_pids else []
    options += [("--device", device) for device in container.devices]
    options += [("--cap-add", name) for name in container.capabilities]
    options += [("--ulimit", f"{name}={value}") for name, value in container.limits.items()]
    if container.unconfined:
        options += [("--security-opt", f"{name}=unconfined") for name in ("seccomp", "apparmor")]
    return options


def _valid_name(name: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.-]", "x", name)

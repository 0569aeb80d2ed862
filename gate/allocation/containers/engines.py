"""The containers of Docker and Podman, which take nearly the same options."""

from __future__ import annotations

import os
import re

from gate.allocation.containers import entry
from gate.allocation.containers.interface import (
    ContainerRun,
    Option,
    allowed,
    attempt,
    bind,
    checked,
    program,
)
from gate.model.nodes import Container, NodeSite

STOP_SECONDS = 15

# Marks whose container it is. Passed by name, it keeps the command line the same for every user.
_USER = "GATE_USER"


def command_line(site: NodeSite, run: ContainerRun, own: list[Option]) -> list[str]:
    shell, *arguments = entry.command(run, {})
    options: list[Option] = [
        ("--rm",),
        ("--name", _name(run.name)),
        ("--label", f"gate.job={run.job}"),
        ("--pull", "never"),
        # The gate keeps the output; a second copy would fill the runtime's disk.
        ("--log-driver", "none"),
        ("--network", "host"),
        ("--ipc", "host"),
        ("--user", f"{run.user.uid}:{run.user.gid}"),
        *_privileges(run.container),
        *own,
        *map(bind, run.mounts),
        *(("--env", f"{name}={value}") for name, value in run.env.items()),
        *(("--env", name) for name in (*run.passed, _USER)),
        ("--entrypoint", shell),
    ]
    return [*program(site), "run", *allowed(site, options), run.image, *arguments]


def _privileges(container: Container) -> list[Option]:
    options: list[Option] = [("--privileged",)] if container.privileged else []
    options += [("--pid", "host")] if container.host_pids else []
    options += [("--device", device) for device in container.devices]
    options += [("--cap-add", name) for name in container.capabilities]
    options += [("--ulimit", f"{name}={value}") for name, value in container.limits.items()]
    if container.unconfined:
        options += [("--security-opt", f"{name}=unconfined") for name in ("seccomp", "apparmor")]
    return options


def _name(name: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.-]", "x", name)


def prepare(site: NodeSite, run: ContainerRun) -> dict[str, str]:
    return {_USER: str(os.getuid())}


def remove(site: NodeSite, name: str) -> None:
    # Asked first, the entry script hands the container's files over.
    stop = [*program(site), "stop", "-t", str(STOP_SECONDS), _name(name)]
    attempt(stop, 4 * STOP_SECONDS)
    done = attempt([*program(site), "rm", "--force", "--volumes", _name(name)])
    if not re.search(r"no such container|already in progress", done.stderr, re.IGNORECASE):
        checked(done, "runtime", f"cannot remove the container {name}")


def jobs(site: NodeSite) -> dict[str, str]:
    listed = attempt([*program(site), "ps", "--all", "--quiet", "--filter", "label=gate.job"])
    ids = checked(listed, "runtime", "cannot list containers").split()
    if not ids:
        return {}
    form = (
        '{{.Name}} {{range .Config.Env}}{{if eq . "'
        + f"{_USER}={os.getuid()}"
        + '"}}ours{{end}}{{end}} {{index .Config.Labels "gate.job"}}'
    )
    # This fails for a container that ended meanwhile, and still describes the others.
    described = attempt([*program(site), "container", "inspect", "--format", form, *ids])
    return dict(re.findall(r"^/?(\S+) ours (.*)$", described.stdout, re.MULTILINE))

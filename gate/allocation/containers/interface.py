"""What the gate asks of a container runtime, and what the runtimes' files share."""

from __future__ import annotations

import csv
import io
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable, NamedTuple

from gate.model.build import Image
from gate.model.errors import GateError
from gate.model.nodes import Container, Mount, NodeSite

CONTROL = "/gate"
ANSWER_SECONDS = 30.0
IMAGE_SECONDS = 4 * 3600.0

Option = tuple[str, ...]  # a flag with its values


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


ROOT = User(0, 0)


@dataclass(frozen=True)
class ContainerRun:
    name: str
    job: str  # the job's unique name; empty for a short errand, which `sweep` leaves alone
    image: str
    command: tuple[str, ...]
    workdir: str
    control: str  # this container's own folder on local scratch, which it sees at /gate
    env: dict[str, str] = field(default_factory=dict)
    passed: tuple[str, ...] = ()  # variables that are handed over by name only
    container: Container = field(default_factory=Container)
    writable: tuple[str, ...] = ()  # folders of the container that the user owns afterwards
    heartbeat_seconds: float = 60
    user: User = ROOT  # Apptainer always runs as the job's

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """Outer ones first, so that none hides another."""
        mounts = (Mount(self.control, CONTROL), *self.container.mounts)
        return tuple(sorted(mounts, key=lambda mount: mount.target.rstrip("/").count("/")))


@dataclass(frozen=True)
class HeldImage:
    """An image that this node can start."""

    image: str
    digest: str  # of the base
    image_id: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Runtime:
    program: str
    probe: tuple[str, ...]  # arguments that succeed only where containers can start
    command_line: Callable[[NodeSite, ContainerRun], list[str]]
    prepare: Callable[[NodeSite, ContainerRun], dict[str, str]]
    remove: Callable[[NodeSite, str], None]
    jobs: Callable[[NodeSite], dict[str, str]]  # this user's containers, each with its job
    hold: Callable[[NodeSite, Image, bool], HeldImage]  # the flag: this is the first node


def program(site: NodeSite, default: str | None = None) -> list[str]:
    return list(site.runtime_command or [default or str(site.runtime)])


def allowed(site: NodeSite, options: Iterable[Option]) -> list[str]:
    """The words of these options and of the site's own, less those that the site refuses."""
    own: list[Option] = []
    for word in site.runtime_options:
        own.append((word,) if word.startswith("-") or not own else (*own.pop(), word))
    refused = tuple("=".join(option.split()) + "=" for option in site.refused_options)
    kept = [each for each in (*options, *own) if not ("=".join(each) + "=").startswith(refused)]
    return [word for option in kept for word in option]


def bind(mount: Mount) -> Option:
    """`--mount` takes a row of CSV, so unlike `--volume` it can name any path."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    row = io.StringIO()
    csv.writer(row).writerow([*fields, "ro"] if mount.read_only else fields)
    return ("--mount", row.getvalue().removesuffix("\r\n"))


def attempt(
    command: Sequence[str], seconds: float = ANSWER_SECONDS, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command whose status the caller judges."""
    try:
        return subprocess.run(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except OSError as error:
        raise GateError("runtime", f"cannot start {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise GateError("runtime", f"{command[0]} gave no answer in {seconds:g} s") from error


def complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    return "\n".join(lines[-8:]) or f"exit status {done.returncode}"


def checked(done: subprocess.CompletedProcess[str], kind: str, failure: str) -> str:
    if done.returncode:
        raise GateError(kind, f"{failure}: {complaint(done)}")
    return done.stdout

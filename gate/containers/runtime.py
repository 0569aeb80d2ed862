"""What the gate asks of a container runtime, and what the runtimes' files share."""

from __future__ import annotations

import csv
import io
import math
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from subprocess import CompletedProcess
from typing import NamedTuple

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import cache_key
from gate.core.plan import Container, Image, ImageRecipe, Mount, NodeSite
from gate.core.processes import ANSWER_SECONDS, require_success, run_command

CONTROL = "/gate"
IMAGE_SECONDS = 4 * 3600.0
STOP_SECONDS = 15

# The shell's flag for each limit, and its unit in the runtimes' units.
_LIMITS = {"memlock": ("-l", 1024), "nofile": ("-n", 1), "stack": ("-s", 1024)}

Option = tuple[str, ...]  # a flag with its values


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


ROOT = User(0, 0)


@dataclass(frozen=True)
class ContainerRun:
    """One container to start, described for any runtime."""

    name: str
    job: str  # the job's unique name; empty for a short errand, which preflight leaves alone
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
    attached: bool = False  # the command reads the caller's input, and takes its signals
    terminal: bool = False  # that input is a terminal

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """All mounts, the outer ones first, so that none hides another."""
        mounts = (Mount(self.control, CONTROL), *self.container.mounts)
        return tuple(sorted(mounts, key=lambda mount: mount.target.rstrip("/").count("/")))


@dataclass(frozen=True)
class HeldImage:
    """An image that this node can start."""

    image: str  # what this node's runtime calls it
    digest: str  # of the base
    image_id: str  # the same in any store: the digest, or a hash of the prepared image
    warnings: tuple[str, ...] = ()
    shared: bool = True  # False if the leader could not put it into the shared cache


class Runtime(ABC):
    """One container runtime, as a site has set it up."""

    program: str
    probe: tuple[str, ...]  # arguments that succeed only where containers can start

    def __init__(self, site: NodeSite, command: Sequence[str] = ()) -> None:
        self.site = site
        self.command = command or site.runtime_command or (self.program,)  # the words that call it

    @abstractmethod
    def command_line(self, run: ContainerRun) -> list[str]:
        """Return the command that starts a container."""

    @abstractmethod
    def prepare(self, run: ContainerRun) -> dict[str, str]:
        """Write what that command needs, and return the variables to add to its environment."""

    def prepare_in_bash(self) -> list[str]:
        """Return what `prepare` does as lines of bash, for a launch without the gate.

        They find the container's folder in $control, and the names to pass on in $passed.
        """
        return []

    @abstractmethod
    def remove(self, name: str) -> None:
        """End and remove a container. One that is gone already is no error."""

    @abstractmethod
    def jobs(self) -> dict[str, str]:
        """Return the names of this user's containers, each with its job."""

    @abstractmethod
    def hold(self, image: Image, leader: bool) -> HeldImage:
        """Get an image ready to start. The `leader` is the first node, and fills the cache."""

    def environment(self, extra: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return the variables with which the runtime's program runs."""
        forget_absent_session()
        return {**os.environ, **(extra or {})}

    def call(self, *arguments: str, seconds: float = ANSWER_SECONDS) -> CompletedProcess[str]:
        return run_command([*self.command, *arguments], seconds, env=self.environment())

    def require(self, failure: str, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        """Run a long command on an image, and raise a GateError that says `failure` if it fails."""
        done = run_command([*self.command, *arguments], IMAGE_SECONDS, env=self.environment(env))
        require_success(done, CauseKind.IMAGE, failure)

    def option_words(self, options: Iterable[Option]) -> list[str]:
        """Return the words of these options and of the site's own, less those that it refuses."""
        own: list[Option] = []
        for word in self.site.runtime_options:
            if word.startswith("-") or not own:
                own.append((word,))
            else:
                own[-1] += (word,)
        refused = tuple("=".join(option.split()) + "=" for option in self.site.refused_options)
        kept = [each for each in (*options, *own) if not ("=".join(each) + "=").startswith(refused)]
        return [word for option in kept for word in option]


def image_error(message: str) -> GateError:
    return GateError(CauseKind.IMAGE, message)


def prepared_key(digest: str, recipe: ImageRecipe) -> str:
    """Return the cache key of the image that a recipe makes of a base."""
    return cache_key(digest, recipe.key, recipe.base_argument, sorted(recipe.arguments.items()))


def forget_absent_session() -> None:
    """Unset, in this process, the variables of a login session that the node does not have.

    A job inherits them from the submit host. Podman fails on them, and does well without.
    """
    folder = os.environ.get("XDG_RUNTIME_DIR")
    if folder and not os.access(folder, os.W_OK):
        del os.environ["XDG_RUNTIME_DIR"]
        if folder in os.environ.get("DBUS_SESSION_BUS_ADDRESS", ""):
            del os.environ["DBUS_SESSION_BUS_ADDRESS"]


def bind_option(mount: Mount) -> Option:
    """Return a `--mount` option. It is a row of CSV, so unlike `--volume` it takes any path."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    row = io.StringIO()
    csv.writer(row).writerow([*fields, "ro"] if mount.read_only else fields)
    return ("--mount", row.getvalue().removesuffix("\r\n"))


def entry_command(run: ContainerRun, env: Mapping[str, str]) -> list[str]:
    """Return the command that starts the entry script.

    `env` is for runtimes whose own option would split or evaluate a value.
    """
    assignments = [f"{name}={value}" for name, value in env.items()]
    return ["/bin/sh", f"{CONTROL}/entry", run.workdir, *assignments, "--", *run.command]


# The entry script, which every container starts with. It needs no more than BusyBox has.


_BODY = r"""
# Usage: entry FOLDER [NAME=VALUE...] -- COMMAND...

# Not every runtime has a PID namespace: a member is a process that sees this same /gate.
# Those that came before the command, such as the image's FUSE server, are the runtime's.
find_members() {
    members=
    for process in /proc/[0-9]*; do
        case " $earlier " in *" ${process#/proc/} "*) continue ;; esac
        [ "$process/root/gate" -ef /gate ] && members="$members ${process#/proc/}"
    done
}

signal_members() {
    find_members
    [ -z "$members" ] || kill -s "$1" $members 2>/dev/null
}

# Reading a process's map takes its memory lock, so this stops at the first sighting.
note_mapped() {
    [ -s /gate/mapped ] && return
    find_members
    for member in $members; do
        sed -n 's|^[^/]*\(/.*/lib[rn]ccl\.so[.0-9]*\)$|\1|p' "/proc/$member/maps"
    done >/gate/mapped
}

# A trap waits for a command in the foreground, and an interactive shell heeds only a hang-up.
end_command() {
    kill -s TERM $$
    [ -n "$attached" ] || return
    trap '' HUP # the watcher is a member too
    signal_members HUP
}

watch_heartbeat() {
    tick=0 still=0 last=
    while sleep 1; do
        beat=$(cat /gate/heartbeat)
        if [ "$beat" = "$last" ]; then still=$((still + 1)); else still=0 last=$beat; fi
        if [ "$still" -ge "$max_silence" ]; then
            # The reader may be gone, or stuck with a full pipe.
            echo "gate: no heartbeat for $max_silence s, so the container ends" >&3 &
            end_command
            return
        fi
        [ "$beat" != stop ] || { end_command; return; }
        # Before the agent ends a hung command, it writes to the flight recorder's pipes.
        [ -e /gate/debug/hung ] && hand_over /gate/debug
        tick=$((tick + 1))
        if [ "$tick" -le 10 ] || [ $((tick % 10)) -eq 0 ]; then note_mapped; fi
    done
}

hash_loaded() {
    {
        cat /gate/mapped
        grep -ah 'Librccl path' /gate/debug/*.log | sed 's/.*Librccl path *: *//; s/[[:space:]]*$//'
    } | sort -u | while IFS= read -r path; do
        sum=$(sha256sum <"$path") && printf 'gate: loaded library %s %s\n' "${sum%% *}" "$path"
    done >/gate/debug/hashes
}

# Docker's root wrote these. The owner of /gate is the user, whatever ids the runtime maps.
hand_over() {
    chown -hR "$(stat -c %u:%g /gate)" "$@"
    chmod -R u+rwX "$@"
}

raise_limit() {
    ulimit -S "$1" "$2" 2>/dev/null && return
    ulimit -S "$1" "$(ulimit -H "$1")"
    echo "gate: $3 is limited to $(ulimit "$1") on this node, not $2" >&2
}

start() {
    mkdir -p "$1" && cd "$1" || exit 125
    shift
    while [ "$1" != -- ]; do
        export "$1"
        shift
    done
    shift
    exec "$@"
}

raise_limits
earlier=$$
find_members
earlier="$$ $members"
stopped=
trap 'stopped=yes' TERM INT HUP
if [ -n "$attached" ]; then
    # In the background a command has no input, and ignores Ctrl-C for good.
    trap : INT QUIT
    (PATH=$PATH:/usr/bin:/bin && watch_heartbeat) 3>&2 >/dev/null 2>&1 &
    (start "$@")
    status=$? child=
    PATH=$PATH:/usr/bin:/bin
else
    start "$@" &
    child=$!
    PATH=$PATH:/usr/bin:/bin
    watch_heartbeat 3>&2 >/dev/null 2>&1 &
    [ -n "$stopped" ] || wait "$child" 2>/dev/null
    status=$?
fi

# From here on nothing may keep the files from their owner, not even a reader that has gone.
trap '' TERM INT HUP PIPE
exec >/dev/null 2>&1
if [ -n "$stopped" ]; then
    status=143
    signal_members TERM
    for _ in 1 2; do kill -s 0 "$child" && sleep 1; done
fi
# A member may fork between being found and being killed.
for _ in 1 2 3 4 5; do
    signal_members KILL
    [ -n "$members" ] || break
done
hand_over_writable
(cd "$1" && hash_loaded)
exit "$status"
"""


def entry_script(run: ContainerRun) -> str:
    """Return the script that runs the command, watches the heartbeat and tidies up."""
    folders = shlex.join([f"{CONTROL}/debug", *run.writable])
    limits = "".join(
        f"raise_limit {flag} {_soft_limit(run.container.limits[name], unit)} {name}; "
        for name, (flag, unit) in _LIMITS.items()
        if name in run.container.limits
    )
    return (
        "#!/bin/sh\n"
        f"max_silence={math.ceil(run.heartbeat_seconds)}\n"
        f"attached={'yes' if run.attached else ''}\n"
        f"hand_over_writable() {{ hand_over {folders}; }}\n"
        f"raise_limits() {{ {limits}:; }}\n{_BODY}"
    )


def _soft_limit(limit: str, unit: int) -> str:
    soft = limit.partition(":")[0]
    return str(int(soft) // unit) if soft.isdigit() else "unlimited"

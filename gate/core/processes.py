"""Runs commands, and finds and ends processes."""

from __future__ import annotations

import fnmatch
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, NamedTuple

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.tracing import hide_secrets, log, log_call

ANSWER_SECONDS = 30.0


class NoAnswer(GateError):
    """A command did not start, or did not end in time."""

    def __init__(self, message: str) -> None:
        super().__init__(CauseKind.NODE_FAILURE, message)


def run_command(
    command: Sequence[str],
    timeout: float = ANSWER_SECONDS,
    *,
    env: Mapping[str, str] | None = None,
    own_session: bool = False,
) -> CompletedProcess[str]:
    """Run a command to its end with no input, log the call, and return its status and output.

    It raises NoAnswer if the command does not start or does not end in time. `env` is the
    whole environment. In its `own_session` a command has no terminal to prompt on, and is ended
    together with its children.
    """
    call, began, name = _quote(command), time.monotonic(), Path(command[0]).name
    if timeout > 10 * ANSWER_SECONDS:
        log.info("%s -> starting", call)  # or a pull would be an hour of silence
    try:
        with subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=own_session,
        ) as child:
            try:
                output = child.communicate(timeout=timeout)
            finally:
                if child.poll() is None:
                    (os.killpg if own_session else os.kill)(child.pid, signal.SIGKILL)
    except OSError as error:
        log_call(call, f"not started ({error.strerror})", began)
        raise NoAnswer(f"cannot start {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        log_call(call, "timed out", began)
        raise NoAnswer(f"{name} gave no answer in {timeout:g} s") from None
    done = CompletedProcess(command, child.returncode, *output)
    said = f" ({hide_secrets(last_lines(done))[-300:]})" if done.returncode and any(output) else ""
    log_call(call, f"exit {done.returncode}{said}", began)
    return done


def require_success(done: CompletedProcess[str], kind: CauseKind, failure: str) -> str:
    """Return a command's output, or raise a GateError that says `failure` if it exited badly."""
    if done.returncode:
        raise GateError(kind, f"{failure}: {last_lines(done)}")
    return done.stdout


def last_lines(done: CompletedProcess[str]) -> str:
    """Return the last lines that a failed command printed."""
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    return "\n".join(lines[-8:]) or f"exit status {done.returncode}"


class Child(subprocess.Popen):  # type: ignore[type-arg]
    """A command that runs beside the caller, who reads its output and then calls `log_end`."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._call, self._began = _quote(command), time.monotonic()
        log.info("%s -> starting", self._call)
        super().__init__(command, **options)

    def log_end(self) -> None:
        outcome = "still running" if self.poll() is None else f"exit {self.returncode}"
        log_call(f"{self._call.partition(' ')[0]} ...", outcome, self._began)


def _quote(command: Sequence[str]) -> str:
    """Return a command for the log. Quoting would disguise a secret, so those go first."""
    return shlex.join(map(hide_secrets, command))


def select_variables(names: Collection[str], patterns: Iterable[str]) -> list[str]:
    """Return the variables' names that match any of the patterns, such as `ENROOT_*`."""
    return list(dict.fromkeys(name for each in patterns for name in fnmatch.filter(names, each)))


class Process(NamedTuple):
    pid: int
    parent: int

    @property
    def folder(self) -> Path:
        return Path(f"/proc/{self.pid}")


def list_processes() -> list[Process]:
    """Return this machine's processes, less the zombies."""
    found = []
    # Not a glob: that looks into each folder, and raises if its process ends meanwhile.
    for folder in Path("/proc").iterdir():
        if not folder.name.isdigit():
            continue
        with suppress(OSError, ValueError):  # it has just ended
            state, parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                found.append(Process(int(folder.name), int(parent)))
    return found


def find_descendants(ancestors: Iterable[int], processes: Sequence[Process]) -> list[int]:
    """Return the ids of the ancestors' children, of their children, and so on."""
    children: dict[int, list[int]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process.pid)
    found = [child for pid in ancestors for child in children.pop(pid, ())]
    for pid in found:  # grows as it is walked
        found += children.pop(pid, ())
    return found


def send_signal(pids: Iterable[int], number: int) -> None:
    """Signal each process that is still there."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def wait_until(condition: Callable[[], object], seconds: float, pause: float = 0.01) -> bool:
    """Poll until the condition holds, and return whether it did in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True

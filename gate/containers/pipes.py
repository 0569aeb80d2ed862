"""Pipes a runtime's output into a file, or a file into its input.

Only the gate opens the file. Under sudo the runtime is root, whom NFS usually treats as nobody.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from typing import IO, Any, cast

from gate.core.processes import Child, NoAnswer, send_signal

_BLOCK = 4 << 20


def pipe_to_file(
    command: Sequence[str], file: Path, seconds: float, env: Mapping[str, str]
) -> CompletedProcess[str]:
    """Run a command, and write its output to the file. Return its status and its complaints."""
    with file.open("wb") as target:

        def copy(child: Child) -> None:
            shutil.copyfileobj(cast("IO[bytes]", child.stdout), target, _BLOCK)
            target.flush()
            os.fsync(target.fileno())  # NFS reports a full quota only here

        return _run(command, copy, seconds, env=env, stdout=subprocess.PIPE)


def pipe_from_file(
    command: Sequence[str], file: Path, seconds: float, env: Mapping[str, str]
) -> CompletedProcess[str]:
    """Run a command with the file as its input. Return its status and all that it printed."""
    with file.open("rb") as source:

        def copy(child: Child) -> None:
            # A command that stops reading says why itself.
            with suppress(BrokenPipeError), cast("IO[bytes]", child.stdin) as pipe:
                shutil.copyfileobj(source, pipe, _BLOCK)

        return _run(command, copy, seconds, env=env, stdin=subprocess.PIPE)


def _run(
    command: Sequence[str], copy: Callable[[Child], None], seconds: float, **options: Any
) -> CompletedProcess[str]:
    with tempfile.TemporaryFile() as printed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        try:
            child = Child(command, **streams | options)
        except OSError as error:
            raise NoAnswer(f"cannot start {command[0]}: {error.strerror}") from error
        # SIGTERM, since sudo passes that on.
        alarm = threading.Timer(seconds, send_signal, ([child.pid], signal.SIGTERM))
        alarm.start()
        try:
            with child:  # closes the pipe, which ends the command if the copy has failed
                copy(child)
        finally:
            alarm.cancel()
            child.log_end()
        printed.seek(0)
        text = printed.read().decode(errors="replace")
    return CompletedProcess(command, child.returncode, text, "")

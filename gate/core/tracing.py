"""The log of calls to Slurm, container runtimes and registries, with no secret in it.

`gate -v` prints it on the submit host, and a job always writes it to its own log.
"""

from __future__ import annotations

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gate.core.secrets import find_secrets, redact

log = logging.getLogger("gate")
log.propagate = False

TRACE_LINE = re.compile(r"\d\d:\d\d:\d\d\.\d{3} gate\[")  # how each of its lines starts
_SECRET_WORD = r"(?i:token|secret|passw(?:or)?d|api[_-]?key|cred(?:ential)?s|webhook)(?![A-Za-z])"
# A value in quotes, where `shlex.join` put them around the whole word, or else one word.
_VALUE = r"(?:'[^']*'|[^\s'&]+)"
_SECRET_PLACES = (
    r"(://)[^/\s]+(?=@)",  # a URL's user and password
    rf"('[\w=-]*{_SECRET_WORD}\w*=)[^']*",
    rf"({_SECRET_WORD}\w*=|--[\w-]*{_SECRET_WORD} |\b(?:Bearer|Basic) ){_VALUE}",
)
_declared: set[str] = set()


def declare_secrets(names: Iterable[str]) -> None:
    """Keep these variables' values out of the log, whatever the variables are called."""
    _declared.update(names)


def hide_secrets(text: str) -> str:
    """Blank the declared secrets in a text, and whatever else looks like a credential."""
    names = _declared | {name for name in os.environ if re.search(_SECRET_WORD, name)}
    text = os.fsdecode(redact(os.fsencode(text), find_secrets(names)))
    for pattern in _SECRET_PLACES:
        text = re.sub(pattern, r"\1<secret>", text)
    return text


def log_call(call: str, outcome: str, began: float) -> None:
    """Log a call that has ended. `began` is its start by `time.monotonic`."""
    log.info("%s -> %s in %.2f s", call, outcome, time.monotonic() - began)


def print_trace(line: str) -> None:
    """Print a line of the log to standard error, unless its disk is full."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def start_tracing(process: str, write: Callable[[str], None] = print_trace) -> None:
    """From now on pass each record to `write`, as one line that names this process."""
    log.handlers = [_Handler(process, write)]
    log.setLevel(logging.INFO)


class TraceRelay:
    """Under `gate -v`, prints the lines of this log that a job has added to its output file."""

    def __init__(self, file: Path) -> None:
        self._file, self._offset = file, 0

    def print_new_lines(self) -> None:
        if not log.handlers:
            return
        with suppress(OSError), self._file.open("rb") as stream:
            stream.seek(self._offset)
            for line in stream:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    if TRACE_LINE.match(text := line.decode(errors="replace")):
                        print_trace(text.rstrip("\n"))


def read_job_output(file: Path) -> list[str]:
    """Return the lines of a job's output that are not this log's: Slurm's, and any traceback."""
    lines = file.read_text(errors="replace").splitlines() if file.exists() else []
    return [line for line in lines if not TRACE_LINE.match(line)]


class _Handler(logging.Handler):
    def __init__(self, process: str, write: Callable[[str], None]) -> None:
        super().__init__()
        self._process, self._write = process, write

    def emit(self, record: logging.LogRecord) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        text = hide_secrets(record.getMessage())
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
        self._write(f"{clock}.{int(record.msecs):03} gate[{self._process}] {text}")

"""Standard output and error, as every command prints to them.

Whatever is printed stays text, to a terminal and to GitHub's runner alike. And a stream that is
closed or full stops no command: a run goes on, and its verdict is still its exit status.
"""

import errno
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO, cast

from gate.core.text import printable_lines

# GitHub's runner obeys `::warning::` at a line's start, and the older `##[warning]` anywhere.
_COMMAND = re.compile(r"^([^\S\n]*):(?=:[A-Za-z])", re.MULTILINE)
_OLDER_COMMAND = re.compile(
    r"##\[(?=warning|error|notice|debug|(?:end)?group|echo|(?:add|set|save|stop|remove)-)",
    re.IGNORECASE,
)


class Outlet(io.TextIOBase):
    """Passes text on to a stream as it is, and notes a failure instead of raising it."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream  # None where the process was started with it closed
        self.failure: OSError | None = None

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding if self._stream else "utf-8"

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        # JSON reads this spelling as the same text.
        text = _OLDER_COMMAND.sub(r"#\\u0023[", text)
        if not text.isascii():
            text = text.encode(self.encoding, "backslashreplace").decode(self.encoding)
        if self._stream:
            with self._noting_failure(self._stream):
                self._stream.write(text)
        elif text:
            self.failure = self.failure or OSError(errno.EBADF, "it is closed")
        return len(text)

    def flush(self) -> None:
        if self._stream:
            with self._noting_failure(self._stream):
                self._stream.flush()

    def close(self) -> None:
        """Leave the stream open: it is the process's own."""

    @contextmanager
    def _noting_failure(self, stream: TextIO) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure, self._stream = error, None
            # Python flushes the stream again as it exits, and would then exit 120.
            with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), stream.fileno())


class _PlainText(io.TextIOBase):
    """Passes text on to an outlet, without escape codes and without commands to GitHub."""

    def __init__(self, outlet: Outlet) -> None:
        self.outlet, self._line_has_text = outlet, False

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self.outlet.encoding

    def isatty(self) -> bool:
        return self.outlet.isatty()

    def write(self, text: str) -> int:
        # `print` writes a line in pieces, and only the first can start a command.
        before = "." if self._line_has_text else ""
        lines = defuse_commands(before + printable_lines(text))
        self._line_has_text = bool(lines.rpartition("\n")[2].strip())
        self.outlet.write(lines[len(before) :])
        return len(text)

    def flush(self) -> None:
        self.outlet.flush()

    def close(self) -> None:
        """Leave the outlet open."""


def defuse_commands(text: str) -> str:
    """Part the colons of each line that GitHub's runner would take for a command."""
    return _COMMAND.sub(r"\1: ", text) if "::" in text else text


def verbatim(stream: TextIO) -> TextIO:
    """Return a stream's outlet, for what is safe already: the gate's own colours, JSON and CSV."""
    return cast(TextIO, stream.outlet) if isinstance(stream, _PlainText) else stream


@contextmanager
def guard_streams() -> Iterator[Outlet]:
    """Guard `sys.stdout` and `sys.stderr` during the block, and yield the former's outlet."""
    # A file that is opened later must not get the number of a closed stream.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    originals = sys.stdout, sys.stderr
    stdout, stderr = map(Outlet, originals)
    sys.stdout, sys.stderr = _PlainText(stdout), _PlainText(stderr)
    try:
        yield stdout
    finally:
        stdout.flush()
        stderr.flush()
        sys.stdout, sys.stderr = originals

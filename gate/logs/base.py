"""Turns files and chunks of bytes into lines, in bounded memory."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from gate.core.errors import input_error

NOTE = "[gate: "  # starts the lines that the gate adds to a log
CHUNK_BYTES = 1 << 18
LINE_END_BYTES = 1 << 14  # an overlong line keeps this much of each end
_GAP = b" [...] "
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROLS = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and the cursor
    r"|(?:\x1b[]PX^_]|[\x90\x9d])[^\x07\x1b\x9c]*(?:\x07|\x1b\\|\x9c)"  # titles, links
    r"|\x1b[ -/]*[0-~]"
    # Single codes other than the tab, and Unicode's line ends and changes of direction.
    r"|[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)


class LineBuffer:
    """Regroups chunks into blocks of whole lines. A carriage return ends a line too."""

    def __init__(self) -> None:
        self.unfinished = b""

    def take_whole_lines(self, chunk: bytes) -> bytes:
        """Add a chunk, and return the lines that it completes."""
        data = self.unfinished + chunk
        # A final carriage return may be the first half of CRLF, so it waits.
        held = b"\r" if data.endswith(b"\r") else b""
        if b"\r" in data:
            data = data.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        self.unfinished = shorten(data[end:]) + held
        return data[:end]

    def take_last_line(self) -> bytes:
        """Return what is left when the log ends. With no newline, it may be cut anywhere."""
        line, self.unfinished = self.unfinished, b""
        return line.replace(b"\r", b"\n")


def shorten(line: bytes) -> bytes:
    """Cut the middle out of an overlong line."""
    if len(line) <= 2 * LINE_END_BYTES + len(_GAP):
        return line
    return line[:LINE_END_BYTES] + _GAP + line[-LINE_END_BYTES:]


def plain_text(line: bytes) -> str:
    """Decode a line, shortened and without colour codes."""
    return _COLOUR.sub(b"", shorten(line)).decode(errors="replace")


def without_controls(text: str) -> str:
    """Remove all that a terminal would obey and not show, line ends included."""
    return _CONTROLS.sub("", text)


def without_note(text: str) -> str:
    """Remove the gate's own note, which can follow a prefix or a line that was left unfinished."""
    return text.partition(NOTE)[0]


def read_chunks(path: Path) -> Iterator[bytes]:
    """Yield the bytes of a log, gzipped or not."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while chunk := stream.read1(CHUNK_BYTES):
                yield chunk
    except EOFError:
        return  # a gzip file that was cut is a log that was cut
    except (OSError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise input_error("unreadable-log", f"cannot read the log {path}: {reason}") from error


def last_lines(path: Path, count: int) -> list[str]:
    """Return a saved log's last lines as plain text, less blank ones and the gate's notes."""
    with path.open("rb") as file:
        if file.seek(max(0, file.seek(0, io.SEEK_END) - CHUNK_BYTES)):
            file.readline()  # it may be the end of a note
        raw = file.readlines()
    lines = (without_controls(without_note(plain_text(line))) for line in reversed(raw))
    return list(islice(filter(str.strip, lines), count))[::-1]


def grep_lines(path: Path, needles: Sequence[bytes]) -> Iterator[str]:
    """Yield the lines that hold any of the needles, without control codes or line ends."""
    for block in read_blocks(path):
        plain = _COLOUR.sub(b"", block) if b"\x1b" in block else block
        present = [needle for needle in needles if needle in plain]
        if present:
            for line in io.BytesIO(plain):
                if any(needle in line for needle in present):
                    yield without_controls(plain_text(line))


def read_blocks(path: Path) -> Iterator[bytes]:
    """Yield a log in blocks of whole lines."""
    buffer = LineBuffer()
    yield from map(buffer.take_whole_lines, read_chunks(path))
    yield buffer.take_last_line()

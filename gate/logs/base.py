"""Files and chunks to lines, in bounded memory."""

from __future__ import annotations

import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Optional

from gate.core.enums import CauseKind
from gate.core.errors import input_error
from gate.core.records import Failure, Point, Step
from gate.logs.failures import SLURM_KINDS, TRACEBACK, excerpt, root_cause

CHUNK_BYTES = 1 << 18
LINE_END_BYTES = 1 << 14  # an overlong line keeps this much of each end
_GAP = b" [...] "
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")


class LineBuffer:
    """Regroups chunks into blocks of whole lines. A carriage return ends a line too."""

    def __init__(self) -> None:
        self.unfinished = b""

    def whole_lines(self, chunk: bytes) -> bytes:
        data = self.unfinished + chunk
        # A final carriage return may be the first half of CRLF, so it waits.
        held = b"\r" if data.endswith(b"\r") else b""
        if b"\r" in data:
            data = data.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = data.rfind(b"\n") + 1
        self.unfinished = shortened(data[end:]) + held
        return data[:end]

    def last_line(self) -> bytes:
        """What is left when the log ends. With no newline, it may have been cut anywhere."""
        line, self.unfinished = self.unfinished, b""
        return line.replace(b"\r", b"\n")


def shortened(line: bytes) -> bytes:
    if len(line) <= 2 * LINE_END_BYTES + len(_GAP):
        return line
    return line[:LINE_END_BYTES] + _GAP + line[-LINE_END_BYTES:]


def plain_text(line: bytes) -> str:
    return _COLOUR.sub(b"", shortened(line)).decode(errors="replace")


def read_chunks(path: Path) -> Iterator[bytes]:
    """The bytes of a log, gzipped or not."""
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


def matching_lines(path: Path, needles: Sequence[bytes]) -> Iterator[str]:
    """The lines that hold any of the needles, without colour codes or line ends."""
    for block in _blocks(path):
        plain = _COLOUR.sub(b"", block) if b"\x1b" in block else block
        present = [needle for needle in needles if needle in plain]
        if present:
            for line in io.BytesIO(plain):
                if any(needle in line for needle in present):
                    yield plain_text(line).removesuffix("\n")


def _blocks(path: Path) -> Iterator[bytes]:
    buffer = LineBuffer()
    yield from map(buffer.whole_lines, read_chunks(path))
    yield buffer.last_line()


# What one format has found in one log so far.

_SHOWN_LINES = 5
_BARE = f"{TRACEBACK}:\n"  # says less than the exception that follows it
_DIGITS = re.compile("[0-9a-f]+")


@dataclass
class Tally:
    recognised: bool = False
    steps: dict[int, Step] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    final_step: Optional[int] = None
    ranks: Optional[int] = None
    complete: bool = False
    defect: Optional[Failure] = None  # wrong results: they fail a run even if it goes on
    _latest_step: Optional[int] = None
    _signs: dict[CauseKind, dict[str, str]] = field(default_factory=dict)  # kind: wording: line

    def add_step(self, step: Step, line: str) -> None:
        """The first print of a step stands; another may fill in what a splice took from it."""
        self.recognised = True
        if step.loss is not None and not math.isfinite(step.loss):
            step = replace(step, loss=math.nan)
            self.spoil(CauseKind.NAN_LOSS, line)
        if step.step != self._latest_step:
            self._latest_step = step.step
            self.complete = self.final_step is not None and step.step >= self.final_step
            self.progress()
        earlier = self.steps.get(step.step)
        if earlier:
            step = replace(step, **{k: v for k, v in vars(earlier).items() if v is not None})
        self.steps[step.step] = step

    def progress(self) -> None:
        """The run outlived its signs of failure, except Slurm's: a kill comes after a delay."""
        self._signs = {kind: self._signs[kind] for kind in SLURM_KINDS if kind in self._signs}

    def spoil(self, kind: CauseKind, line: str) -> None:
        self.defect = self.defect or Failure(kind, (excerpt(line),))

    def add_sign(self, kind: CauseKind, line: str) -> None:
        if CauseKind.TIME_LIMIT in self._signs and kind != CauseKind.TIME_LIMIT:
            return  # the death throes of a job that Slurm is killing
        lines = self._signs.setdefault(kind, {})
        wording = _DIGITS.sub("", line.strip())
        if wording not in lines and len(lines) < _SHOWN_LINES and not line.endswith(_BARE):
            lines[wording] = excerpt(line)

    def stated_failures(self) -> list[Failure]:
        return [
            Failure(kind, tuple(lines.values()) or (TRACEBACK,))
            for kind, lines in self._signs.items()
        ]


@dataclass(frozen=True)
class Format:
    name: str
    # Finds the lines that the parser needs. It must not depend on the values of their numbers.
    cue: re.Pattern[str]
    # Makes the function that takes those lines. One without its newline may have been cut.
    parser: Callable[[Tally], Callable[[str], None]]
    mentions: tuple[str, ...]  # lower-case words that give away a log that failed before any cue
    has_steps: bool = True
    first_step: int = 1

    def ending(self, failures: list[Failure], complete: bool) -> Optional[Failure]:
        """Which of the stated failures ended the run. After the work is done they are teardown."""
        if complete:
            # A table or a summary does not say whether another was to follow.
            failures = [] if self.has_steps else [f for f in failures if f.kind in SLURM_KINDS]
        return root_cause(failures)

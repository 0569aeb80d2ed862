"""What a log format is, the tally that its parser fills, and how it reads numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Optional

from gate.core.enums import CauseKind
from gate.core.records import Failure, Memory, Point, Step
from gate.logs.causes import Signs, outlasts_progress, root_cause
from gate.logs.failures import Sign, Weight
from gate.logs.quoting import excerpt

NUMBER = r"[-+]?(?:\d+(?:,\d{3})*(?:\.\d*)?(?:[eE][-+]?\d+)?|(?i:nan|inf))"
DEVICE, RESERVED = "device", "reserved"  # the sources of a figure of memory


@dataclass(frozen=True)
class Format:
    """One program's way of printing its steps or points."""

    name: str
    # Finds the lines that the parser needs. It must not depend on the values of their numbers.
    cue: re.Pattern[str]
    # Makes the function that takes those lines. One without its newline may have been cut.
    parser: Callable[[Tally], Callable[[str], None]]
    mentions: tuple[str, ...]  # lower-case words that give away a log that failed before any cue
    has_steps: bool = True
    first_step: int = 1
    # Stands in for the cue where the numbers in a line do decide. It is asked of every line.
    wants: Optional[Callable[[str], bool]] = None
    is_last_resort: bool = False  # wrappers print it after the lines of any other format

    def final_failure(self, failures: list[Failure], complete: bool) -> Optional[Failure]:
        """Return the failure that ended the run. One after the work is done is teardown."""
        if complete:
            # A table or a summary does not say whether another was to follow.
            failures = [] if self.has_steps else list(filter(outlasts_progress, failures))
        return root_cause(failures)


@dataclass
class Tally:
    """What one format has found in one log so far."""

    recognised: bool = False
    steps: dict[int, Step] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    unnumbered: list[Step] = field(default_factory=list)
    final_step: Optional[int] = None
    ranks: Optional[int] = None
    complete: bool = False
    defect: Optional[Failure] = None  # wrong results: they fail a run even if it goes on
    restart: Optional[Failure] = None
    survived: Optional[Failure] = None
    memory: Optional[Memory] = None
    signs: Signs = field(default_factory=Signs)
    _latest_step: Optional[int] = None
    _prints_twice: bool = False  # several ranks print each step

    def add_step(self, step: Step, line: str) -> None:
        """Record a step. Its first print stands; another may fill in what a splice took."""
        self.recognised = True
        if step.loss is not None and not math.isfinite(step.loss):
            step = replace(step, loss=math.nan)
            self.add_defect(CauseKind.NAN_LOSS, line)
        if step.step in self.steps:
            self._note_repeat(step.step)
        if step.step != self._latest_step:
            self._latest_step = step.step
            self.complete = self.final_step is not None and step.step >= self.final_step
            self.note_progress()
        earlier = self.steps.get(step.step)
        if earlier:
            step = replace(step, **{k: v for k, v in vars(earlier).items() if v is not None})
        self.steps[step.step] = step

    def _note_repeat(self, number: int) -> None:
        """Take a step that comes again for a restart, unless the log prints every step so."""
        went_back, stated = number != self._latest_step, self.signs.failure()
        if stated and (went_back or not self._prints_twice):
            self.restart = self.restart or stated
            if went_back and not self._prints_twice:
                self.signs = Signs()  # a requeued job starts afresh, in the same log
        elif went_back and not (self._prints_twice or self.complete):
            self.restart = self.restart or Failure(CauseKind.CRASH)
        else:
            self._prints_twice = True

    def note_progress(self) -> None:
        """Forget the signs of failure that the work has survived."""
        if self.signs.died:
            self.restart = self.restart or self.signs.failure()
        elif self.signs.raised:
            self.survived = self.survived or self.signs.failure()
        self.signs.note_progress()

    def note_restarting(self) -> None:
        """Take a launcher's word that the failure just stated has ended a process."""
        self.signs.died |= self.signs.failure() is not None

    def add_memory(self, memory: Memory) -> None:
        self.memory = peak_memory([self.memory, memory])

    def add_defect(self, kind: CauseKind, line: str) -> None:
        self.defect = self.defect or Failure(kind, (excerpt(line),))

    def add_sign(self, kind: CauseKind, line: str) -> None:
        """Record a failure that only the format can see, and which the run may yet survive."""
        self.signs.add(Sign(kind, Weight.ECHO, start=0, died=False), line)

    def last_crash(self) -> Optional[Failure]:
        """Return the crash that the log ends on, if it does."""
        # On a node that prints no work, a traceback may date from start-up and have been caught.
        uncaught = self.signs.raised and bool(self.steps or self.points)
        failure = self.signs.failure()
        is_final = self.signs.died or uncaught or (failure and outlasts_progress(failure))
        return failure if is_final else None


def peak_memory(figures: Iterable[Memory | None]) -> Memory | None:
    """Return the highest figure of the whole device or, if there is none, of PyTorch's part."""
    known = [each for each in figures if each and math.isfinite(each.peak_gib)]
    return max(known, key=lambda each: (each.source == DEVICE, each.peak_gib), default=None)


def number_field(label: str, end: str) -> re.Pattern[str]:
    """Match `label: number` only before `end`, so that a cut or spliced number is not read."""
    return re.compile(rf"(?:{label}): *({NUMBER})(?={end})")


def read_number(field: re.Pattern[str], record: str) -> Optional[float]:
    """Return the number that a `number_field` finds in the record, if any."""
    match = field.search(record)
    return float(match[1].replace(",", "")) if match else None


def split_records(head: re.Pattern[str], line: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each head with its text up to the next, since ranks can print onto one line."""
    heads = list(head.finditer(line))
    ends = [match.start() for match in heads[1:]] + [len(line)]
    return ((match, line[match.start() : end]) for match, end in zip(heads, ends))

"""What one format has found in one log so far."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Optional

from gate.logs.failures import SLURM_KINDS, TRACEBACK, excerpt, root_cause
from gate.model.reading import Failure, Point, Step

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
    _signs: dict[str, dict[str, str]] = field(default_factory=dict)  # kind: wording: line

    def add_step(self, step: Step, line: str) -> None:
        """The first print of a step stands; another may fill in what a splice took from it."""
        self.recognised = True
        if step.loss is not None and not math.isfinite(step.loss):
            step = replace(step, loss=math.nan)
            self.spoil("nan_loss", line)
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

    def spoil(self, kind: str, line: str) -> None:
        self.defect = self.defect or Failure(kind, (excerpt(line),))

    def add_sign(self, kind: str, line: str) -> None:
        if "time_limit" in self._signs and kind != "time_limit":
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

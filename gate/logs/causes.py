"""Picks the cause among the failures that logs state, and the few lines that show it.

In one log, the cause is what came first. Between the logs of a launch there is no order, so the
failure that best explains the others stands.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from gate.core.enums import CauseKind
from gate.core.records import Failure
from gate.logs.failures import (
    HEALTH_REPORT,
    IGNORED,
    OOM_KILL,
    SLURM_NODE_FAILURE,
    TOLD_TO_END,
    TRACEBACK,
    Sign,
    Weight,
    read_sign,
)
from gate.logs.quoting import quote

_SHOWN_LINES = 5
_KEPT_LINES = 40  # of each kind and weight
_DIGITS = re.compile("[0-9a-f]+")
_HEADINGS = (f"{TRACEBACK}:", "ChildFailedError:")  # they say less than the lines around them
_SLURM_KILLS = (CauseKind.PREEMPTED, CauseKind.TIME_LIMIT)
# What an earlier line must weigh, to stay the cause when one of these kinds follows it. An
# exception is often only the first line of a report of too little memory.
_WEIGHT_TO_PRECEDE = {
    CauseKind.NAN_LOSS: Weight.FAULT,
    CauseKind.OUT_OF_MEMORY: Weight.FAULT,
    CauseKind.PREEMPTED: Weight.UNCAUGHT,
    CauseKind.COLLECTIVE_TIMEOUT: Weight.LIBRARY,
    CauseKind.TIME_LIMIT: Weight.LIBRARY,
}
# Lines of other kinds that say where a collective stuck, or which call found no memory.
_QUOTED_BESIDE = {
    CauseKind.COLLECTIVE_TIMEOUT: (Weight.DETAIL, Weight.EXCEPTION, Weight.LIBRARY),
    CauseKind.OUT_OF_MEMORY: (Weight.DETAIL, Weight.LIBRARY, Weight.UNCAUGHT),
}
# Between logs, causes before their effects. Each row holds for a failure of at least that weight:
# a rank that dies makes its peers time out, and a time-out ends in crashes that name no fault.
_PRECEDENCE = (
    (CauseKind.NODE_FAILURE, Weight.DETAIL),
    (CauseKind.PREEMPTED, Weight.DETAIL),
    (CauseKind.NAN_LOSS, Weight.DETAIL),
    (CauseKind.OUT_OF_MEMORY, Weight.EXCEPTION),
    (CauseKind.CRASH, Weight.LIBRARY),
    (CauseKind.COLLECTIVE_TIMEOUT, Weight.DETAIL),
    (CauseKind.OUT_OF_MEMORY, Weight.DETAIL),
    (CauseKind.TIME_LIMIT, Weight.DETAIL),
    (CauseKind.CRASH, Weight.DETAIL),
)


@dataclass
class _Line:
    kind: CauseKind
    weight: Weight
    text: str  # as it is quoted


class Signs:
    """The lines of one log that have stated a failure since its work last made progress."""

    def __init__(self) -> None:
        self.died = False  # a process has ended
        self._raised = self._ignored = False  # there was a traceback; Python ignored an exception
        self._requeued = False  # the program has started again since it was preempted
        self._lines: dict[tuple[CauseKind, Weight, str], _Line] = {}  # in the log's order
        self._counts: Counter[tuple[CauseKind, Weight]] = Counter()

    @property
    def raised(self) -> bool:
        """Tell whether there was a traceback that may have ended something."""
        return self._raised and not self._ignored

    def add(self, sign: Sign, line: str) -> None:
        """Record a line, unless it repeats another or only shows Slurm's kill at work."""
        if sign.kind not in _SLURM_KILLS and self._is_being_killed():
            return
        self.died |= sign.died
        self._requeued &= sign.kind not in _SLURM_KILLS
        self._raised |= TRACEBACK in line
        self._ignored |= IGNORED in line
        key = (sign.kind, sign.weight, _DIGITS.sub("", line.strip()))
        if key in self._lines or self._counts[key[:2]] >= _KEPT_LINES:
            return
        if sign.died and sign.weight == Weight.ECHO:
            self._note_uncaught()
        self._counts[key[:2]] += 1
        self._lines[key] = _Line(sign.kind, sign.weight, quote(line))

    def _is_being_killed(self) -> bool:
        return any(self._counts[kind, Weight.FAULT] for kind in _SLURM_KILLS)

    def _note_uncaught(self) -> None:
        """Take an exception that a death directly follows for the end of that process."""
        last = next((x for x in reversed(self._lines.values()) if x.weight > Weight.DETAIL), None)
        if last and last.weight == Weight.EXCEPTION and not last.text.endswith(_HEADINGS):
            last.weight = Weight.UNCAUGHT

    def note_start(self) -> None:
        """Take the program's first line. After a preemption, its next progress ends that."""
        self._requeued = bool(self._counts[CauseKind.PREEMPTED, Weight.FAULT])

    def note_progress(self) -> None:
        """Forget what the work has survived. Slurm's kill comes after a delay, and is kept."""
        self.died = self._raised = self._ignored = False
        if self._requeued:
            self._requeued = False
            self._lines.clear()
            self._counts.clear()
        if self._lines:
            self._lines = {key: x for key, x in self._lines.items() if _lasts(x.kind, x.text)}
            self._counts = Counter(key[:2] for key in self._lines)

    def failure(self) -> Failure | None:
        """Return the failure that came first, if any is stated."""
        lines = list(self._lines.values())
        kind = _first_kind([line for line in lines if line.weight > Weight.DETAIL])
        return Failure(kind, _choose_lines(kind, lines)) if kind else None


def _first_kind(lines: Sequence[_Line]) -> CauseKind | None:
    # These two are noticed late, often after their effects.
    if any(line.kind == CauseKind.NODE_FAILURE for line in lines):
        return CauseKind.NODE_FAILURE
    if any(OOM_KILL.search(line.text) for line in lines):
        return CauseKind.OUT_OF_MEMORY
    preempted = any(line.kind == CauseKind.PREEMPTED for line in lines)
    if preempted and TOLD_TO_END.search(lines[0].text):
        return CauseKind.PREEMPTED
    kind, weight = None, Weight.DETAIL
    for line in lines:
        if kind is None or line.kind == kind:
            kind, weight = line.kind, max(weight, line.weight)
        elif weight < _WEIGHT_TO_PRECEDE.get(line.kind, Weight.DETAIL):
            kind, weight = line.kind, line.weight
    return kind


def _choose_lines(kind: CauseKind, lines: Sequence[_Line]) -> tuple[str, ...]:
    """Return the first line of each weight, then the second and so on, in the log's order."""
    beside = _QUOTED_BESIDE.get(kind, ())
    own = [line for line in lines if line.kind == kind or line.weight in beside]
    own = [line for line in own if not line.text.endswith(_HEADINGS)] or own
    turns: Counter[Weight] = Counter()
    ranked = []
    for at, line in enumerate(own):
        turns[line.weight] += 1
        ranked.append((turns[line.weight], -line.weight, at))
    return tuple(own[at].text for at in sorted(at for *_, at in sorted(ranked)[:_SHOWN_LINES]))


def _lasts(kind: CauseKind, line: str) -> bool:
    if kind == CauseKind.NODE_FAILURE:
        return not HEALTH_REPORT.search(line)
    return kind in _SLURM_KILLS


def outlasts_progress(failure: Failure) -> bool:
    """Tell whether a failure stands even if further work follows it: Slurm's, or the hardware's."""
    return any(_lasts(failure.kind, line) for line in failure.lines)


def is_hardware_fault(kind: CauseKind, lines: Sequence[str]) -> bool:
    """Tell whether a node's log shows that node to be broken. Slurm's lines speak of any node."""
    stated = kind == CauseKind.NODE_FAILURE and bool(lines)
    return stated and not all(map(SLURM_NODE_FAILURE.search, lines))


@lru_cache(maxsize=256)  # a live launch's readings are joined at every report
def weigh(failure: Failure) -> Weight:
    """Return how much the failure's most telling line says of the cause."""
    signs = filter(None, map(read_sign, failure.lines))
    return max((sign.weight for sign in signs if sign.kind == failure.kind), default=Weight.ECHO)


def root_cause(failures: Iterable[Failure]) -> Failure | None:
    """Return the failure that most likely caused those of the other logs."""

    def rank(failure: Failure) -> tuple[int, int]:
        weight = weigh(failure)
        rows = (kind == failure.kind and weight >= least for kind, least in _PRECEDENCE)
        return list(rows).index(True), -weight

    return min(failures, key=rank, default=None)

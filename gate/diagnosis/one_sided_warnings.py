"""Warnings that one side prints in each launch, and the other in none."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gate.core.diagnosis import Diagnosis, Explanation
from gate.core.enums import Side
from gate.core.text import shorten_text
from gate.diagnosis.base import Collector, Evidence, Sides
from gate.diagnosis.rccl_log import grep_all, is_rccl_log, latest_launches, saved_logs
from gate.logs.base import without_note

Warnings = dict[str, str]  # by its wording, one line that has it

_NEEDLES = ("WARN", "arning", "[W", "W0", "W1")
# What comes before it is a time and a place.
_WARNING = re.compile(
    r"(?:NCCL )?\bWARN(?:ING)?\b|\b(?:[A-Z]\w*)?Warning:|\bwarning[:\]]|\bW\d{3,4} \d\d:\S+"
)
# Paths, and words with a digit: addresses, ids, times, sizes, and the names of nodes and devices.
_VARYING = re.compile(r"\S*/\S*|[\w.:-]*\d[\w.:-]*|\b[a-f]{6,}\b")
_WORD = re.compile(r"[^\W\d]{2,}")
_COMPARED_WORDS, _LEAST_WORDS = 14, 3
_MOST_WORDINGS, _MOST_FINDINGS, _MOST_DETAILS = 2000, 3, 5


def _read_warnings(files: Iterable[Path], nodes: Sequence[str] = ()) -> Warnings:
    found: Warnings = {}
    for line in map(without_note, grep_all(files, *_NEEDLES)):
        if (match := _WARNING.search(line)) and len(found) < _MOST_WORDINGS:
            text = line[match.start() :].strip()
            words = _WORD.findall(_VARYING.sub(" ", text))
            words = [word for word in words if word not in nodes][:_COMPARED_WORDS]
            if len(words) >= _LEAST_WORDS and "NCCL INFO" not in line:
                found.setdefault(" ".join(words), text)
    return found


def _adopt(files: Sequence[Path]) -> Iterator[bytes]:
    return (f"{line}\n".encode() for line in _read_warnings(files).values())


def _warnings_of(evidence: Evidence) -> Warnings:
    return _read_warnings([*evidence.files.values(), *saved_logs(evidence)], evidence.nodes)


def _compare(sides: Sides) -> Diagnosis:
    # A first launch warns of its empty caches, which is all that could differ in an A/A.
    if sides.same_build or not sides.baseline or not sides.candidate:
        return Diagnosis()
    (old, old_is_whole), (new, new_is_whole) = map(
        latest_launches, (sides.baseline, sides.candidate)
    )
    before, after = list(map(_warnings_of, old)), list(map(_warnings_of, new))
    # A side that failed may not have come as far as the other's warning.
    found = [
        *(_explain(Side.CANDIDATE, _find_own(after, before)) if old_is_whole else ()),
        *(_explain(Side.BASELINE, _find_own(before, after)) if new_is_whole else ()),
    ]
    return Diagnosis(tuple(found))


def _find_own(own: Sequence[Warnings], others: Sequence[Warnings]) -> list[str]:
    """Return the lines of one side's own warnings, RCCL's first."""
    theirs = {wording for warnings in others for wording in warnings}
    lines = [
        line
        for wording, line in own[-1].items()
        if all(wording in warnings for warnings in own) and wording not in theirs
        # Ranks cut each other's lines short, or run on in them.
        if not any(wording.startswith(other) or other.startswith(wording) for other in theirs)
    ]
    return sorted(lines, key=lambda line: not line.startswith("NCCL"))


def _explain(side: Side, lines: Sequence[str]) -> Iterator[Explanation]:
    quoted = [shorten_text(line, 200) for line in lines]
    for at, line in enumerate(quoted[:_MOST_FINDINGS], 1):
        rest = quoted[at : at + _MOST_DETAILS] if at == _MOST_FINDINGS else ()
        yield Explanation("warning", f"Only the {side} prints: {line}", tuple(rest))


COLLECTOR = Collector(name="warnings", recognises=is_rccl_log, adopt=_adopt, compare=_compare)

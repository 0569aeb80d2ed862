"""RCCL's choice of algorithm and protocol for each collective and size.

RCCL logs a line for each call, which may cost time, so only the traced launches ask for it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gate.core.diagnosis import AlgorithmChoice, Diagnosis, Explanation, SideDiagnosis
from gate.core.text import format_bytes
from gate.diagnosis.base import Collector, Evidence, Sides, read_records, write_records
from gate.diagnosis.rccl_log import INFO, grep_all, is_rccl_log, log_files
from gate.diagnosis.traces.names import name_collective, name_sized

Choices = dict[tuple[str, int], str]  # by collective and size

_CHOICE = re.compile(r"(?:(\w+): )?(\d+) Bytes -> Algo (\w+) proto (\w+) ")
_DIRECT = re.compile(r"RCCL DIRECT ALLGATHER .*msgSize = (\d+)\b")
# Until 2.21, RCCL printed their numbers.
_ALGORITHMS, _PROTOCOLS = {"0": "TREE", "1": "RING"}, {"0": "LL", "1": "LL128", "2": "SIMPLE"}
_MOST_KEPT, _MOST_FINDINGS = 200, 3


def _reduce(files: Sequence[Path]) -> Iterator[bytes]:
    lines = grep_all(files, " Bytes -> Algo ", "DIRECT ALLGATHER")
    return write_records(set(filter(None, map(_read_choice, lines))))


def _read_choice(line: str) -> AlgorithmChoice | None:
    message = line.rpartition(INFO)[2] + " "
    if match := _CHOICE.match(message):
        name, size, algorithm, protocol = match.groups("")
        words = _ALGORITHMS.get(algorithm, algorithm), _PROTOCOLS.get(protocol, protocol)
        return AlgorithmChoice(name_collective(name), int(size), " ".join(words).upper())
    match = _DIRECT.match(message)
    return AlgorithmChoice("all-gather", int(match[1]), "DIRECT") if match else None


def _choices_of(side: Sequence[Evidence]) -> Choices:
    """Return the side's choices. A line names no communicator, so one size may have several."""
    found: dict[tuple[str, int], set[str]] = defaultdict(set)
    for each in read_records(side[-1], AlgorithmChoice) if side else ():
        found[each.name, each.bytes].add(each.choice)
    return {key: " and ".join(sorted(found[key])) for key in sorted(found)}


def _compare(sides: Sides) -> Diagnosis:
    old, new = _choices_of(sides.baseline), _choices_of(sides.candidate)
    changes: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for (name, size), choice in new.items():
        if old.get((name, size), choice) != choice:
            changes[name, old[name, size], choice].append(size)
    explanation = []
    for (name, before, after), sizes in sorted(changes.items(), key=lambda item: -item[1][-1]):
        what = name_sized(name, sizes[0])
        what += f" to {format_bytes(sizes[-1])} ({len(sizes)} sizes)" if sizes[1:] else ""
        text = f"For {what}, RCCL chose {after}, where the baseline chose {before}."
        explanation.append(Explanation("rccl_decision", text))
    return Diagnosis(tuple(explanation[:_MOST_FINDINGS]), _figures(old), _figures(new))


def _figures(choices: Choices) -> SideDiagnosis | None:
    largest = sorted(choices, key=lambda key: -key[1])[:_MOST_KEPT]
    kept = tuple(AlgorithmChoice(*key, choices[key]) for key in sorted(largest))
    return SideDiagnosis(algorithms=kept) if kept else None


COLLECTOR = Collector(
    name="algorithms",
    traced=True,
    env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING"},
    files={"NCCL_DEBUG_FILE": "%h.%p.log"},
    gather=lambda task: _reduce(log_files(task)),
    gives_records=True,
    recognises=is_rccl_log,
    adopt=_reduce,
    compare=_compare,
)

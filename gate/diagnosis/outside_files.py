"""Explains traces, RCCL logs and flight-recorder dumps that were made outside the gate."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gate.core.diagnosis import Diagnosis, SideDiagnosis
from gate.core.enums import Side
from gate.core.errors import input_error
from gate.core.text import list_some
from gate.diagnosis import COLLECTORS
from gate.diagnosis.base import Collector, Evidence, Sides
from gate.diagnosis.ranking import merge_diagnoses

_KINDS = "a PyTorch or JAX trace, an RCCL log or a flight recorder's dump"

_Known = dict[str, list[Path]]  # by a collector's name, the files that it recognises


def explain_files(baseline: Sequence[Path], candidate: Sequence[Path]) -> Diagnosis:
    """Diagnose each side's files and folders. The baseline may have none.

    Each collector reduces the files that it recognises as it would on a node, and compares them
    as it would in a run.
    """
    given = {Side.BASELINE: baseline, Side.CANDIDATE: candidate}
    notes: list[str] = []
    known = {side: _sort_files(side, paths, notes) for side, paths in given.items() if paths}
    if baseline and not known[Side.BASELINE].keys() & known[Side.CANDIDATE].keys():
        cause = "--baseline and --candidate hold different kinds of evidence"
        raise input_error("evidence", cause, "give both sides traces, RCCL logs or dumps")
    with tempfile.TemporaryDirectory(prefix="gate-explain-") as scratch:
        whole = merge_diagnoses([_compare(each, known, Path(scratch)) for each in COLLECTORS])
    return replace(
        whole,
        baseline=(whole.baseline or SideDiagnosis()) if baseline else None,
        candidate=whole.candidate or SideDiagnosis(),
        notes=(*whole.notes, *notes),
    )


def _sort_files(side: Side, paths: Sequence[Path], notes: list[str]) -> _Known:
    """Hand each of a side's files to the collectors that recognise it, and note the others."""
    known: _Known = {}
    unknown = []
    for file in _list_files(side, paths):
        names = [collector.name for collector in COLLECTORS if collector.recognises(file)]
        for name in names:
            known.setdefault(name, []).append(file)
        if not names:
            unknown.append(file.name)
    if not known:
        cause = f"nothing in --{side} {' '.join(map(str, paths))} is {_KINDS}"
        raise input_error("evidence", cause, "for step times, use `gate parse` or `gate compare`")
    if unknown:
        notes.append(f"Of the {side}'s files, these are not {_KINDS}: {list_some(unknown)}.")
    return known


def _list_files(side: Side, paths: Sequence[Path]) -> list[Path]:
    """Return the files in and below the paths, each once."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.is_file() and not path.is_dir():
            why = "is neither a file nor a folder" if path.exists() else "does not exist"
            raise input_error("evidence", f"--{side} {path} {why}", "name a file or a folder")
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():  # not a flight recorder's pipe, which would block
                _require_readable(file)
                files.setdefault(file.resolve(), file)
    return list(files.values())


def _require_readable(file: Path) -> None:
    try:
        file.open("rb").close()
    except OSError as error:
        raise input_error("evidence", f"cannot read {file}: {error.strerror}") from error


def _compare(collector: Collector, known: dict[Side, _Known], scratch: Path) -> Diagnosis:
    evidence: dict[Side, list[Evidence]] = {side: [] for side in Side}
    for side, by_collector in known.items():
        if files := by_collector.get(collector.name):
            reduced = scratch / f"{side}.{collector.name}"
            with reduced.open("wb") as stream:
                stream.writelines(collector.adopt(files))
            evidence[side].append(Evidence({"": reduced}))
    if not any(evidence.values()):
        return Diagnosis()
    return collector.compare(Sides(evidence[Side.BASELINE], evidence[Side.CANDIDATE]))

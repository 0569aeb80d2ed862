"""Adds what is new in a file to the history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.model.errors import Finding, InputError, refusal
from gate.records.home import Home
from gate.records.imported import Measurement, store_measurements, stored_measurements
from gate.review.importing import madengine, old_gate
from gate.review.importing.rows import Problems, read_rows

UNKNOWN_CLUSTER = "unknown"


@dataclass(frozen=True)
class Choices:
    workload: str | None = None
    cluster: str | None = None
    created: float | None = None  # of rows with no time; by default the file's


@dataclass(frozen=True)
class Imported:
    file: str
    runs: int  # that are new, or gained a line
    added: int  # measurements
    known: int
    workloads: list[str]
    clusters: list[str]
    stored: str | None  # remove this file to undo the import
    findings: list[Finding]  # the lines that were left out


def import_files(home: Home, files: Sequence[Path], choices: Choices) -> list[Imported]:
    """Every file is read before any is stored, so that a wrong one changes nothing."""
    read = [(file, *_read(file, choices)) for file in files]
    known = set(stored_measurements(home, []))
    outcomes = []
    for file, lines, findings in read:
        new = [line for line in lines if line.key not in known]
        known.update(line.key for line in new)
        outcome = Imported(
            file=str(file),
            runs=len({line.run for line in new}),
            added=len(new),
            known=len(lines) - len(new),
            workloads=sorted({line.workload for line in new}),
            clusters=sorted({line.cluster for line in new}),
            stored=str(store_measurements(home, new)) if new else None,
            findings=findings,
        )
        outcomes.append(outcome)
    return outcomes


def _read(file: Path, choices: Choices) -> tuple[list[Measurement], list[Finding]]:
    problems: Problems = []
    rows = read_rows(file, problems)
    created = choices.created or file.stat().st_mtime
    history, metrics = [], []
    for row in rows:
        try:
            if row.cells.keys() & {"model", "performance"} and "workload" not in row.cells:
                metrics.append(madengine.perf_row(row, created))
            else:
                history.append(old_gate.history_line(row))
        except ValueError as error:
            problems.append((row.line, str(error)))
    lines = old_gate.join_runs(history) + madengine.join_runs(metrics)
    severity = "warning" if lines else "error"
    findings = [
        Finding("import", f"line {line} is left out: {cause}", "", str(file), line, severity)
        for line, cause in sorted(problems)
    ]
    if not lines:
        raise InputError(*findings)
    _name(file, lines, choices)
    return lines, findings


def _name(file: Path, lines: list[Measurement], choices: Choices) -> None:
    """Old lines name no cluster, and take the file's only one."""
    workloads = sorted({line.workload for line in lines})
    if choices.workload and len(workloads) > 1:
        cause = f"--workload gives one name, and {file} holds {', '.join(workloads)}"
        raise refusal("import", cause, "leave --workload out, or split the file")
    clusters = {line.cluster for line in lines} - {""}
    usual = choices.cluster or (min(clusters) if len(clusters) == 1 else UNKNOWN_CLUSTER)
    for line in lines:
        line.workload = choices.workload or line.workload
        line.cluster = line.cluster if line.cluster and len(clusters) > 1 else usual

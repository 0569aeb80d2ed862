"""What a run's page shows."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gate.judging.ledger import Ledger, read_ledger
from gate.model.errors import GateError
from gate.model.folder import RunFolder
from gate.model.launch import Launch, Proof
from gate.model.result import BuildSummary, Result
from gate.model.storage import decode, encode
from gate.model.suite import ComparedTest
from gate.records.history_runs import PastRun
from gate.records.results import set_aside_reason
from gate.review.history_series import grouped
from gate.review.report.charts import Axis, Chart, value_axis
from gate.review.report.launch_charts import launch_charts

_CHANGES = ("newly_failing", "gone", "flaky", "already_failing", "fixed", "skipped", "passing")


class Difference(NamedTuple):
    what: str
    baseline: str | None
    candidate: str | None


@dataclass(frozen=True)
class RunPage:
    result: Result
    remarks: list[str]  # what the reader must know about the record itself
    command: str | None = None
    ledger: Ledger | None = None
    charts: dict[str, list[Chart]] = field(default_factory=dict)

    @property
    def launches(self) -> Sequence[Launch]:
        return self.ledger.launches if self.ledger else ()

    @property
    def differences(self) -> list[Difference]:
        old, new = self.result.baseline, self.result.candidate
        return [row for row in _sides(old, new) if any(row[1:])] if old and new else []

    @property
    def change_axis(self) -> Axis:
        """One scale for the intervals of all the variants."""
        variants = self.result.variants
        bounds = [b - 1 for v in variants for b in (v.ratio, *(v.interval or ())) if b is not None]
        tolerances = [sign * v.tolerance for v in variants if v.tolerance for sign in (-1, 1)]
        return value_axis([0, *bounds, *tolerances], "+.{}%")

    @property
    def proofs(self) -> dict[Proof, list[Launch]]:
        """Each finding once, with the launches that gave it; those that do not hold come first."""
        pairs = [(proof, launch) for launch in self.launches for proof in launch.proofs]
        pairs.sort(key=lambda pair: (pair[0].status == "proved", pair[0].name))
        alike = grouped(pairs, lambda pair: pair[0])
        return {proof: [launch for _, launch in own] for proof, own in alike.items()}


def by_urgency(tests: Sequence[ComparedTest]) -> list[ComparedTest]:
    return sorted(tests, key=lambda test: _CHANGES.index(test.change))


def _sides(old: BuildSummary, new: BuildSummary) -> Iterator[Difference]:
    yield Difference("Build", old.label, new.label)
    yield Difference("Image", old.image, new.image)
    yield Difference("Digest", old.digest, new.digest)
    yield Difference("Library", old.library_version, new.library_version)
    yield Difference("Library SHA-256", old.library_sha256, new.library_sha256)
    for name in sorted({*old.env, *new.env}):
        values = (shlex.quote(side.env[name]) if name in side.env else None for side in (old, new))
        yield Difference(name, *values)


def recorded_page(folder: RunFolder, result: Result) -> RunPage:
    remarks = []
    if reason := set_aside_reason(folder):
        remarks.append(f"This run is set aside: {reason}")
    if folder.pruned_file.exists():
        remarks.append("Its logs were pruned. The figures and the step times were kept.")
    if not folder.plan_file.exists():
        again = ["gate", "run", result.workload, "--cluster", result.cluster]
        return RunPage(result, remarks, shlex.join(again))
    page = RunPage(result, remarks, shlex.join(["gate", "run", "--from", result.run]))
    try:
        ledger = read_ledger(folder)
    except (GateError, OSError) as error:
        return replace(page, remarks=[*remarks, f"Its launches cannot be shown: {error}"])
    return replace(page, ledger=ledger, charts=launch_charts(ledger.plan, ledger.launches))


def imported_page(run: PastRun) -> RunPage:
    remarks = ["This run was imported. Its record has figures, but no launches and no proofs."]
    if run.set_aside:
        remarks.append(f"This run is set aside: {run.set_aside}")
    return RunPage(decode(Result, encode(run) | {"job_id": None, "cause": None}), remarks)

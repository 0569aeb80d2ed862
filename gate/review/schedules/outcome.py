"""How one run of a schedule ended."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from gate.judging.wording import sentence
from gate.model.errors import InputError
from gate.model.launch import Cause
from gate.model.result import Result, overall
from gate.review.history_alerts import Alert
from gate.review.telling.news import News


@dataclass
class Outcome:
    schedule: str
    cluster: str
    verdict: str = "error"
    cause: Cause | None = None  # what stopped the schedule itself
    summary: str = ""
    legs: list[Result] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # files under baselines/accepted/
    alerts: list[Alert] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def conclude(self) -> None:
        verdicts = [leg.verdict for leg in self.legs]
        self.verdict = overall([*verdicts, "error"] if self.cause else verdicts)
        groups: dict[str, list[str]] = defaultdict(list)
        for leg in sorted(self.legs, key=lambda leg: leg.verdict != self.verdict):
            groups[leg.verdict].append(leg.workload)
        listed = [f"{verdict} in {', '.join(names)}" for verdict, names in groups.items()]
        listed += [f"{', '.join(self.skipped)} not run"] if self.skipped else []
        parts = [self.cause.message if self.cause else "", "; ".join(listed)]
        self.summary = " ".join(sentence(part) for part in parts if part)


def news_of_schedule(outcome: Outcome) -> News:
    return News(
        f"{outcome.schedule} on {outcome.cluster}",
        outcome.verdict,
        outcome.summary,
        tuple(outcome.legs),
        is_schedule=True,
        skipped=tuple(outcome.skipped),
        notes=tuple(outcome.notes),
        warnings=tuple(outcome.warnings),
    )


def news_of_refusal(name: str, error: InputError) -> News:
    cause = f"The schedule did not start: {in_one_line(error)}."
    return News(name, "error", cause, is_schedule=True)


def in_one_line(error: InputError) -> str:
    return "; ".join(
        (f"{f.file}:{f.line or 1}: " if f.file else "") + f.cause + f" ({f.fix})" * bool(f.fix)
        for f in error.findings
        if f.severity == "error"
    )

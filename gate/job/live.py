"""What the loop knows of a launch that runs, from the reports of the nodes' scribes."""

from __future__ import annotations

from dataclasses import replace

from gate.core.records import Reading, Step
from gate.job.protocol import Report
from gate.logs.reader import GLANCED, merge_readings

_RECENT_STEPS = 100  # enough for the watchdog's median


class LiveReading:
    """Joins the nodes' latest reports. A report costs the same however long the launch has run."""

    def __init__(self) -> None:
        self.reports: dict[str, Report] = {}  # each node's latest
        self._glances: dict[str, Reading] = {}
        self._numbers: set[int] = set()  # of every step that was reported
        self._recent: dict[int, Step] = {}
        self._merged: Reading | None = None

    def add(self, node: str, report: Report) -> None:
        self.reports[node] = report
        glance = replace(report.reading, steps=report.reading.steps[-GLANCED:])
        if glance == self._glances.get(node):
            return
        self._glances[node], self._merged = glance, None
        for step in glance.steps:
            if step.step not in self._numbers:
                self._numbers.add(step.step)
                self._recent[step.step] = step
        while len(self._recent) > _RECENT_STEPS:
            del self._recent[min(self._recent)]

    def reading(self) -> Reading:
        """Return the launch's reading, with only its recent steps and points."""
        if self._merged is None:
            steps = tuple(self._recent[number] for number in sorted(self._recent))
            self._merged = replace(merge_readings(self._glances.values()), steps=steps)
        return self._merged

    @property
    def records(self) -> int:
        """A count that grows with each report of a new step or point."""
        return len(self._numbers) + sum(report.points for report in self.reports.values())

    @property
    def lag(self) -> float:
        """For how many seconds the oldest output that is not yet read has waited."""
        return max((report.lag for report in self.reports.values()), default=0)

    def printing(self) -> set[str]:
        """Return the nodes that have printed steps or points."""
        return {node for node, glance in self._glances.items() if glance.steps or glance.points}

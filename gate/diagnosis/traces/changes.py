"""A figure of both sides, and whether its growth stands out from the noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from gate.core.diagnosis import Explanation
from gate.diagnosis.traces.matching import Cost
from gate.verdict.metrics import format_figure

_WITH_WAITING = 2  # the least factor for a duration that holds waits
_MORE_CALLS = 1.1  # counts have no noise, so with more calls this factor is enough


class Finding(NamedTuple):
    ms: float  # a step, that it explains
    explanation: Explanation


@dataclass(frozen=True)
class Change:
    old: Cost
    new: Cost

    @property
    def growth(self) -> float:
        return median(self.new.ms) - median(self.old.ms)

    @property
    def includes_waiting(self) -> bool:
        return self.old.includes_waiting or self.new.includes_waiting

    @property
    def has_more_calls(self) -> bool:
        return self.new.calls >= _MORE_CALLS * self.old.calls

    def stands_out(self, factor: float, least_ms: float) -> bool:
        factor = max(factor, _WITH_WAITING) if self.includes_waiting else factor
        factor = min(factor, _MORE_CALLS) if self.has_more_calls else factor
        is_large = self.growth >= least_ms and median(self.new.ms) / factor >= median(self.old.ms)
        return is_large and quartiles(self.new.ms)[0] > quartiles(self.old.ms)[1]

    def describe(self, unit: str) -> str:
        """Return "from 41.0 to 63.0 ms a step", with the calls where their number differs."""
        text = f"from {span(fmean(self.old.ms), fmean(self.new.ms))} {unit}"
        calls = [f"{round(cost.calls, 1):,g}" for cost in (self.old, self.new)]
        return text if calls[0] == calls[1] else f"{text}, and from {' to '.join(calls)} calls"


def quartiles(values: Sequence[float]) -> tuple[float, float]:
    """Return the lower and the upper quartile; of up to three values, the least and the most."""
    ordered = sorted(values)
    return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]


def span(old: float, new: float) -> str:
    return f"{format_figure(old)} to {format_figure(new)}"

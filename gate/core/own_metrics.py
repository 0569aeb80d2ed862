"""A workload's own metrics, as a plan holds them. Their field names are JSON keys."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class OwnMetric:
    name: str
    unit: str = ""
    higher_is_better: bool = True

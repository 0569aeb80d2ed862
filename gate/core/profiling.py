"""The part of a plan that says whether and how a run's two sides are traced."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Profiling:
    always: bool = False  # whatever the verdict, as `gate run --trace` asks

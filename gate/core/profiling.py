"""The part of a plan that says whether and how a run's two sides are traced."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional


@dataclass(frozen=True)
class Profiling:
    """How a traced launch differs from a measured one."""

    steps: Optional[int] = None  # None: as many
    env: dict[str, str] = field(default_factory=dict)  # each is added after any value that it has
    arguments: tuple[str, ...] = ()  # added to the command
    # Where the trainer writes its traces in the container, if not under GATE_OUTPUT.
    folder: Optional[str] = None
    always: bool = False  # whatever the verdict, as `gate run --trace` asks

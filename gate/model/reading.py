"""What a log says."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Step:
    """Values as the log prints them; None where it prints none."""

    step: int
    seconds: Optional[float] = None
    tokens_per_s_per_gpu: Optional[float] = None
    tflops_per_gpu: Optional[float] = None
    loss: Optional[float] = None
    work: Optional[float] = None  # Megatron's global batch size, MaxText's total_weights


@dataclass(frozen=True)
class Point:
    """A figure with no steps: a serving point, a bandwidth. A name recurs with each pass."""

    name: str
    value: float
    unit: str
    higher_is_better: bool = True
    work: Optional[float] = None  # successful requests, or bytes


@dataclass(frozen=True)
class Failure:
    # out_of_memory, collective_timeout, time_limit, nan_loss, node_failure or crash
    kind: str
    lines: tuple[str, ...] = ()  # the few lines that show it


@dataclass(frozen=True)
class Reading:
    log_format: Optional[str] = None
    failure: Optional[Failure] = None
    steps: tuple[Step, ...] = ()
    points: tuple[Point, ...] = ()
    final_step: Optional[int] = None  # the step that the log says it will end on
    ranks: Optional[int] = None  # distinct ranks that a collectives table lists
    complete: bool = False  # the log shows the work reaching its end
    spoiled: bool = False  # the failure is a wrong result, which stands even if the run completes

"""A workload's own metrics, as a plan holds them. Their field names are JSON keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

CUSTOM, MADENGINE = "custom", "madengine"
OWN_FORMATS = (CUSTOM, MADENGINE)  # the log formats whose figures the workload names itself


@dataclass(frozen=True)
class OwnMetric:
    """A figure in the output, by `pattern`, or in a file of GATE_OUTPUT, by `key`.

    With `madengine` it has neither: it is a model's CSV if it has a `file`, and else only states
    the direction of the point that it names.
    """

    name: str
    unit: str = ""
    higher_is_better: bool = True
    pattern: Optional[str] = None
    file: Optional[str] = None  # may hold wildcards
    key: Optional[str] = None
    decimal_mark: Optional[str] = None  # for a file that does not show it
    watched: bool = False  # the workload says that a first match is due by the end of start-up

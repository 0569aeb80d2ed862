"""The log formats. Where a log holds several, the one with steps wins."""

from collections.abc import Sequence

from gate.core.own_metrics import CUSTOM, MADENGINE, OwnMetric
from gate.logs.formats import (
    collectives,
    custom,
    madengine,
    maxtext,
    megatron,
    nemo,
    serving,
    torchtitan,
)
from gate.logs.formats.base import Format

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT
    for module in (megatron, maxtext, torchtitan, nemo, serving, collectives, madengine, custom)
}


def format_for(name: str, metrics: Sequence[OwnMetric]) -> Format:
    """Return the named format, as it is for a workload with these metrics."""
    if name == CUSTOM:
        return custom.make_format(metrics)
    return madengine.make_format(metrics) if name == MADENGINE else FORMATS[name]

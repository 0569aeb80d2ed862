"""The log formats. Where a log holds several, the one with steps wins."""

from gate.logs.formats import collectives, maxtext, megatron, nemo, serving, torchtitan
from gate.logs.formats.base import Format

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT
    for module in (megatron, maxtext, torchtitan, nemo, serving, collectives)
}

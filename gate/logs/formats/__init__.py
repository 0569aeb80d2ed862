"""The log formats. Where a log holds several, the one with steps wins."""

from gate.logs.base import Format
from gate.logs.formats import collectives, maxtext, megatron, serving, torchtitan

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT
    for module in (megatron, maxtext, torchtitan, serving, collectives)
}

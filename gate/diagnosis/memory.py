"""Peak GPU memory, which the launches' own output gives."""

from __future__ import annotations

from gate.core.diagnosis import Diagnosis, Explanation
from gate.diagnosis.base import Collector, Sides
from gate.verdict.memory import describe_growth
from gate.verdict.metrics import sentence


def _compare(sides: Sides) -> Diagnosis:
    # A launch that ran out of memory counts too, if no other of its side got further.
    baseline, candidate = (
        [x for x in launches if x.counts] or launches
        for side in (sides.baseline, sides.candidate)
        for launches in [[each.launch for each in side if each.launch]]
    )
    is_whole = any(launch.counts for launch in baseline)
    growth = describe_growth(baseline, candidate) if is_whole and not sides.same_build else None
    return Diagnosis((Explanation("memory", sentence(growth)),) if growth else ())


COLLECTOR = Collector(name="memory", compare=_compare)

"""Says which of a sweep's launches bear on one candidate. All candidates share the baseline's.

A sweep launches `b 1 2 3 b 3 2 b`. A candidate is held against the baseline's launches from those
just before its first launch to those just after its last: candidate 1 against the first two here.
So drift hits both sides alike, and what happens after a candidate is settled leaves it alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from gate.core.enums import Side
from gate.core.records import Launch
from gate.verdict.shortfalls import hold_against_baseline

SHARED = 0  # the `candidate` of a launch of the baseline


def select_launches(launches: Sequence[Launch], candidate: int) -> list[Launch]:
    """Return the candidate's and the baseline's around them, of one recipe's in one attempt.

    A valid launch is left out until the baseline has followed it: a node may be failing.
    """
    held = hold_against_baseline([x for x in launches if x.candidate in (SHARED, candidate)])
    own = [x.number for x in held if x.side == Side.CANDIDATE]
    if not own:
        return last_baselines(launches)
    rows = _baseline_rows(launches)
    start = max((row[0] for row in rows if row[0] < own[0]), default=own[0])
    end = min((row[-1] for row in rows if row[0] > own[-1]), default=own[-1])
    around = [x for x in held if start <= x.number <= end]
    followed = max((x.number for x in around if x.side == Side.BASELINE and x.counts), default=0)
    return [x for x in around if x.number <= followed or not x.counts]


def last_baselines(launches: Sequence[Launch]) -> list[Launch]:
    """Return the baseline's latest launches in a row."""
    numbers = [number for row in _baseline_rows(launches)[-1:] for number in row]
    held = hold_against_baseline([x for x in launches if x.side == Side.BASELINE])
    return [x for x in held if x.number in numbers]


def _baseline_rows(launches: Sequence[Launch]) -> list[list[int]]:
    """Return the numbers of the baseline's launches, grouped where no candidate came between."""
    groups = groupby(launches, lambda launch: launch.side)
    return [[launch.number for launch in row] for side, row in groups if side == Side.BASELINE]

"""Says which of a sweep's launches bear on one candidate. All candidates share the baseline's.

A sweep launches `b 1 2 3 b 3 2 b 2`. A candidate is held against the baseline's launches just
before and just after each of its own: candidate 1 against the first two here. So drift hits both
sides alike, and what happens long after a candidate is settled leaves it alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from gate.core.enums import Side
from gate.core.records import Launch
from gate.verdict.blame import FAILURES_FOR_REGRESSION, build_failures, valid_launches
from gate.verdict.shortfalls import hold_against_baseline

SHARED = 0  # the `candidate` of a launch of the baseline


def select_launches(launches: Sequence[Launch], candidate: int) -> list[Launch]:
    """Return the candidate's and the baseline's around them, of one recipe's in one attempt.

    For `SHARED` these are the baseline's latest in a row, which show whether it still runs.
    """
    groups = groupby(launches, lambda launch: launch.side)
    rows = [list(row) for side, row in groups if side == Side.BASELINE]
    if candidate == SHARED:
        held = hold_against_baseline([launch for row in rows for launch in row])
        return held[-len(rows[-1]) :] if rows else []
    own = [launch for launch in launches if launch.candidate == candidate]
    starts = [row[0].number for row in rows]
    near = {bisect_left(starts, launch.number) - back for launch in own for back in (0, 1)}
    around = [launch for at, row in enumerate(rows) if at in near for launch in row]
    seen = hold_against_baseline(sorted([*around, *own], key=lambda launch: launch.number))
    if len(build_failures(seen, Side.CANDIDATE)) < FAILURES_FOR_REGRESSION:
        # A flake of the baseline is not this candidate's. It only keeps one from being blamed.
        seen = [launch for launch in seen if launch.side == Side.CANDIDATE or launch.counts]
    baseline, valid = (valid_launches(seen, side) for side in Side)
    if valid and not (baseline and baseline[-1].number > valid[0].number):
        # The cluster may have changed, until the baseline has followed its first launch.
        return [launch for launch in seen if launch.side == Side.BASELINE or not launch.counts]
    return seen

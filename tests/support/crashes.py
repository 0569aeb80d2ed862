"""Follows the loop's rules through every sequence of launches that crash at random."""

from collections import Counter

from gate.core.enums import CauseKind
from gate.core.records import Allocation, Cause, Launch, Step
from gate.verdict.blame import blame, count_pairs, next_side
from gate.verdict.result import conclude
from gate.verdict.variants import RunState
from tests.support.faults.plans import plan_with

STEPS = tuple(Step(number, 1.0) for number in range(1, 13))
CRASH = Cause(CauseKind.CRASH, "crashed")
PLAN = plan_with(rules={"confirm_failures": True})


def add(launches, side, failure=None):
    seen = {"failure": failure} if failure else {"steps": STEPS}
    return [*launches, Launch(1, len(launches) + 1, "BF16", side, 1, 0, ended=1, **seen)]


def outcomes(rates, first, launches=(), chance=1.0):
    """The chance of each verdict, over every way in which the sides' launches can crash."""
    side, found = next_side(launches, first), Counter()
    for failure, share in ((CRASH, rates[side]), (None, 1 - rates[side])):
        if not share:
            continue
        after = add(launches, side, failure)
        state = RunState(PLAN, [Allocation(1)], after)
        paired = count_pairs(after) > count_pairs(launches)
        if blame(after, PLAN.rules) or (paired and not state.wants_more(1, PLAN.recipes[0])):
            found[conclude(state).verdict] += chance * share
        else:
            found += outcomes(rates, first, after, chance * share)
    return found

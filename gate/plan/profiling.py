"""Plans the traced launches that follow a new, confirmed slowdown."""

from gate.core.plan import Plan
from gate.plan.scenario import Scenario
from gate.plan.snapshot import Snapshot


def plan_profiling(plan: Plan, scenario: Scenario, snapshot: Snapshot, always: bool) -> Plan:
    """Return the plan with what its traced launches need, if it may have any."""
    return plan

"""Plans the traced launches that follow a new, confirmed slowdown."""

from dataclasses import replace

from gate.core.errors import input_error
from gate.core.profiling import Profiling
from gate.plan.scenario import Scenario


def plan_profiling(scenario: Scenario, always: bool) -> Profiling | None:
    """Return what the traced launches need, or None if there are to be none."""
    workload = scenario.workload
    gpus = scenario.nodes * scenario.gpus_per_node
    profiling = scenario.family.profiling(workload, gpus)
    if always and profiling is None:
        cause = f"the gate cannot switch a profiler on in {workload.name}"
        raise input_error("option", cause, "leave --trace out")
    return replace(profiling, always=always) if profiling and (always or workload.explain) else None

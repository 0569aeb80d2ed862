"""The options of a quick run, which stand in for a workload's own settings that once."""

from dataclasses import dataclass, replace

from gate.core.durations import format_duration, slurm_time
from gate.core.errors import input_error
from gate.core.plan import Plan, Recipe
from gate.plan.earlier_runs import learn_from_earlier_runs
from gate.plan.scenario import Scenario
from gate.slurm.options import apply_options
from gate.store.home import Home
from gate.verdict.launch_check import has_steps
from gate.verdict.mishaps import FAILING_PAIRS
from gate.verdict.samples import WARMUP_STEPS

_LEAST_STEPS = WARMUP_STEPS + 3  # to show how they scatter


@dataclass(frozen=True)
class Quick:
    """What is None stays as the workload has it."""

    tolerance: float | None = None
    steps: int | None = None
    max_pairs: int | None = None
    time: float | None = None  # one job's limit, in seconds

    def spell_out(self) -> tuple[str, ...]:
        """Return the options that were given, as one would type them."""
        values = {
            "--tolerance": self.tolerance and f"{100 * self.tolerance:g}%",
            "--steps": self.steps,
            "--max-pairs": self.max_pairs,
            "--time": self.time and slurm_time(self.time),
        }
        return tuple(f"{option} {value}" for option, value in values.items() if value)


def adapt_scenario(scenario: Scenario, quick: Quick) -> Scenario:
    """Return the scenario with the steps of a quick run, and with time for them."""
    workload = scenario.workload
    # Each match of one's own pattern is a step. A missing format is the checks' to report.
    log_has_steps = workload.log_format in ("custom", "") or has_steps(workload.log_format)
    if quick.steps and not (workload.steps or log_has_steps):
        cause = f"--steps does not apply: {workload.name} has no `steps`, nor has its log any"
        raise input_error("option", cause, "shorten the run with --variant or --max-pairs")
    # A shorter limit is left to `apply_quick`: the deadlines for a hang follow from this one.
    limit = max(workload.time_limit, quick.time or 0)
    workload = replace(workload, steps=quick.steps or workload.steps, time_limit=limit)
    return replace(scenario, workload=workload)


def apply_quick(plan: Plan, quick: Quick) -> Plan:
    """Return the plan with these options, and marked as quick. It raises InputError."""
    if quick.steps and quick.steps != plan.launcher.steps:
        cause = f"--steps {quick.steps} is overruled: a variable sets {plan.launcher.steps} steps"
        raise input_error("option", cause, "set the steps with the workload's `steps` alone")
    if quick.tolerance:
        recipes = tuple(_with_tolerance(recipe, quick.tolerance) for recipe in plan.recipes)
        plan = replace(plan, recipes=recipes)
    if pairs := quick.max_pairs:
        rules = replace(plan.rules, max_pairs=pairs, failing_pairs=count_failing_pairs(pairs))
        plan = replace(plan, rules=rules)
    if quick.time:
        plan = _with_time(plan, quick.time)
    # A repeat keeps those of its original that are not given anew.
    by_option = {each.split()[0]: each for each in (*plan.quick, *quick.spell_out())}
    return replace(plan, quick=tuple(by_option.values()))


def borrow_noise(plan: Plan, usual_fingerprint: str, home: Home) -> Plan:
    """Return a plan of other steps with the noise that runs of the usual length have shown.

    Fewer steps add noise, which the verdict reads off the steps themselves. The earlier launches
    are not borrowed: a launch of another length has another usual speed.
    """
    if (plan.launcher.steps or 0) < _LEAST_STEPS:
        warning = f"under {_LEAST_STEPS} steps, little of a launch is beyond its warm-up"
        return replace(plan, warnings=(*plan.warnings, warning))
    learnt = learn_from_earlier_runs(replace(plan, fingerprint=usual_fingerprint), home)
    return replace(plan, rules=replace(plan.rules, noise=learnt.rules.noise))


def count_failing_pairs(max_pairs: int) -> int:
    """Return in how many pairs a failure must recur to be the candidate's."""
    return max(2, min(FAILING_PAIRS, max_pairs))


def _with_tolerance(recipe: Recipe, tolerance: float) -> Recipe:
    variants = tuple(replace(variant, tolerance=tolerance) for variant in recipe.variants)
    return replace(recipe, variants=variants)


def _with_time(plan: Plan, limit: float) -> Plan:
    least = plan.budget.least
    if limit <= plan.deadlines.closing:
        cause = f"--time is {format_duration(limit)}, which a job needs just to close"
        fix = "give it longer; to Slurm 30:00 is 30 minutes, and 4:00 is 4"
        raise input_error("option", cause, fix)
    # Only a warning: the times are estimates, and the nodes may have the image already.
    if limit < least and any(recipe.seconds for recipe in plan.recipes):
        given, needed = map(format_duration, (limit, least))
        warning = f"--time is {given}, but a cold start and one pair may take {needed}"
        plan = replace(plan, warnings=(*plan.warnings, warning))
    job = apply_options(plan.job, {"time": slurm_time(limit)})
    return replace(plan, job=job, budget=replace(plan.budget, least=min(least, limit)))

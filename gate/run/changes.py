"""What `gate run --from` may change of the run that it repeats."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gate.builds.spec import BuildSpec, combine_specs, parse_spec, split_label
from gate.config.loader import suggest
from gate.core.errors import input_error
from gate.core.plan import Build, Plan, Recipe, Variant
from gate.core.rundir import RunFolder
from gate.plan.checks import logged_subsystems
from gate.plan.quick import Quick
from gate.plan.scenario import is_called
from gate.verdict.metrics import each_point

_CHANGED = "Unlike its original, it has "
# A plan's layout, steps and proofs were worked out from these.
_SHAPE_A_PLAN = ("PRIMUS_EXTRA_ARGS", "PRIMUS_TRAIN_ITERS", "xP", "yD", "DP_MODE")


@dataclass(frozen=True)
class Changes:
    """How a repeat is to differ."""

    variants: tuple[str, ...] = ()  # only these
    env: tuple[str, ...] = ()  # NAME=VALUE, for both sides
    trace: bool = False
    quick: Quick = field(default_factory=Quick)
    label: str | None = None  # None keeps the original's, like the URL
    url: str | None = None


def apply_changes(plan: Plan, changes: Changes, source: RunFolder) -> Plan:
    """Return a repeat's plan with the changes, and a note of them. Wrong ones raise InputError."""
    if changes.quick.steps not in (None, plan.launcher.steps):
        cause = "a repeat cannot work its commands and proofs out again for other --steps"
        fix = f"start a new run: {_spell_out(plan)} --steps {changes.quick.steps}"
        raise input_error("option", cause, fix)
    label = plan.label if changes.label is None else changes.label or None
    url = plan.url if changes.url is None else changes.url or None
    plan = replace(plan, label=label, url=url)
    said = []
    recipes = choose_recipes(plan, changes.variants, source)
    if recipes != plan.recipes:
        left_out = (*plan.left_out, *_name_dropped(plan, recipes, source))
        plan = replace(plan, recipes=recipes, left_out=left_out)
        said.append("only " + ", ".join(v.name for recipe in recipes for v in recipe.variants))
    if variables := _parse_variables(changes.env, plan):
        builds = tuple(_with_variables(build, variables) for build in plan.builds)
        # The earlier runs' launches had another baseline.
        plan = replace(plan, builds=builds, rules=replace(plan.rules, history={}))
        _check_variables(plan, variables)
        said.append(f"{' '.join(map('='.join, variables.items()))} on both sides")
    if said:
        plan = replace(plan, notes=(f"{_CHANGED}{' and '.join(said)}.", *plan.notes))
    return _with_traces(plan) if changes.trace else plan


def describe_changes(plan: Plan) -> str | None:
    """Say how a repeat differs from the run that it goes back to, or None if it does not."""
    return " ".join(note for note in plan.notes if note.startswith(_CHANGED)) or None


def choose_recipes(plan: Plan, names: Sequence[str], source: RunFolder) -> tuple[Recipe, ...]:
    """Return the plan's recipes with only the named variants, or all if none is named."""
    if not names:
        return plan.recipes
    launches = source.launches()
    known, recipes = set(), []
    for recipe in plan.recipes:
        points = [p for launch in launches if launch.recipe == recipe.name for p in launch.points]
        chosen: list[Variant] = []
        for variant in recipe.variants:
            # A result names each point of a variant that names none.
            parts = [] if variant.point else each_point(variant, points)
            known |= {each.name for each in (variant, *parts)}
            offered = [variant] if is_called(variant.name, names) else parts
            chosen += [each for each in offered if is_called(each.name, names)]
        if chosen:
            recipes.append(replace(recipe, variants=tuple(chosen)))
    for name in names:
        if not any(is_called(each, [name]) for each in known):
            cause = f"{source.path.name} has no variant `{name}`"
            raise input_error("variant", cause, suggest(name, known))
    return tuple(recipes)


def _name_dropped(plan: Plan, kept: Sequence[Recipe], source: RunFolder) -> list[str]:
    """Name the variants that the original has, and the kept recipes have not."""
    result = source.result()
    planned = [variant for recipe in plan.recipes for variant in recipe.variants]
    names = {variant.name for recipe in kept for variant in recipe.variants}
    # A result also names the points of a variant that names none.
    had = result.variants if result and names - {v.name for v in planned} else planned
    return [variant.name for variant in had if variant.name not in names]


def _parse_variables(texts: Sequence[str], plan: Plan) -> dict[str, str]:
    if any("=" not in text for text in texts):
        raise input_error("option", "--env sets no variable without a `=`", "write NAME=VALUE")
    specs = (f"env:{text.removeprefix('env:')}" for text in texts)
    return combine_specs(specs, plan.site.secrets).variables


def _with_variables(build: Build, variables: dict[str, str]) -> Build:
    """Return the build with these variables, also where it had other values for them."""

    def extend(specs: tuple[str, ...]) -> tuple[str, ...]:
        # An accepted build has all its specs in one.
        parts = (spec for label in specs for spec in split_label(label))
        kept = (spec for spec in parts if variables.keys().isdisjoint(parse_spec(spec).variables))
        return (*kept, *BuildSpec(variables).texts())

    return replace(
        build,
        specs=extend(build.specs),
        resolved=build.resolved and extend(build.resolved),
        pinned=extend(build.pinned),
        env=build.env | variables,
    )


def _check_variables(plan: Plan, variables: dict[str, str]) -> None:
    """Refuse the variables with which the frozen plan's proofs could only fail."""
    shaping = [name for name in variables if name in _SHAPE_A_PLAN]
    if shaping and any(recipe.layout for recipe in plan.recipes):
        cause = f"{shaping[0]} may change the layout, which a repeat cannot work out again"
        raise input_error("option", cause, f"start a new run: {_spell_out(plan)}")
    wanted = set(plan.rules.proofs) - plan.rules.waivers.keys()
    for env in (recipe.env | build.env for recipe in plan.recipes for build in plan.builds):
        logged = logged_subsystems(env)
        if logged is None and wanted & {"library", "transport"}:
            cause = "below NCCL_DEBUG=INFO, RCCL does not print the lines that the proofs read"
            raise input_error("proofs", cause, "leave NCCL_DEBUG out")
        if logged is not None and "transport" in wanted and not logged & {"INIT", "NET"}:
            cause = "without NET in NCCL_DEBUG_SUBSYS, RCCL does not print which network it uses"
            raise input_error("proofs", cause, "add NET to it")


def _spell_out(plan: Plan) -> str:
    """Return the command that plans a run of the same builds anew."""
    words = ["gate", "run", plan.workload, f"--cluster={plan.cluster}", f"--nodes={plan.job.nodes}"]
    for flag, build in (("--baseline", plan.builds[0]), ("--candidate", plan.builds[-1])):
        words += [f"{flag}={spec}" for spec in build.pinned]
    return shlex.join(words)


def _with_traces(plan: Plan) -> Plan:
    if plan.profiling is None:
        cause = "that run was planned without traces, so --trace cannot go with --from"
        raise input_error("option", cause, f"start a new run: {_spell_out(plan)} --trace")
    return replace(plan, profiling=replace(plan.profiling, always=True))

"""Rules about a workload on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gate.builds.resolve import SET_BY_GATE
from gate.config.cluster import is_secret
from gate.config.expectations import load_expectations
from gate.config.schema import nearest
from gate.config.yamlfile import Key
from gate.families.scenario import PAIRS_TO_FIT, Scenario
from gate.judging.assessment import has_steps
from gate.model.durations import slurm_time, spoken
from gate.model.errors import Finding, InputError

LOCAL_NODES = 4


def _finding(scenario: Scenario, key: Key, rule: str, cause: str, fix: str) -> Finding:
    return scenario.workload.document.finding(key, rule, cause, fix)


def scale(scenario: Scenario) -> Iterator[Finding]:
    workload, cluster = scenario.workload, scenario.cluster
    allowed = sorted({workload.required_nodes, *workload.allowed_nodes})
    if workload.required_nodes and scenario.nodes not in allowed:
        scales = " or ".join(map(str, allowed))
        cause = f"{workload.name} runs on {scales} nodes (`required_nodes`), not {scenario.nodes}"
        fix = "leave --nodes out, or add this scale to `allowed_nodes`"
        yield _finding(scenario, ("required_nodes",), "nodes", cause, fix)
    elif cluster.embedded and scenario.nodes > LOCAL_NODES:
        cause = f"the local cluster has {LOCAL_NODES} nodes, not {scenario.nodes}"
        yield _finding(scenario, ("required_nodes",), "nodes", cause, "use a larger cluster")
    if scenario.gpus_per_node > cluster.gpus_per_node:
        cause = f"nodes of {cluster.name} have {cluster.gpus_per_node} GPUs"
        yield _finding(scenario, ("gpus_per_node",), "nodes", cause, "ask for fewer")


def variants(scenario: Scenario) -> Iterator[Finding]:
    known, workload = scenario.all_variants, scenario.workload
    by_lower = {name.lower(): name for name in known}
    for chosen in scenario.chosen:
        name = by_lower.get(chosen.lower())
        if name is None:
            form = "the scaled-down form of " if workload.scaled_down else ""
            cause = f"{form}{workload.name} has no variant {chosen}"
            yield _finding(scenario, ("variants",), "variant", cause, nearest(chosen, known))
        elif name in scenario.architecture.skip:
            where, reason = scenario.cluster.gpu_architecture, scenario.architecture.skip[name]
            cause = f"{name} is left out on {where}: {reason}"
            yield _finding(scenario, ("architectures", where), "variant", cause, "choose another")
    if not scenario.variants and not scenario.chosen:
        cause = f"every variant is left out on {scenario.cluster.gpu_architecture}"
        yield _finding(scenario, ("architectures",), "variant", cause, "use another cluster")
    for name, variant in known.items():
        if variant.point and workload.log_format not in ("serving", "collectives", ""):
            cause = f"a {workload.log_format} log has no points"
            yield _finding(
                scenario, ("variants", name, "point"), "variant", cause, "remove `point`"
            )


def skipped_variants(scenario: Scenario) -> Iterator[Finding]:
    known = scenario.workload.document.data.get("variants", {})
    for architecture, settings in scenario.workload.architectures.items():
        for name in settings.skip.keys() - known.keys():
            key = ("architectures", architecture, "skip", name)
            yield _finding(scenario, key, "variant", f"no variant is {name}", nearest(name, known))


def cluster_fit(scenario: Scenario) -> Iterator[Finding]:
    workload, cluster = scenario.workload, scenario.cluster
    fetched = workload.source or workload.prepare
    if workload.family and fetched and cluster.on_cpu and not workload.scaled_down:
        cause = f"{workload.name} needs GPUs: it has no scaled-down form for {cluster.name}"
        yield _finding(scenario, ("family",), "cluster", cause, "name a GPU cluster")
    elif workload.image and not cluster.runtime:
        cause = f"{cluster.name} names no container runtime"
        yield _finding(scenario, ("image",), "cluster", cause, "set `runtime` in gate.yaml")


def variables(scenario: Scenario) -> Iterator[Finding]:
    workload = scenario.workload
    sections: dict[Key, dict[str, str]] = {("env",): workload.env, ("knobs",): workload.knobs}
    for name, variant in workload.variants.items():
        sections["variants", name, "env"] = variant.env
        sections["variants", name, "knobs"] = variant.knobs
    for name, architecture in workload.architectures.items():
        sections["architectures", name, "env"] = architecture.env
    for section, values in sections.items():
        for name in values:
            if name in SET_BY_GATE:
                cause = f"the gate sets {name} itself"
                yield _finding(scenario, (*section, name), "variables", cause, "remove it")
            elif is_secret(name, (*workload.secrets, *scenario.cluster.secrets)):
                cause = f"{name} is a secret, and this file's values go into every record"
                fix = f"export it in the shell, and write `secrets: [{name}]`"
                yield _finding(scenario, (*section, name), "variables", cause, fix)


def layout(scenario: Scenario) -> Iterator[Finding]:
    several = len(scenario.configured) > 1
    names_by_problem: dict[tuple[str, str], list[str]] = {}
    for name, builds in scenario.configured.items():
        for problem in dict.fromkeys(problem for build in builds for problem in build.problems):
            names_by_problem.setdefault(problem, []).append(name)
    for (cause, fix), names in names_by_problem.items():
        which = f" ({', '.join(names)})" if several else ""
        yield _finding(scenario, _layout_key(scenario, names[0]), "layout", cause + which, fix)
    work = {name: {(b.steps, b.sequence) for b in bs} for name, bs in scenario.configured.items()}
    steps = {steps for found in work.values() for steps, _ in found}
    if len(steps) > 1 or any(len(found) > 1 for found in work.values()):
        cause = "the launches would differ in their number of steps or their sequence length"
        yield _finding(scenario, ("steps",), "layout", cause, "set both for the whole workload")


def _layout_key(scenario: Scenario, variant: str) -> Key:
    sections = [("variants", variant, "knobs"), ("knobs",), ("env",)]
    keys: list[Key] = [(*section, "PRIMUS_EXTRA_ARGS") for section in sections]
    return next((key for key in keys if key in scenario.workload.document.places), ("defaults",))


def proofs(scenario: Scenario) -> Iterator[Finding]:
    """A proof that cannot succeed would waste the allocation."""
    workload, wanted = scenario.workload, set(scenario.proofs) - scenario.cluster.waivers.keys()
    if "library" in wanted and not workload.image:
        cause = "the proof `library` hashes RCCL in a container, and there is no image"
        yield _finding(scenario, ("proofs",), "proofs", cause, "set `image`")
    if "layout" in workload.proofs and not workload.family:
        cause = "the proof `layout` needs a `family`, which knows the planned layout"
        yield _finding(scenario, ("proofs",), "proofs", cause, "remove it, or set `family`")
    envs = (scenario.env(name) | dict(b) for name in scenario.variants for b in scenario.build_envs)
    quiet = any(env.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE") for env in envs)
    if quiet and wanted & {"library", "transport"}:
        cause = "below NCCL_DEBUG=INFO, RCCL does not print the lines that the proofs read"
        yield _finding(scenario, ("env", "NCCL_DEBUG"), "proofs", cause, "leave NCCL_DEBUG unset")
    if workload.loss_tolerance and workload.log_format and not has_steps(workload.log_format):
        cause = f"a {workload.log_format} log has no loss"
        yield _finding(scenario, ("loss_tolerance",), "proofs", cause, "remove `loss_tolerance`")


def time_limit(scenario: Scenario) -> Iterator[Finding]:
    limit, needed = scenario.workload.time_limit, scenario.seconds_for(PAIRS_TO_FIT)
    if limit and needed and needed > limit:
        cause = (
            f"`time_limit` is {spoken(limit)}, but a cold start and {PAIRS_TO_FIT} pairs "
            f"of every variant take {spoken(needed)}"
        )
        fix = f'write time_limit: "{slurm_time(needed)}" or more, or run fewer steps'
        yield _finding(scenario, ("time_limit",), "time-limit", cause, fix)
    elif limit and limit <= scenario.cluster.closing_time:
        cause = f"`time_limit` is {spoken(limit)}, which a job needs just to close"
        fix = "give it longer; to Slurm 30:00 is 30 minutes, and 4:00 is 4"
        yield _finding(scenario, ("time_limit",), "time-limit", cause, fix)


def expectations(scenario: Scenario) -> Iterator[Finding]:
    try:
        load_expectations(scenario.workload, scenario.cluster.gpu_architecture)
    except InputError as error:
        yield from error.findings


RULES: tuple[Callable[[Scenario], Iterator[Finding]], ...] = (
    scale,
    variants,
    skipped_variants,
    cluster_fit,
    variables,
    layout,
    proofs,
    time_limit,
    expectations,
)

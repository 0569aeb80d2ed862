"""`gate plan`: what a run would submit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gate.config.site import Cluster, Site
from gate.config.workload import Source
from gate.containers.launch import command_line
from gate.containers.library_swap import StagedBuild
from gate.core.enums import Side
from gate.core.plan import HostVerbs, Mount, Plan, Recipe
from gate.core.processes import select_variables
from gate.core.records import Launch
from gate.core.rundir import RunFolder
from gate.core.secrets import carries_secret
from gate.core.tracing import hide_secrets
from gate.job.command import (
    container_run,
    launch_order,
    shared_cache_folder,
    task_env,
    tasks_and_mpi,
)
from gate.job.protocol import Order, srun_options
from gate.job.verbs import IMAGE_LIBRARIES
from gate.plan.planner import load_scenario, make_plan
from gate.plan.quick import adapt_scenario
from gate.plan.request import Request
from gate.plan.scenario import Scenario
from gate.run.library_mounts import preview_library_mounts
from gate.run.supervisor import job_name, script_for
from gate.slurm.commands import job_environment
from gate.store.home import Home

_VERBS_NOTE = "<node-lib> is /usr/lib/x86_64-linux-gnu or /usr/lib64, as each node has it."


@dataclass(frozen=True)
class PlannedLaunch:
    recipe: str
    side: Side
    layout: str | None
    command: list[str]  # on the first node
    env: dict[str, str]
    in_container: bool = False
    notes: tuple[str, ...] = ()  # on what only a node can fill in


@dataclass(frozen=True)
class Preview:
    workload: str
    cluster: str
    nodes: int
    source: Source | None
    job_script: str
    srun: list[str]
    launches: list[PlannedLaunch]
    node_hours: dict[str, float | None]  # one_pair, three_pairs and limit
    unresolved: tuple[str, ...]
    plan: Plan


def preview(site: Site, home: Home, request: Request, offline: bool) -> Preview:
    """Plan a run without storing anything, and return the commands that it would run."""
    scenario = load_scenario(site, request, otherwise="mi355x")
    scenario = replace(scenario, cluster=_with_placeholders(scenario.cluster))
    draft = make_plan(site, home, request, scenario, preview=True, offline=offline)
    scenario = adapt_scenario(scenario, request.quick)
    plan = replace(draft.plan, run="RUN")
    folder = home.folder(plan.run)
    differ = plan.builds[0].identity != plan.builds[1].identity
    sides = (Side.BASELINE, Side.CANDIDATE) if differ else (Side.BASELINE,)
    swaps = {
        side: preview_library_mounts(build, plan.site, home, (Path.cwd(), site.root))
        for side, build in zip(sides, plan.builds, strict=False)
    }
    return Preview(
        workload=plan.workload,
        cluster=plan.cluster,
        nodes=plan.job.nodes,
        source=_without_password(scenario.workload.source),
        job_script=script_for(plan, folder, 1),
        srun=["srun", *srun_options(plan.job.nodes, *tasks_and_mpi(plan))],
        launches=[
            _preview_launch(plan, folder, recipe, side, *swaps[side])
            for recipe in plan.recipes
            for side in sides
        ],
        node_hours=_node_hours(scenario, plan),
        unresolved=draft.unresolved,
        plan=plan,
    )


def _with_placeholders(cluster: Cluster) -> Cluster:
    """Fill in what a site that is not configured yet has not stated."""
    if cluster.configured or cluster.embedded:
        return cluster
    fabric = replace(cluster.fabric, ports=("<rdma-ports>",), interface="<interface>")
    return replace(cluster, partitions=("<partition>",), fabric=fabric)


def _preview_launch(
    plan: Plan, folder: RunFolder, recipe: Recipe, side: Side, swap: list[Mount], notes: list[str]
) -> PlannedLaunch:
    """Return one side's launch. `swap` are its library's mounts, which `notes` explain."""
    launch = Launch(1, 1 if side == Side.BASELINE else 2, recipe.name, side, 1, started=0)
    addresses = ["<first-node>"] * plan.job.nodes
    order = launch_order(plan, folder, launch, addresses, "<port>", {})
    image, layout = plan.builds[launch.build].image, recipe.for_build(launch.build).layout
    from_shell = _match_shell(plan.site.pass_env)
    if image is None:
        env = task_env(order, 0, order.output, "<scratch>")
        note = _note_passed(plan, [name for name in from_shell if name not in env])
        return PlannedLaunch(recipe.name, side, layout, list(order.command), env, False, note)
    pinned = image.digest and "@" not in image.reference
    shown = f"{image.reference}@{image.digest}" if pinned else image.reference
    # What a node would find on its disks must not be looked for on this host's.
    site, mounts = replace(plan.site, verbs=None), list(swap)
    if verbs := plan.site.verbs:
        mounts, notes = [*mounts, *_verbs_placeholders(verbs)], [*notes, _VERBS_NOTE]
    if target := plan.launcher.shared_cache:
        mounts.append(Mount(str(shared_cache_folder(site, shown)), target))
    name = f"<prepared from {shown}>" if image.recipe else shown
    staged = StagedBuild(name, "", shown, tuple(mounts))
    passed = dict.fromkeys((*site.secrets, "SLURM_JOB_ID", *from_shell), "")
    run = container_run(Order(job_name(plan, 1), site), order, staged, 0, passed)
    command = command_line(site, run)
    note = _note_passed(plan, [name for name in from_shell if name in run.passed])
    return PlannedLaunch(recipe.name, side, layout, command, run.env, True, (*notes, *note))


def _match_shell(patterns: Sequence[str]) -> list[str]:
    """Return the names of this shell's variables that `pass_env` would bring into the job."""
    return sorted(select_variables(job_environment(os.environ, patterns), patterns))


def _note_passed(plan: Plan, names: Sequence[str]) -> tuple[str, ...]:
    if not plan.site.pass_env:
        return ()
    return (f"From this shell, `pass_env` passes {', '.join(names) or 'nothing'}.",)


def _verbs_placeholders(verbs: HostVerbs) -> list[Mount]:
    """Return the usual mounts of a node's RDMA libraries."""
    names = ("libibverbs.so.1", "libibumad.so.3", *verbs.libraries)
    mounts = [Mount(f"<node-lib>/{name}", f"{IMAGE_LIBRARIES}/{name}", True) for name in names]
    unmoved = ("<node-lib>/libibverbs", "/etc/libibverbs.d")
    return mounts + [Mount(path, path, read_only=True) for path in unmoved]


def _node_hours(scenario: Scenario, plan: Plan) -> dict[str, float | None]:
    seconds = {
        "one_pair": scenario.seconds_for(1),
        "three_pairs": scenario.seconds_for(3),
        "limit": plan.budget.time_limit,
    }
    return {k: round(plan.job.nodes * s / 3600, 2) if s else None for k, s in seconds.items()}


def _without_password(source: Source | None) -> Source | None:
    if source and carries_secret(source.git):
        return replace(source, git=hide_secrets(source.git))
    return source

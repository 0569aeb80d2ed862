"""Turns a request into a checked, frozen plan, before any node is spent.

A site's gate.yaml names clusters, and a workload's YAML says what to run. The two together, at one
scale, are a scenario. `make_plan` resolves the builds to judge, runs every check, and fixes all
that the job will need: commands, variables, deadlines and what earlier runs say of the noise. The
job reads only this plan, so nothing that is edited later can change a queued run.
"""

import math
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from gate.builds.git import fetch_source
from gate.config.site import Site
from gate.config.workload import Source, Workload, find_workload, load_expectations, load_workload
from gate.core.errors import Finding, GateError, InputError
from gate.core.files import cache_key, make_once
from gate.core.plan import (
    Budget,
    Build,
    Deadlines,
    ImageRecipe,
    LaunchSettings,
    Mount,
    Plan,
    Recipe,
    Rules,
)
from gate.core.tracing import hide_secrets
from gate.plan.bisect_builds import has_range
from gate.plan.checks import check_readiness, script_folder
from gate.plan.earlier_nights import look_back
from gate.plan.earlier_runs import learn_from_earlier_runs
from gate.plan.fingerprint import take_fingerprint
from gate.plan.profiling import plan_profiling
from gate.plan.quick import adapt_scenario, borrow_noise, count_failing_pairs
from gate.plan.request import (
    Request,
    apply_choices,
    check_slurm_keys,
    job_request,
    locate_program,
    node_site,
    slurm_access,
)
from gate.plan.scenario import PAIRS_TO_FIT, Scenario, container_for, scenario_for
from gate.plan.select_builds import BuildResolver
from gate.plan.snapshot import Snapshot, snapshot_of
from gate.plan.validate import check, raise_errors
from gate.store.accounts import current_account
from gate.store.home import Home, new_run_id

SCALED_DOWN = "This is a scaled-down run on the CPU. Its figures say nothing about a GPU's."


@dataclass(frozen=True)
class PlannedRun:
    """A plan that has no folder yet, and the launch script's files that go with it."""

    plan: Plan
    snapshot: Snapshot
    unresolved: tuple[str, ...] = ()


def load_scenario(site: Site, request: Request, otherwise: str | None = None) -> Scenario:
    """Load the request's workload and cluster; `otherwise` is the cluster if none is set."""
    workload = load_workload(find_workload(request.workload, site.root), site.root)
    try:
        cluster = site.cluster(request.cluster, otherwise)
    except InputError as error:
        found = (*site.document.findings, *workload.document.findings)
        raise InputError(*found, *error.findings) from error
    return scenario_for(workload, cluster, request.nodes, request.variants)


def make_plan(
    site: Site,
    home: Home,
    request: Request,
    scenario: Scenario,
    *,
    preview: bool = False,
    offline: bool = False,
) -> PlannedRun:
    """Resolve the builds, check everything, and return the plan.

    It raises InputError with all the findings at once, or else GateError if a build or a script
    cannot be fetched. A preview keeps no build, and goes on where a source cannot be fetched.
    """
    usual, scenario = scenario, adapt_scenario(scenario, request.quick)
    workload, cluster = scenario.workload, scenario.cluster
    on_nodes = node_site(cluster, home, workload.secrets)
    on_nodes = replace(on_nodes, before_launch=locate_program(cluster.before_launch, site.root))
    resolver = BuildResolver(site, home, scenario, on_nodes, offline=offline, store=not preview)
    findings = [*site.document.findings, *check_slurm_keys(site, cluster)]
    if not preview:
        findings += check_readiness(scenario)
    folder, builds, fetch_error = _fetch_inputs(resolver, request, findings, preview)
    scenario = replace(scenario, build_envs=tuple(build.env for build in builds) or ({},))
    findings = check(scenario, folder, findings)
    # Wrong input comes first: it needs fixing whatever else has failed.
    raise_errors(findings)
    if fetch_error:
        raise fetch_error
    command = scenario.recipes[0].command
    snapshot = snapshot_of(folder, home.path, command) if folder else Snapshot((), ())
    snapshot = snapshot.without_secrets(on_nodes.secrets)
    fingerprint, scripts_hash = take_fingerprint(scenario, folder, home)
    recipes = tuple(replace(r, env=_host_env(scenario, builds) | r.env) for r in scenario.recipes)
    created = time.time()
    plan = Plan(
        run=new_run_id(workload.name, created),
        workload=workload.name,
        cluster=cluster.name,
        gpu=cluster.gpu,
        fingerprint=fingerprint,
        created=created,
        builds=tuple(_merge_if_alike(build, builds[0], recipes) for build in builds),
        recipes=recipes,
        launcher=_launch_settings(scenario, snapshot),
        rules=_rules(scenario),
        deadlines=_deadlines(scenario),
        budget=_budget(scenario, request),
        job=job_request(
            cluster,
            scenario.nodes,
            scenario.gpus_per_node,
            workload.time_limit * (len(builds) / 2 if request.sweep else 1),  # all in one job
            None if request.bisect or request.sweep else scenario.seconds_for(PAIRS_TO_FIT),
        ),
        slurm=slurm_access(cluster, site.root),
        site=replace(scenario.node_site(on_nodes), secret_files=snapshot.secret_files),
        bisect=bool(request.bisect),
        sweep=bool(request.sweep),
        owner=current_account(),
        label=request.label,
        url=request.url,
        left_out=tuple(name for name in scenario.all_variants if name not in scenario.variants),
        last_is_bad=any(has_range(specs, Path.cwd()) for specs in request.bisect[-1:]),
        scaled_down=workload.scaled_down,
        schedule=request.schedule,
        notes=(*_notes(scenario), *resolver.notes, *snapshot.notes),
        warnings=(
            *(finding.cause for finding in findings),
            *_warn_of_unproved_transport(scenario),
            *resolver.warnings,
        ),
        scripts_hash=scripts_hash,
        profiling=plan_profiling(scenario, always=request.trace),
    )
    plan = learn_from_earlier_runs(apply_choices(plan, request.slurm, request.quick), home)
    if scenario.steps != usual.steps:
        plan = borrow_noise(plan, take_fingerprint(usual, folder, home)[0], home)
    plan = look_back(plan, site, home, scenario, resolver.accepted)
    return PlannedRun(plan, snapshot, tuple(dict.fromkeys(resolver.unresolved)))


def _fetch_inputs(
    resolver: BuildResolver, request: Request, findings: list[Finding], preview: bool
) -> tuple[Path | None, tuple[Build, ...], GateError | None]:
    """Fetch the script's folder and resolve the builds.

    Wrong input is added to `findings`. A failed fetch is returned, to be raised after the checks.
    """
    scenario, home = resolver.scenario, resolver.home
    folder = None
    try:
        try:
            folder = script_folder(scenario, home.sources, resolver.offline)
            resolver.recipe = _image_recipe(scenario.workload, home, resolver.offline)
        except GateError:
            if not preview:
                raise
            resolver.recipe = _image_recipe(scenario.workload, home, offline=True)
        if folder is None and (source := scenario.workload.source):
            url = hide_secrets(source.git)
            missing = f"the launch script, and so its knobs: {url} is not in the cache"
            resolver.unresolved.append(missing)
        return folder, resolver.builds(request), None
    except InputError as error:
        findings += error.findings
        return folder, (), None
    except GateError as error:
        return folder, (), error


def _host_env(scenario: Scenario, builds: tuple[Build, ...]) -> dict[str, str]:
    """Return the variables that the CPU trainers need, on the local cluster with no image."""
    if not scenario.cluster.embedded or any(build.image for build in builds):
        return {}
    return {"GATE_PYTHON": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}


def _merge_if_alike(build: Build, baseline: Build, recipes: tuple[Recipe, ...]) -> Build:
    """Give a build the baseline's identity, if it differs only in values that are set anyway."""
    merged = replace(build, env=baseline.env)
    alike = all(recipe.env | build.env == recipe.env | baseline.env for recipe in recipes)
    return merged if alike and merged.identity == baseline.identity else build


def _notes(scenario: Scenario) -> list[str]:
    notes = [SCALED_DOWN] if scenario.workload.scaled_down else []
    for name, why in scenario.architecture.skip.items():
        notes.append(f"{name} is left out on {scenario.cluster.gpu_architecture}: {why}")
    return notes


def _warn_of_unproved_transport(scenario: Scenario) -> list[str]:
    """Warn on AMD's NICs, where NCCL_NET=IB would switch RCCL's own transport for them off."""
    if not scenario.cluster.fabric.has_amd_nics or scenario.nodes == 1:
        return []
    if "transport" in scenario.proofs or all("NCCL_NET" in r.env for r in scenario.recipes):
        return []
    return [
        "nothing proves the transport, so both sides could fall back on sockets and pass: "
        "add `transport` to the workload's `proofs`"
    ]


def _launch_settings(scenario: Scenario, snapshot: Snapshot) -> LaunchSettings:
    container = container_for(scenario.workload, scenario.cluster)
    linked = (Mount(str(path), str(path), read_only=True) for path in snapshot.targets)
    launcher = LaunchSettings(
        log_format=scenario.workload.log_format,
        gpus_per_node=scenario.gpus_per_node,
        steps=scenario.steps,
        container=replace(container, mounts=(*container.mounts, *linked)),
        log_cap=scenario.cluster.log_cap,
        metrics=scenario.metrics,
    )
    return scenario.family.launcher(launcher)


def _rules(scenario: Scenario) -> Rules:
    workload = scenario.workload
    return Rules(
        max_pairs=workload.max_pairs,
        default_noise=workload.noise,
        loss_tolerance=workload.loss_tolerance,
        confirm_failures=True,
        cold_start=workload.cold_start,
        proofs=scenario.proofs,
        waivers=scenario.cluster.waivers,
        expectations=load_expectations(workload, scenario.cluster.gpu_architecture),
        failing_pairs=count_failing_pairs(workload.max_pairs),
    )


def _deadlines(scenario: Scenario) -> Deadlines:
    """Return when a launch counts as hung: the workload's own timeouts, or estimates."""
    workload, cluster = scenario.workload, scenario.cluster
    cold = workload.cold_start + workload.startup_time
    # A hang is confirmed only if the job outlasts two.
    startup = min(cluster.startup_timeout, workload.time_limit / 3)
    # With no stated time, two hung launches and the baselines beside them still fit.
    launch = workload.cold_start + 2 * workload.launch_time if workload.launch_time else None
    return Deadlines(
        startup=workload.startup_timeout or max(startup, cold),
        stall_floor=cluster.stall_floor,
        teardown=cluster.teardown_timeout,
        stall=workload.stall_timeout,
        launch=_finite(workload.launch_timeout or launch or workload.time_limit / 4),
        controller=cluster.controller_timeout,
        closing=cluster.closing_time,
    )


def _budget(scenario: Scenario, request: Request) -> Budget:
    """Return how often the run may be submitted, and how long it may wait and take."""
    cluster, limit = scenario.cluster, scenario.workload.time_limit
    queue = request.budget - limit if request.budget else cluster.queue_budget
    least = scenario.seconds_for(1) or _finite(limit / 2) or 0
    return Budget(cluster.max_attempts, least, _finite(queue), _finite(limit), request.budget)


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None


def _image_recipe(workload: Workload, home: Home, offline: bool) -> ImageRecipe | None:
    """Return the workload's `prepare` as files that the nodes can build an image from.

    Offline, what is not in the cache is named by its repository.
    """
    prepare = workload.prepare
    if prepare is None:
        return None

    def fetch(source: Source) -> Path:
        found = fetch_source(source.git, source.commit, home.sources, offline)
        return found or Path(f"<{Path(source.git).stem}@{source.commit[:8]}>")

    file = workload.beside("prepare", prepare.dockerfile)
    version: object = workload.source
    if file.is_file():
        # The installed package's folder may be one that the nodes cannot see.
        snapshot = snapshot_of(file.parent, home.path, [file.name]).without_secrets(
            workload.secrets
        )
        version = file.read_bytes() if prepare.checkout else snapshot.digest()
        folder = home.cache / "recipes" / cache_key(version)
        file = file if offline else make_once(folder, snapshot.write) / file.name
    elif workload.source:
        file = fetch(workload.source) / prepare.dockerfile
    if not file.is_file() and not (offline and workload.source):
        cause = f"there is no {prepare.dockerfile} beside this file or in its source"
        finding = workload.document.finding(("prepare",), "prepare", cause, "correct the path")
        raise InputError(finding)
    return ImageRecipe(
        context=str(fetch(prepare.checkout) if prepare.checkout else file.parent),
        dockerfile=str(file),
        base_argument=prepare.base_argument,
        key=cache_key(version, prepare),
        arguments=prepare.arguments,
    )

"""What a user or a schedule asks for, and a cluster's settings in the form that a plan holds."""

import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.config.site import Cluster, Site
from gate.config.workload import Workload, workload_files
from gate.core.durations import parse_duration, slurm_time
from gate.core.errors import Finding, InputError, input_error
from gate.core.plan import Image, JobRequest, NodeSite, Origin, Plan, SlurmAccess
from gate.core.tracing import declare_secrets
from gate.plan.quick import Quick, apply_quick
from gate.slurm.commands import steers_slurm
from gate.slurm.options import apply_options, parse_options
from gate.store.home import Accepted, Home


@dataclass(frozen=True)
class PinnedCandidate:
    """A candidate as it was at one moment, whatever has landed under its name since."""

    specs: tuple[str, ...]  # as given; with none, the baseline runs against itself
    pinned: tuple[str, ...]
    image: Image | None = None
    made: float | None = None
    judged_on: dict[str, str] = field(default_factory=dict)  # as in Build, like the rest
    resolved: tuple[str, ...] = ()
    origin: Origin | None = None


@dataclass(frozen=True)
class SlurmChoices:
    """How the user drives Slurm for one run."""

    nodelist: str | None = None
    reservation: str | None = None
    sbatch_options: tuple[str, ...] = ()
    jobid: str | None = None


@dataclass(frozen=True)
class Request:
    """One run, as it was asked for. What is left empty comes from the site and the workload."""

    workload: str  # a name or a path
    cluster: str | None = None
    baseline: tuple[str, ...] = ()
    candidate: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    nodes: int | None = None
    schedule: str | None = None
    budget: float | None = None  # seconds for all attempts, queue included
    bisect: tuple[tuple[str, ...], ...] = ()  # builds, ranges or a pattern, after any baseline
    sweep: tuple[tuple[str, ...], ...] = ()  # each candidate's specs
    held: PinnedCandidate | None = None  # a schedule's candidate
    # By workload, what was accepted when the schedule started; None if nothing was.
    held_baselines: dict[str, Accepted | None] = field(default_factory=dict)
    slurm: SlurmChoices = SlurmChoices()
    trace: bool = False  # trace both sides, whatever the verdict
    quick: Quick = field(default_factory=Quick)
    label: str | None = None
    url: str | None = None


def workload_reference(site: Site, workload: Workload) -> str:
    """Return what to type for a workload: its name if that finds it, or else its path."""
    file, by_name = workload.document.file, workload_files(site.root).get(workload.name)
    return workload.name if by_name and by_name.resolve() == file.resolve() else str(file)


def slurm_access(cluster: Cluster, root: Path) -> SlurmAccess:
    """Return how to reach the cluster's Slurm. A relative `slurm_conf` starts at `root`."""
    conf = str(root / cluster.slurm_conf) if cluster.slurm_conf else None
    return SlurmAccess(cluster.embedded, cluster.backend, conf)


def locate_program(command: tuple[str, ...], root: Path) -> tuple[str, ...]:
    """Start a program's relative path at `root`. A bare name is left to the nodes' PATH."""
    if not command or "/" not in command[0]:
        return command
    return (str(root / command[0]), *command[1:])


def job_request(
    cluster: Cluster, nodes: int, gpus_per_node: int, limit: float, least: float | None = None
) -> JobRequest:
    """Return what to ask of Slurm: `limit` seconds, or as few as `least` if that starts sooner."""
    request = JobRequest(
        nodes=nodes,
        time_limit=slurm_time(limit),
        time_min=slurm_time(min(least, limit)) if least else None,
        gpus_per_node=gpus_per_node if cluster.gres else None,
        partitions=cluster.partitions,
        account=cluster.account,
        qos=cluster.qos,
        constraint=cluster.constraint,
        exclude=cluster.exclude,
    )
    return apply_options(request, parse_options(cluster.sbatch_options))


def check_slurm_keys(site: Site, cluster: Cluster) -> Iterator[Finding]:
    """Yield what is wrong with a cluster's `sbatch_options` and `pass_env`."""
    finding = site.document.finding
    try:
        job_request(cluster, 1, 1, limit=60)
    except InputError as error:
        for found in error.findings:
            key = ("clusters", cluster.name, "sbatch_options")
            yield finding(key, found.rule, found.cause, found.fix)
    for name in filter(steers_slurm, cluster.pass_env):
        cause = f"{name} cannot be passed on: it would override the job's script"
        fix = "use `sbatch_options`, or `env` for a launch's variable"
        yield finding(("clusters", cluster.name, "pass_env"), "pass-env", cause, fix)


def choose_job(job: JobRequest, choices: SlurmChoices) -> JobRequest:
    """Return the request with the user's choices over it. It raises InputError for wrong ones."""
    named = {"nodelist": choices.nodelist, "reservation": choices.reservation}
    options = parse_options(choices.sbatch_options)
    options |= {name: value for name, value in named.items() if value is not None}
    if choices.jobid is None:
        return apply_options(replace(job, held_job=None), options)
    if not re.fullmatch(r"[1-9][0-9]{0,9}", choices.jobid):
        fix = "give the number that `squeue --me --format=%A` shows"
        raise input_error("option", f"--jobid {choices.jobid!r} is no job's id", fix)
    if idle := sorted(options.keys() - {"nodelist", "exclude", "time"}):
        cause = f"--{idle[0]} asks for a new job, and --jobid runs in one that exists"
        raise input_error("option", cause, "leave one of them out")
    return apply_options(replace(job, held_job=choices.jobid, nodelist=()), options)


def apply_choices(plan: Plan, choices: SlurmChoices, quick: Quick) -> Plan:
    """Return the plan with the user's choices over it, and the budget that follows."""
    if quick.time and "time" in parse_options(choices.sbatch_options):
        cause = "--time and --sbatch-option both set the job's time limit"
        raise input_error("option", cause, "leave one of them out")
    plan = apply_quick(plan, quick)
    job = choose_job(plan.job, choices)
    limit = parse_duration(job.time_limit)
    budget = replace(plan.budget, time_limit=limit if math.isfinite(limit) else None)
    return replace(plan, job=job, budget=budget)


def node_site(cluster: Cluster, home: Home, secrets: Sequence[str] = ()) -> NodeSite:
    """Return the settings that the nodes need, and keep the secrets' values out of the log."""
    here = cluster.embedded
    names = tuple(dict.fromkeys((*cluster.secrets, *secrets)))
    declare_secrets(names)
    return NodeSite(
        python=cluster.python or (sys.executable if here else "python3"),
        # /tmp is often a job's own, which Docker's daemon cannot see.
        scratch=cluster.scratch or (str(home.path / "scratch") if here else "/var/tmp"),
        shared_cache=str(home.cache),
        shared_scratch=cluster.shared_scratch,
        runtime=cluster.runtime,
        runtime_command=cluster.runtime_command,
        runtime_options=cluster.runtime_options,
        refused_options=cluster.refused_options,
        builder_command=cluster.builder_command,
        insecure_registries=cluster.insecure_registries,
        gpu_vendor=cluster.gpu_vendor,
        fabric_ports=cluster.fabric.ports,
        interface=cluster.fabric.interface,
        verbs=cluster.fabric.host_verbs,
        min_free_bytes=cluster.min_free_disk,
        checks=cluster.checks,
        before_launch=cluster.before_launch,
        keep_images_seconds=cluster.keep_images,
        on_hang=cluster.on_hang,
        heartbeat_seconds=cluster.heartbeat_timeout,
        secrets=names,
        pass_env=cluster.pass_env,
        mpi=cluster.mpi,
    )

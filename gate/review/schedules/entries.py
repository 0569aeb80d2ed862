"""What any scheduler must know to start a schedule from an empty environment."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.checks.schedules import check_schedule
from gate.checks.validation import refuse_errors
from gate.config.cluster import Cluster
from gate.config.legs import assumed_cluster, cron_line, is_shipped, planned_legs, schedule_named
from gate.config.site import Site
from gate.model.errors import refusal
from gate.records.home import Home

# The job inherits PATH, so what the nodes run is among these.
_PROGRAMS = (
    *("sbatch", "slurmd", "munged", "git", "python3"),
    *("docker", "podman", "apptainer", "enroot", "amd-smi", "rocm-smi", "nvidia-smi"),
)
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


@dataclass(frozen=True)
class Entry:
    name: str
    cron: str
    cluster: str
    seconds: float  # all the legs' budgets
    folder: Path
    gate: tuple[str, ...]  # the program
    arguments: tuple[str, ...]
    env: dict[str, str]
    secrets: tuple[str, ...]  # names only
    log: Path
    account: str | None
    partition: str | None
    warnings: tuple[str, ...]


def entries_for(
    site: Site,
    home: Home,
    names: Sequence[str],
    cluster_name: str | None,
    partition: str | None,
    report_only: bool,
) -> list[Entry]:
    chosen = [schedule_named(site, name) for name in names] or _in_use(site, cluster_name)
    refuse_errors([finding for name in chosen for finding in check_schedule(site, name)])
    return [
        _entry(site, home, name, _cluster(site, name, cluster_name), partition, report_only)
        for name in dict.fromkeys(chosen)
    ]


def _in_use(site: Site, cluster_name: str | None) -> list[str]:
    """The shipped schedules need GPUs, so a site on the CPU means its own."""
    timed = [name for name, schedule in site.schedules.items() if schedule.cron]
    if not timed:
        raise refusal("schedule", "no schedule has a `cron` line", 'add one, like "0 1 * * 6"')
    on_cpu = assumed_cluster(site, cluster_name).on_cpu
    return [name for name in timed if not (on_cpu and is_shipped(site, name))] or timed


def _cluster(site: Site, name: str, given: str | None) -> Cluster:
    """A site that has no cluster yet can still look at the entries."""
    undecided = not any(cluster.configured for cluster in site.clusters.values())
    return site.cluster(given or site.schedules[name].cluster, "mi355x" if undecided else None)


def _entry(
    site: Site, home: Home, name: str, cluster: Cluster, partition: str | None, report_only: bool
) -> Entry:
    cron = site.schedules[name].cron
    if not cron:
        raise refusal("schedule", f"`{name}` has no `cron` line", 'add one, like "0 1 * * 6"')
    legs = planned_legs(site, name, cluster)
    arguments = ["schedule", "run", name, "--cluster", cluster.name]
    arguments += ["--report-only"] if report_only else []
    secrets = [*cluster.secrets, *(n.url_env for n in site.notifications if n.url_env)]
    secrets += [secret for leg in legs if leg.workload for secret in leg.workload.secrets]
    return Entry(
        name=name,
        cron=cron_line(cron),
        cluster=cluster.name,
        seconds=sum(leg.budget for leg in legs),
        folder=site.root,
        gate=_program(),
        arguments=tuple(arguments),
        env=_environment(site, home, cluster),
        secrets=tuple(dict.fromkeys(secret for secret in secrets if secret.isidentifier())),
        log=home.path / "schedules" / f"{name}.log",
        account=cluster.account,
        partition=partition,
        warnings=_warnings(cluster),
    )


def _program() -> tuple[str, ...]:
    script = Path(sys.executable).with_name("gate")
    return (str(script),) if script.is_file() else (sys.executable, "-P", "-m", "gate")


def _environment(site: Site, home: Home, cluster: Cluster) -> dict[str, str]:
    env = {"GATE_HOME": str(home.path), "PATH": _path()}
    if site.file:
        env["GATE_CONFIG"] = str(site.file)
    if not (cluster.embedded or cluster.slurm_conf):
        if conf := os.environ.get("SLURM_CONF"):
            env["SLURM_CONF"] = str(Path(conf).absolute())
        if server := os.environ.get("SLURM_CONF_SERVER"):
            env["SLURM_CONF_SERVER"] = server
    return env


def _path() -> str:
    """Only the folders that matter, in their present order: cron takes no long line."""
    useful = [
        str(Path(folder).absolute())
        for folder in os.get_exec_path()
        if folder and any(shutil.which(program, path=folder) for program in _PROGRAMS)
    ]
    return os.pathsep.join(dict.fromkeys((*useful, *_SYSTEM_PATH)))


def _warnings(cluster: Cluster) -> tuple[str, ...]:
    warnings = []
    if not (cluster.configured or cluster.embedded):
        warnings.append(f"gate.yaml has no cluster, so {cluster.name} is assumed: run `gate init`")
    if not shutil.which("sbatch"):
        warnings.append("sbatch is not on PATH, so these entries will not find it either")
    return tuple(warnings)

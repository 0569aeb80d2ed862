"""What a scheduler must know to start a schedule: its times, command and environment."""

import fnmatch
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.config.schedule import assumed_cluster, cron_line, is_shipped, plan_legs, require_schedule
from gate.config.site import Cluster, Site
from gate.core.errors import input_error
from gate.plan.validate import check_schedule, raise_errors
from gate.slurm.commands import job_environment
from gate.store.home import Home

# The job inherits PATH, so what the nodes run is among these.
_PROGRAMS = (
    *("sbatch", "slurmd", "munged", "git", "python3"),
    *("docker", "podman", "apptainer", "enroot", "amd-smi", "rocm-smi", "nvidia-smi"),
)
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
# A job inherits these too, but they describe a login, and a scheduler sets its own.
_OF_A_LOGIN = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ"),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "SLURM_CONF", "SLURM_CONF_SERVER"),
)


@dataclass(frozen=True)
class Entry:
    """What any scheduler must know to start a schedule from an empty environment."""

    name: str
    cron: str
    cluster: Cluster
    seconds: float  # all the legs' budgets
    folder: Path
    command: str  # for a shell
    env: dict[str, str]
    secrets: tuple[str, ...]  # names only
    inherited: tuple[str, ...]  # what the job takes from the gate's environment; names or patterns
    log: Path
    warnings: tuple[str, ...]


def make_entries(
    site: Site,
    home: Home,
    names: Sequence[str],
    cluster_name: str | None,
    report_only: bool,
) -> list[Entry]:
    """Check the named schedules, or else those in use, and return their entries."""
    named = [require_schedule(site, name) for name in names]
    chosen = named or _default_schedules(site, cluster_name)
    raise_errors([finding for name in chosen for finding in check_schedule(site, name)])
    return [
        _make_entry(site, home, name, cluster_name, report_only) for name in dict.fromkeys(chosen)
    ]


def _default_schedules(site: Site, cluster_name: str | None) -> list[str]:
    """Choose those with a `cron` line. The shipped ones need GPUs, so a CPU site gets its own."""
    timed = [name for name, schedule in site.schedules.items() if schedule.cron]
    if not timed:
        raise input_error("schedule", "no schedule has a `cron` line", 'add one, like "0 1 * * 6"')
    on_cpu = assumed_cluster(site, cluster_name).on_cpu
    return [name for name in timed if not (on_cpu and is_shipped(site, name))] or timed


def _make_entry(site: Site, home: Home, name: str, given: str | None, report_only: bool) -> Entry:
    """Make a schedule's entry, for the `given` cluster or else its own."""
    # A site that has no cluster yet can still look at the entries.
    undecided = not any(cluster.configured for cluster in site.clusters.values())
    cluster = site.cluster(given or site.schedules[name].cluster, "mi355x" if undecided else None)
    cron = site.schedules[name].cron
    if not cron:
        raise input_error("schedule", f"`{name}` has no `cron` line", 'add one, like "0 1 * * 6"')
    legs = plan_legs(site, name, cluster)
    arguments = ["schedule", "run", name, "--cluster", cluster.name]
    if report_only:
        arguments.append("--report-only")
    secrets = [*cluster.secrets, *(n.url_env for n in site.notifications if n.url_env)]
    secrets += [secret for leg in legs if leg.workload for secret in leg.workload.secrets]
    env = _environment(site, home, cluster)
    return Entry(
        name=name,
        cron=cron_line(cron),
        cluster=cluster,
        seconds=sum(leg.budget for leg in legs),
        folder=site.root,
        command=f"{gate_program()} {shlex.join(arguments)}",
        env=env,
        secrets=tuple(dict.fromkeys(secret for secret in secrets if secret.isidentifier())),
        inherited=tuple(name for name in _inherited_names(cluster) if name not in env),
        log=home.path / "schedules" / f"{name}.log",
        warnings=_warnings(cluster),
    )


def gate_program() -> str:
    """Return the shell words that start this installation of the gate."""
    script = Path(sys.executable).with_name("gate")
    return shlex.join([str(script)] if script.is_file() else [sys.executable, "-P", "-m", "gate"])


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


def _inherited_names(cluster: Cluster) -> list[str]:
    """List `pass_env`, and what a job would inherit from this shell, such as a proxy."""
    set_here = job_environment(os.environ, cluster.pass_env)
    names = [name for name in set_here if name not in _OF_A_LOGIN]
    unset = [wanted for wanted in cluster.pass_env if not fnmatch.filter(names, wanted)]
    return sorted({*names, *unset})


def _path() -> str:
    """Keep only the folders of PATH that matter, in their order: cron takes no long line."""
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

"""Export schedules as entries for cron, scrontab and GitHub Actions."""

import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import yaml
from cronsim import CronSim
from platformdirs import user_config_path

from gate.config.schedule import assumed_cluster, cron_line, is_shipped, plan_legs, require_schedule
from gate.config.site import Cluster, Site
from gate.core.durations import slurm_time
from gate.core.errors import input_error
from gate.plan.validate import check_schedule, raise_errors
from gate.store.home import Home

# The job inherits PATH, so what the nodes run is among these.
_PROGRAMS = (
    *("sbatch", "slurmd", "munged", "git", "python3"),
    *("docker", "podman", "apptainer", "enroot", "amd-smi", "rocm-smi", "nvidia-smi"),
)
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
_HEADER = "# Written by `gate schedule export`. Change gate.yaml, and export again."
_LONGEST_CRON_COMMAND = 998
_LONGEST_GITHUB_JOB = 5 * 24 * 60  # minutes, on a self-hosted runner
_REPORTS = "gate-report"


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
    log: Path
    partition: str | None
    warnings: tuple[str, ...]


def make_entries(
    site: Site,
    home: Home,
    names: Sequence[str],
    cluster_name: str | None,
    partition: str | None,
    report_only: bool,
) -> list[Entry]:
    """Check the named schedules, or else those in use, and return their entries."""
    named = [require_schedule(site, name) for name in names]
    chosen = named or _default_schedules(site, cluster_name)
    raise_errors([finding for name in chosen for finding in check_schedule(site, name)])
    return [
        _make_entry(site, home, name, cluster_name, partition, report_only)
        for name in dict.fromkeys(chosen)
    ]


def _default_schedules(site: Site, cluster_name: str | None) -> list[str]:
    """Choose those with a `cron` line. The shipped ones need GPUs, so a CPU site gets its own."""
    timed = [name for name, schedule in site.schedules.items() if schedule.cron]
    if not timed:
        raise input_error("schedule", "no schedule has a `cron` line", 'add one, like "0 1 * * 6"')
    on_cpu = assumed_cluster(site, cluster_name).on_cpu
    return [name for name in timed if not (on_cpu and is_shipped(site, name))] or timed


def _make_entry(
    site: Site, home: Home, name: str, given: str | None, partition: str | None, report_only: bool
) -> Entry:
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
    return Entry(
        name=name,
        cron=cron_line(cron),
        cluster=cluster,
        seconds=sum(leg.budget for leg in legs),
        folder=site.root,
        command=f"{_program()} {shlex.join(arguments)}",
        env=_environment(site, home, cluster),
        secrets=tuple(dict.fromkeys(secret for secret in secrets if secret.isidentifier())),
        log=home.path / "schedules" / f"{name}.log",
        partition=partition,
        warnings=_warnings(cluster),
    )


def _program() -> str:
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


# Entries for cron, scrontab and GitHub Actions


def _crontab(entries: Sequence[Entry]) -> str:
    lines = [_HEADER, _secrets_comment(entries)]
    for entry in entries:
        # Cron reads a bare % as a line break, and its versions disagree on backslashes.
        command = _refuse_pattern(r"\\", "cron", _shell_line(entry)).replace("%", r"\%")
        if len(command) > _LONGEST_CRON_COMMAND:
            cause = f"the command has {len(command)} characters, more than cron takes"
            fix = "shorten PATH, or the paths of GATE_HOME and gate.yaml"
            raise input_error("export", cause, fix)
        lines.append(f"{entry.cron} {command}")
    return "\n".join([*lines, ""])


def _scrontab(entries: Sequence[Entry]) -> str:
    lines = [
        _HEADER,
        _secrets_comment(entries),
        "# The gate waits in this small job and submits the legs from it, so the job's node must",
        "# see these paths. Choose a partition without GPU nodes, with --partition.",
    ]
    for entry in entries:
        options = {
            "job-name": f"gate-schedule-{entry.name}",
            "time": slurm_time(entry.seconds),
            "ntasks": "1",
            "partition": entry.partition,
            "account": entry.cluster.account,
        }
        directives = (f"#SCRON --{o}={shlex.quote(value)}" for o, value in options.items() if value)
        lines += ["", *directives, f"{entry.cron} {_shell_line(entry)}"]
    return "\n".join([*lines, ""])


def _secrets_file() -> Path:
    return user_config_path("gate") / "secrets.env"


def _secrets_comment(entries: Sequence[Entry]) -> str:
    names = ", ".join(dict.fromkeys(name for entry in entries for name in entry.secrets))
    return f"# Put secrets ({names or 'none yet'}) in {_secrets_file()} as NAME='value', mode 600."


def _shell_line(entry: Entry) -> str:
    """Return the command that sets up the log and the environment, and starts the gate."""
    paths = entry.log.parent, entry.log, entry.folder, _secrets_file()
    logs, log, folder, secrets = (shlex.quote(str(path)) for path in paths)
    assignments = [f"{name}={value}" for name, value in entry.env.items()]
    steps = (
        f"mkdir -p {logs}",
        f"exec >>{log} 2>&1",
        f"cd {folder} || exit 3",
        f"s={secrets}",
        'set -a; [ ! -r "$s" ] || . "$s"',
        f"export {shlex.join(assignments)}",
        f"exec {entry.command}",
    )
    return _refuse_pattern(r"[\n\r]", "a crontab", "; ".join(steps))


def _refuse_pattern(pattern: str, target: str, text: str) -> str:
    """Return the text, or raise InputError if it holds what the target cannot carry."""
    if found := re.search(pattern, text):
        cause = f"a path holds {found[0]!r}, which {target} cannot carry"
        raise input_error("export", cause, "rename the folder")
    return text


def _workflow(entries: Sequence[Entry]) -> str:
    choice = {"type": "choice", "required": True, "options": [entry.name for entry in entries]}
    workflow = {
        "name": "gate",
        "on": {
            "schedule": [{"cron": line} for line in dict.fromkeys(map(_github_cron, entries))],
            "workflow_dispatch": {"inputs": {"schedule": choice}},
        },
        "permissions": {},
        "jobs": {f"gate-{entry.name.replace('.', '_')}": _job(entry) for entry in entries},
    }
    comments = (
        _HEADER,
        "# GitHub reads these times as UTC, and may start a run late.",
        "# The runner must be on the machine that wrote this, or see the same paths.",
    )
    return "\n".join([*comments, yaml.safe_dump(workflow, sort_keys=False, width=math.inf)])


def _github_cron(entry: Entry) -> str:
    """Return the cron line without weekday 7, which GitHub lacks."""
    *fields, weekday = entry.cron.split()
    if "7" in weekday:
        days = {day % 7 for day in CronSim(entry.cron, datetime.now()).weekdays if type(day) is int}
        weekday = ",".join(map(str, sorted(days)))
    return " ".join([*fields, weekday])


def _job(entry: Entry) -> dict[str, object]:
    gate, out = _program(), f"$RUNNER_TEMP/{_REPORTS}"
    for text in (gate, str(entry.folder), *entry.env.values()):
        _refuse_pattern(r"\$\{\{", "a workflow", text)
    secrets = {name: f"${{{{ secrets.{name} }}}}" for name in entry.secrets}
    run = f'exec {entry.command} --junit "{out}/junit.xml"'
    upload = {"name": f"{_REPORTS}-{entry.name}", "path": f"${{{{ runner.temp }}}}/{_REPORTS}"}
    timed = f"github.event.schedule == '{_github_cron(entry)}'"
    group = f"gate-{entry.name}-{entry.cluster.name}"
    return {
        "if": f"{timed} || inputs.schedule == '{entry.name}'",
        "runs-on": "self-hosted",
        "timeout-minutes": math.ceil(min(entry.seconds / 60, _LONGEST_GITHUB_JOB)),
        "concurrency": {"group": group, "cancel-in-progress": False},
        "defaults": {"run": {"working-directory": str(entry.folder)}},
        "steps": [
            {"name": "Run the legs", "env": entry.env | secrets, "run": run},
            {
                "name": "Write the report",
                "if": "always()",
                "env": entry.env,
                "run": f'{gate} report --out "{out}/pages"',
            },
            {"if": "always()", "uses": "actions/upload-artifact@v4", "with": upload},
        ],
    }


EXPORTERS = {"cron": _crontab, "scrontab": _scrontab, "github": _workflow}

"""Write schedules' entries for cron, scrontab and GitHub Actions."""

import fnmatch
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from platformdirs import user_config_path

from gate.config.site import Cluster
from gate.core.durations import slurm_time
from gate.core.errors import input_error
from gate.schedule.entries import Entry, gate_program
from gate.schedule.times import cron_times, portable_times
from gate.slurm.options import parse_options

_HEADER = "# Written by `gate schedule export`. Change gate.yaml, and export again."
_LONGEST_CRON_COMMAND = 998
_LONGEST_GITHUB_JOB = 5 * 24 * 60  # minutes, on a self-hosted runner
_REPORTS = "gate-report"
# Unasked, a site gives a job too little memory to unpack a library, or a whole node's.
_WAITING_MEMORY = "3G"  # which a small node of 4 GB can still give
_BILLING = ("account", "wckey", "comment", "mcs-label")


@dataclass(frozen=True)
class Placement:
    """Where the gate itself runs, while its legs run on the cluster."""

    partition: str | None = None  # for scrontab
    scron_options: Sequence[str] = ()
    runner_labels: Sequence[str] = ()  # for GitHub


def export_entries(target: str, entries: Sequence[Entry], placement: Placement) -> str:
    """Return the text to install in `target`: cron, scrontab or github."""
    if target == "github":
        return _workflow(entries, placement.runner_labels)
    return _scrontab(entries, placement) if target == "scrontab" else _crontab(entries)


def list_warnings(target: str, entries: Sequence[Entry], placement: Placement) -> list[str]:
    """List what would make the installed entries do something other than the user expects."""
    warnings = list(dict.fromkeys(warning for entry in entries for warning in entry.warnings))
    for option, value, used_by in (
        ("--partition", placement.partition, "scrontab"),
        ("--scron-option", placement.scron_options, "scrontab"),
        ("--runner-label", placement.runner_labels, "github"),
    ):
        if value and target != used_by:
            warnings.append(f"{option} is ignored: it is only for `--to {used_by}`")
    names = _inherited(entries)
    if target == "github":
        file = "the runner's .env file"
    else:
        file, present = str(_secrets_file()), _names_in_secrets_file()
        names = [name for name in names if not fnmatch.filter(present, name)]
    if names:
        warnings.append(f"scheduled runs get {', '.join(names)} only if set in {file}")
    return warnings


def _inherited(entries: Sequence[Entry]) -> list[str]:
    return sorted({name for entry in entries for name in entry.inherited})


def _inherited_comment(entries: Sequence[Entry], file: str) -> list[str]:
    """Name the variables for the user to set. Their values stay out: a proxy's may be a secret."""
    names = ", ".join(_inherited(entries))
    return [f"# Set what the legs' jobs inherit ({names}) in {file}."] if names else []


# cron and scrontab


def _crontab(entries: Sequence[Entry]) -> str:
    lines = [_HEADER, *_variables_comments(entries)]
    for entry in entries:
        # Cron reads a bare % as a line break, and its versions disagree on backslashes.
        command = _refuse_pattern(r"\\", "cron", _shell_line(entry)).replace("%", r"\%")
        if len(command) > _LONGEST_CRON_COMMAND:
            cause = f"the command has {len(command)} characters, more than cron takes"
            fix = "shorten PATH, or the paths of GATE_HOME and gate.yaml"
            raise input_error("export", cause, fix)
        lines.append(f"{cron_times(entry.cron)} {command}")
    return "\n".join([*lines, ""])


def _scrontab(entries: Sequence[Entry], placement: Placement) -> str:
    lines = [
        _HEADER,
        *_variables_comments(entries),
        "# The gate waits in this small job and submits the legs from it, so the job's node must",
        "# see these paths. Choose a partition without GPU nodes, with --partition.",
    ]
    for entry in entries:
        directives = [f"#SCRON {option}" for option in _scron_options(entry, placement)]
        lines += ["", *directives, f"{portable_times(entry.cron, 'scrontab')} {_shell_line(entry)}"]
    return "\n".join([*lines, ""])


def _scron_options(entry: Entry, placement: Placement) -> list[str]:
    """Return the options of the job in which the gate waits. The user's replace the gate's."""
    values = {
        "--job-name": f"gate-schedule-{entry.name}",
        "--time": slurm_time(entry.seconds),
        "--ntasks": "1",
        "--mem": _WAITING_MEMORY,
        "--partition": placement.partition,
        **_billing_options(entry.cluster),
    }
    for option in placement.scron_options:
        if not re.match(r"--[a-z][a-z-]*(=.|$)", option):
            cause = f"--scron-option must be one long option of sbatch, not {option!r}"
            raise input_error("option", cause, "write it like --scron-option=--qos=cron")
        name = option.partition("=")[0]
        values.pop("--mem" if name == "--mem-per-cpu" else name, None)  # Slurm refuses both
    options = [f"{name}={value}" for name, value in values.items() if value]
    options += placement.scron_options
    # scrontab splits its lines at every blank, and takes quotes literally.
    if spaced := next((option for option in options if re.search(r"\s", option)), None):
        cause = f"{spaced!r} holds a blank, which a #SCRON line cannot carry"
        raise input_error("export", cause, "give a value without one, with --scron-option")
    return options


def _billing_options(cluster: Cluster) -> dict[str, str | None]:
    """Return the options that say whose job it is. The cluster's others are for its GPU nodes."""
    options = {"account": cluster.account} | parse_options(cluster.sbatch_options)
    return {f"--{name}": options.get(name) for name in _BILLING}


def _secrets_file() -> Path:
    return user_config_path("gate") / "secrets.env"


def _names_in_secrets_file() -> list[str]:
    try:
        text = _secrets_file().read_text(errors="replace")
    except OSError:
        return []
    return re.findall(r"(?<!\S)(\w+)=", re.sub(r"(?m)^\s*#.*", "", text))


def _variables_comments(entries: Sequence[Entry]) -> list[str]:
    names = ", ".join(dict.fromkeys(name for entry in entries for name in entry.secrets))
    return [
        f"# Put secrets ({names or 'none yet'}) in {_secrets_file()} as NAME='value', mode 600.",
        *_inherited_comment(entries, "the same file"),
    ]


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


# GitHub Actions


def _workflow(entries: Sequence[Entry], labels: Sequence[str]) -> str:
    times = dict.fromkeys(portable_times(entry.cron, "GitHub") for entry in entries)
    choice = {"type": "choice", "required": True, "options": [entry.name for entry in entries]}
    workflow = {
        "name": "gate",
        "on": {
            "schedule": [{"cron": line} for line in times],
            "workflow_dispatch": {"inputs": {"schedule": choice}},
        },
        "permissions": {},
        "jobs": {f"gate-{each.name.replace('.', '_')}": _job(each, labels) for each in entries},
    }
    comments = (
        _HEADER,
        "# GitHub reads these times as UTC, and may start a run late.",
        "# The runner must be on the machine that wrote this, or see the same paths.",
        *_inherited_comment(entries, "the .env file in the runner's folder"),
    )
    return "\n".join([*comments, yaml.safe_dump(workflow, sort_keys=False, width=math.inf)])


def _runs_on(given: Sequence[str]) -> str | list[str]:
    """Return the labels that the runner must all have."""
    labels = [label.strip() for text in given for label in text.split(",")]
    if not all(labels):
        fix = "write it like --runner-label self-hosted,slurm"
        raise input_error("option", "--runner-label holds an empty label", fix)
    return list(dict.fromkeys(labels)) or "self-hosted"


def _job(entry: Entry, labels: Sequence[str]) -> dict[str, object]:
    gate, out = gate_program(), f"$RUNNER_TEMP/{_REPORTS}"
    for text in (gate, str(entry.folder), *entry.env.values()):
        _refuse_pattern(r"\$\{\{", "a workflow", text)
    secrets = {name: f"${{{{ secrets.{name} }}}}" for name in entry.secrets}
    run = f'exec {entry.command} --junit "{out}/junit.xml"'
    upload = {"name": f"{_REPORTS}-{entry.name}", "path": f"${{{{ runner.temp }}}}/{_REPORTS}"}
    times = portable_times(entry.cron, "GitHub")
    group = f"gate-{entry.name}-{entry.cluster.name}"
    return {
        "if": f"github.event.schedule == '{times}' || inputs.schedule == '{entry.name}'",
        "runs-on": _runs_on(labels),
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

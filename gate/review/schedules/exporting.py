"""Entries for cron, scrontab and GitHub Actions."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import yaml
from cronsim import CronSim
from platformdirs import user_config_path

from gate.model.durations import slurm_time
from gate.model.errors import refusal
from gate.review.schedules.entries import Entry

_WRITTEN = "# Written by `gate schedule export`. Change gate.yaml, and export again."
_LONGEST_CRON_COMMAND = 998
_LONGEST_GITHUB_JOB = 5 * 24 * 60  # minutes, on a self-hosted runner
_REPORTS = "gate-report"


def cron(entries: Sequence[Entry]) -> str:
    lines = [_WRITTEN, _secrets_comment(entries)]
    for entry in entries:
        # Cron reads a bare % as a line break, and its versions disagree on backslashes.
        command = _without(r"\\", "cron", _shell_line(entry)).replace("%", r"\%")
        if len(command) > _LONGEST_CRON_COMMAND:
            cause = f"the command has {len(command)} characters, more than cron takes"
            raise refusal("export", cause, "shorten PATH, or the paths of GATE_HOME and gate.yaml")
        lines.append(f"{entry.cron} {command}")
    return "\n".join([*lines, ""])


def scrontab(entries: Sequence[Entry]) -> str:
    lines = [
        _WRITTEN,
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
            "account": entry.account,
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
    def quoted(path: Path) -> str:
        return shlex.quote(str(path))

    assignments = [f"{name}={value}" for name, value in entry.env.items()]
    steps = (
        f"mkdir -p {quoted(entry.log.parent)}",
        f"exec >>{quoted(entry.log)} 2>&1",
        f"cd {quoted(entry.folder)} || exit 3",
        f"s={quoted(_secrets_file())}",
        'set -a; [ ! -r "$s" ] || . "$s"',
        f"export {shlex.join(assignments)}",
        f"exec {shlex.join((*entry.gate, *entry.arguments))}",
    )
    return _without(r"[\n\r]", "a crontab", "; ".join(steps))


def _without(pattern: str, target: str, text: str) -> str:
    if found := re.search(pattern, text):
        cause = f"a path holds {found[0]!r}, which {target} cannot carry"
        raise refusal("export", cause, "rename the folder")
    return text


def github(entries: Sequence[Entry]) -> str:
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
        _WRITTEN,
        "# GitHub reads these times as UTC, and may start a run late.",
        "# The runner must be on the machine that wrote this, or see the same paths.",
    )
    return "\n".join([*comments, yaml.safe_dump(workflow, sort_keys=False, width=math.inf)])


def _github_cron(entry: Entry) -> str:
    """GitHub has no weekday 7."""
    *fields, weekday = entry.cron.split()
    if "7" in weekday:
        days = {day % 7 for day in CronSim(entry.cron, datetime.now()).weekdays if type(day) is int}
        weekday = ",".join(map(str, sorted(days)))
    return " ".join([*fields, weekday])


def _job(entry: Entry) -> dict[str, object]:
    gate, out = shlex.join(entry.gate), f"$RUNNER_TEMP/{_REPORTS}"
    _without(r"\$\{\{", "a workflow", " ".join((gate, str(entry.folder), *entry.env.values())))
    secrets = {name: f"${{{{ secrets.{name} }}}}" for name in entry.secrets}
    run = f'exec {gate} {shlex.join(entry.arguments)} --junit "{out}/junit.xml"'
    upload = {"name": f"{_REPORTS}-{entry.name}", "path": f"${{{{ runner.temp }}}}/{_REPORTS}"}
    timed = f"github.event.schedule == '{_github_cron(entry)}'"
    return {
        "if": f"{timed} || inputs.schedule == '{entry.name}'",
        "runs-on": "self-hosted",
        "timeout-minutes": math.ceil(min(entry.seconds / 60, _LONGEST_GITHUB_JOB)),
        "concurrency": {"group": f"gate-{entry.name}-{entry.cluster}", "cancel-in-progress": False},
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


EXPORTERS: dict[str, Callable[[Sequence[Entry]], str]] = {
    "cron": cron,
    "scrontab": scrontab,
    "github": github,
}

"""Writes the folder's settings.sh, and the head of its batch script."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gate.containers.launch import runtime_of
from gate.core.durations import parse_duration
from gate.core.plan import Plan
from gate.core.rundir import RunFolder
from gate.job.allocation import SHAPE_A_STEP
from gate.job.command import tasks_and_mpi
from gate.job.protocol import srun_options
from gate.run.reproduce import bash
from gate.run.reproduce.bash import comment
from gate.run.reproduce.contents import PackedSide
from gate.run.reproduce.launches import GATE_PYTHON, LaunchWriter
from gate.run.reproduce.secrets import Secrets
from gate.slurm.options import MEMORY, apply_options
from gate.slurm.script import directives, read_directives
from gate.store.home import Home
from gate.verdict.own_figures import result_files

PAIRS = 2
# They hold for one night or one person.
_NOT_HANDED_OVER = ("--begin", "--deadline", "--dependency", "--hold", "--mail-", "--comment")
# By log format: the words before each step's figure, or else the lines that show the speed.
_STEP_FIGURES = {
    "megatron": r"elapsed time per iteration \(ms\): *",
    "maxtext": "Tokens/s/device: *",
    "torchtitan": "[tw]ps: *",
    "nemo": "train_step_timing( in s)?: *",
}
_FIGURE_LINES = {
    "serving": "token throughput",
    "collectives": "^ *[0-9]+: +[0-9]+ +[0-9]+ +[a-z]|Avg bus bandwidth",
    "madengine": "performance: |train_samples_per_second",
}


def write_directives(plan: Plan, source: RunFolder, secrets: Secrets) -> list[str]:
    """Return the run's request for any nodes, with the time and the memory that Slurm allowed."""
    job = plan.job
    with suppress(OSError):  # it was never submitted
        granted = read_directives((source.attempt(1) / "job.sh").read_text(errors="replace"))
        job = apply_options(job, {k: v for k, v in granted.items() if k in ("time", *MEMORY)})
    options = (o for o in job.options if not o.startswith(_NOT_HANDED_OVER))
    job = replace(
        job,
        nodelist=(),
        exclude=(),
        reservation=None,
        time_min=None,
        options=tuple(option for option in options if not secrets.are_in(option)),
    )
    return directives(job, f"reproduce-{plan.workload}")


def write_settings(
    writer: LaunchWriter,
    sides: Sequence[PackedSide],
    variants: tuple[Sequence[str], Sequence[str]],
    source: RunFolder,
    home: Home,
) -> str:
    """Return settings.sh. `variants` are those to run, and all. The launches must be written."""
    plan, site = writer.plan, writer.plan.site
    scratch = "/var/tmp" if Path(site.scratch).is_relative_to(home.path) else site.scratch
    lines = [
        "# shellcheck shell=bash",
        "# What to run. With NAME=${NAME-...}, a value in sbatch's environment wins.",
        _list("VARIANTS", variants[0]),
        _default("PAIRS", str(PAIRS)),
        _default("LAUNCH_SECONDS", str(round(_launch_seconds(plan, source))), "then it has hung"),
        "",
        "# The cluster.",
        _default("NODE_SCRATCH", scratch, "on each node's own disk"),
        _default("SHARED_SCRATCH", site.shared_scratch or "", "for all nodes; else in results/"),
        _default("INTERFACE", site.interface or "", "where the first node is reached"),
        _list("BEFORE_LAUNCH", writer.secrets.replace_in(site.before_launch)),
        *_python(plan),
        *(_containers(writer) if any(side.image for side in sides) else ()),
        "",
        "# Files of the workload that are not in files/, and where the nodes find them.",
        _table("PRIVATE_FILES", writer.files.private),
        _table("LARGE_FILES", writer.files.large),
        "",
        "# The rest follows from the run.",
        *_fixed(plan, variants[1], writer.secrets),
        *(f"{s.side.upper()}_HASHES={shlex.quote(' '.join(s.hashes))}" for s in sides),
    ]
    return "\n".join([*lines, ""])


def _launch_seconds(plan: Plan, source: RunFolder) -> float:
    longest = max((launch.seconds for launch in source.launches() if launch.counts), default=0)
    if longest:
        return 2 * longest + plan.deadlines.startup
    return min(plan.deadlines.launch or 4 * 3600, parse_duration(plan.job.time_limit))


def _python(plan: Plan) -> list[str]:
    if not (python := plan.recipes[0].env.get(GATE_PYTHON)):
        return []
    return [
        _default("PYTHON", python, "with the workload's packages"),
        'command -v "$PYTHON" >/dev/null || PYTHON=python3',
    ]


def _containers(writer: LaunchWriter) -> list[str]:
    site, mounts = writer.plan.site, writer.site_paths
    lines = [_list("RUNTIME", writer.secrets.replace_in(runtime_of(site).command))]
    lines += [_default(name, m.source, f"seen at {m.target}") for name, m in mounts.items()]
    if site.verbs:
        lines += [
            _default("VERBS_DRIVER", site.verbs.driver, "of the nodes' RDMA ports"),
            _list("VERBS_LIBRARIES", site.verbs.libraries),
            _list("MOUNTED", [mount.target for mount in mounts.values()]),
        ]
    return lines


def _fixed(plan: Plan, variants: Sequence[str], secrets: Secrets) -> list[str]:
    launcher, (tasks, mpi) = plan.launcher, tasks_and_mpi(plan)
    values = {
        "NODES": plan.job.nodes,
        "TASKS_PER_NODE": tasks,
        # A suite exits 1 whenever a test fails.
        "STOP_WITH_OTHERS": "no" if launcher.log_format == "junit" else "yes",
        "STEP_FIGURE": _STEP_FIGURES.get(launcher.log_format, ""),
        "FIGURE_LINES": _FIGURE_LINES.get(launcher.log_format, "."),
        "FIGURES_IN": launcher.results or "",
        "SHAPE_A_STEP": SHAPE_A_STEP.pattern,
    }
    return [
        _list("ALL_VARIANTS", variants),
        _list("PATTERNS", [metric.pattern for metric in launcher.metrics if metric.pattern]),
        _list("RESULT_FILES", result_files(launcher)),
        _list("SECRETS", plan.site.secrets),
        _list("REQUIRED", list(secrets.places)),
        _list("SRUN", srun_options(plan.job.nodes, tasks, mpi)),
        _list("ONE_TASK_A_NODE", srun_options(plan.job.nodes, 1, "none")),
        *(f"{name}={shlex.quote(str(value))}" for name, value in values.items()),
    ]


def _default(name: str, value: str, meaning: str = "") -> str:
    line = f"{name}=${{{name}-{shlex.quote(value) if value else ''}}}"
    return f"{line}  {comment(meaning)}" if meaning else line


def _list(name: str, words: Sequence[str]) -> str:
    return f"{name}=({bash.join(words)})"


def _table(name: str, rows: dict[str, str]) -> str:
    cells = (f"\n    [{shlex.quote(key)}]={shlex.quote(value)}" for key, value in rows.items())
    return f"declare -A {name}=({''.join(cells)}" + ("\n)" if rows else ")")

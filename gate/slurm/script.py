"""Writes a job's script, and reads its directives back."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from gate.core.errors import input_error
from gate.core.plan import JobRequest
from gate.slurm.options import GPUS, MEMORY, own_options

LOG_NAME = "slurm.log"

_DIRECTIVE = "#SBATCH --"
_PLAIN = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
# srun knows none of sbatch's own options, and the last two would give it other tasks.
_NOT_FOR_ONE_TASK = (
    *("no-requeue", "kill-on-invalid-dep", "wait-all-nodes", "batch", "ignore-pbs", "parsable"),
    *("ntasks", "input"),
)
# Only the step's first task runs the command, and finds what a batch job would.
_AS_A_JOB = (
    '[ "$SLURM_PROCID" = 0 ] || exit 0; '
    'export SLURM_JOB_NAME="$0" SLURM_JOB_NODELIST="$SLURM_STEP_NODELIST"; exec "$@"'
)


def job_script(request: JobRequest, name: str, folder: Path, command: Sequence[str]) -> str:
    """Return the batch script that runs `command` in `folder`, an absolute path, and logs there."""
    if request.held_job:
        return _step_script(request, name, folder, command)
    # Slurm reads the output's path as a pattern, in which newer releases drop every backslash.
    slurm_can_log = "\\" not in str(folder)
    output = str(folder / LOG_NAME).replace("%", "%%") if slurm_can_log else "/dev/null"
    header = directives(request, name, chdir=str(folder), output=output)
    redirection = "" if slurm_can_log else f" >{LOG_NAME} 2>&1"
    return "\n".join(["#!/bin/sh", *header, f"exec {_shell_words(command)}{redirection}", ""])


def directives(request: JobRequest, name: str, **more: str) -> list[str]:
    """Return the `#SBATCH` lines of a request."""
    options = {**_options(request, name), **more, "export": "ALL"}
    return [_directive(option, value) for option, value in options.items() if value]


def one_task_command(request: JobRequest, name: str, terminal: bool) -> list[str]:
    """Return the srun that gives one task a whole node, in a new job or the user's allocation."""
    options = _options(request, name)
    if request.held_job:
        kept = {key: options[key] for key in ("job-name", "nodes", "nodelist", "time")}
        options = {"jobid": request.held_job, **kept, "overlap": True}
    options = {k: v for k, v in options.items() if v and not k.startswith(_NOT_FOR_ONE_TASK)}
    options |= {"ntasks": 1, "mpi": "none", "cpu-bind": "none", "export": "ALL", "chdir": "/"}
    words = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    return ["srun", *words, "--pty" if terminal else "--unbuffered"]


def _options(request: JobRequest, name: str) -> dict[str, str | int | None]:
    """Return a new job's options by name. One whose value is empty is not to be given."""
    own = own_options(request)
    return {
        "job-name": name,
        "nodes": request.nodes,
        "exclusive": request.exclusive,
        "no-requeue": True,
        "time": request.time_limit,
        "time-min": request.time_min,
        # All of it: an exclusive job gets every core, but only the memory that it asks for.
        "mem": None if own.keys() & MEMORY else "0",
        "gres": _gres(request, own.pop("gres", None), bool(own.keys() & GPUS)),
        "partition": ",".join(request.partitions),
        "account": request.account,
        "qos": request.qos,
        "constraint": request.constraint,
        "reservation": request.reservation,
        "nodelist": ",".join(request.nodelist),
        "exclude": ",".join(request.exclude),
        **{option: True if value is None else value for option, value in own.items()},
    }


def _gres(request: JobRequest, own: str | None, has_gpus: bool) -> str:
    """Return the site's own GRES, with the GPUs unless the site asks for those its own way."""
    names = own.split(",") if own else []
    has_gpus = has_gpus or any(re.match(r"(gres[:/])?gpu(:|$)", name) for name in names)
    gpus = [f"gpu:{request.gpus_per_node}"] if request.gpus_per_node and not has_gpus else []
    return ",".join([*gpus, *names])


def _step_script(request: JobRequest, name: str, folder: Path, command: Sequence[str]) -> str:
    """Return the script that runs `command` in the user's allocation: see `slurm/held.py`."""
    srun = [
        *("srun", f"--jobid={request.held_job}", f"--job-name={name}"),
        *(f"--nodes={request.nodes}", f"--ntasks={request.nodes}", "--ntasks-per-node=1"),
        *([f"--nodelist={','.join(request.nodelist)}"] if request.nodelist else []),
        *("--overlap", "--wait=0", "--mpi=none", "--cpu-bind=none"),
        *("--export=ALL", f"--chdir={folder}"),
    ]
    return f"#!/bin/sh\nexec {_shell_words([*srun, '/bin/sh', '-c', _AS_A_JOB, name, *command])}\n"


def read_directives(script: str) -> dict[str, str]:
    """Return the options of a script that `job_script` wrote; a flag's value is empty."""
    header = takewhile(lambda line: line.startswith(_DIRECTIVE), script.split("\n")[1:])
    options = (shlex.split(line.removeprefix(_DIRECTIVE))[0].partition("=") for line in header)
    return {option: value for option, _, value in options}


def _directive(option: str, value: str | int) -> str:
    if value is True:
        return _DIRECTIVE + option
    text = str(value)
    if re.search(r"[\n\r\0]", text):
        cause = f"Slurm's --{option} cannot hold a line break or a NUL: {text!r}"
        raise input_error("job-script", cause, "take that character out")
    if not _PLAIN.fullmatch(text):
        # Unlike a shell, sbatch expands nothing, and honours a backslash within any quotes.
        text = '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
    return f"{_DIRECTIVE}{option}={text}"


def _shell_words(command: Sequence[str]) -> str:
    if any("\0" in word for word in command):
        raise input_error("job-script", f"a command cannot hold a NUL: {list(command)!r}")
    # sbatch refuses a script with a DOS line break, so an empty quote parts the two characters.
    return shlex.join(command).replace("\r\n", "\r''\n")

"""The optional back end: Slurm's C library, through pyslurm."""

import json
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gate.core.durations import parse_duration, slurm_time
from gate.core.errors import input_error
from gate.slurm import pyslurm_calls
from gate.slurm.commands import Backend
from gate.slurm.script import read_directives
from gate.slurm.types import Job, Node, Partition, read_job, read_node

# pyslurm's own reader of `#SBATCH` lines knows no quoting, and cuts a value at a space or a `#`.
_ATTRIBUTES = {
    "job-name": "name",
    "nodes": "nodes",
    "time": "time_limit",
    "time-min": "time_limit_min",
    "gres": "gres_per_node",
    "partition": "partitions",
    "account": "account",
    "qos": "qos",
    "constraint": "constraints",
    "exclude": "excluded_nodes",
    "nodelist": "required_nodes",
    "reservation": "reservations",
    "mem": "memory_per_node",
    "chdir": "working_directory",
    "output": "standard_output",
}
_FIXED = {"exclusive": "", "no-requeue": "", "export": "ALL"}
_MEM_PER_CPU = 1 << 63
_FIND_PYSLURM = ("PYTHONPATH", "LD_LIBRARY_PATH")
_OR_CLI = "or use the `cli` back end"


class PyslurmBackend(Backend):
    """Asks the controller through pyslurm. Accounting and steps still use the client programs."""

    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        """Raise InputError unless pyslurm is installed, and is of the cluster's release."""
        from importlib import metadata  # slow to import

        super().__init__(env, timeout)
        try:
            installed = metadata.version("pyslurm")
        except metadata.PackageNotFoundError:
            fix = f"pip install 'slurm-gate[pyslurm]', {_OR_CLI}"
            raise input_error("pyslurm", "pyslurm is not installed", fix) from None
        # A library of the wrong release cannot even ask the controller for its version.
        if shutil.which("sinfo", path=self.env.get("PATH")):
            wanted = _release(self.run(["sinfo", "--version"]))
            if wanted != _release(installed):
                cause = f"pyslurm {installed} does not match the cluster's Slurm {wanted}"
                raise input_error("pyslurm", cause, f"install pyslurm {wanted}, {_OR_CLI}")

    def submit(self, script: Path, env: Mapping[str, str]) -> str:
        text = script.read_bytes().decode()  # Reading it as text would change a carriage return.
        options = read_directives(text)
        if any(k not in _ATTRIBUTES and _FIXED.get(k) != v for k, v in options.items()):
            return super().submit(script, env)  # only sbatch knows every option of a site's
        description: dict[str, object] = {
            name: options[option] for option, name in _ATTRIBUTES.items() if option in options
        }
        # pyslurm fails on a bare number of minutes.
        for option in ("time", "time-min"):
            if option in options:
                description[_ATTRIBUTES[option]] = slurm_time(parse_duration(options[option]))
        if options.get("mem") == "0":
            # pyslurm takes 0 for unset. Slurm reads the bare flag for "per CPU" as --mem=0.
            description |= {"memory_per_node": None, "memory_per_cpu": _MEM_PER_CPU}
        description |= {
            "script": text,
            "ntasks": int(options.get("nodes", 1)),
            "is_requeueable": "no-requeue" not in options,
            "resource_sharing": "no" if "exclusive" in options else None,
        }
        # The values travel in the environment, since any user can read a command line.
        loader = {name: self.env[name] for name in _FIND_PYSLURM if name in self.env}
        return str(self._call("submit", json.dumps(description), *env, env={**loader, **env}))

    def queue(self, job_id: str | None = None) -> list[Job]:
        return [read_job(*_texts(row)) for row in self._call("queue", job_id or "")]

    def cancel(self, job_id: str) -> None:
        self._call("cancel", job_id)

    def nodes(self) -> list[Node]:
        return [read_node(*_texts(row)) for row in self._call("nodes")]

    def partitions(self) -> list[Partition]:
        return [
            Partition(name, default, parse_duration(str(minutes)), state == "UP")
            for name, default, minutes, state in self._call("partitions")
        ]

    def version(self) -> str:
        return str(self._call("version"))

    def _call(self, *arguments: str, env: Mapping[str, str] | None = None) -> Any:
        """Make one call in a process of its own, which is logged like any client's."""
        return json.loads(self.run([sys.executable, "-P", pyslurm_calls.__file__, *arguments], env))


def _release(version: str) -> str:
    """Return a version's release in Slurm's spelling: pyslurm calls 25.05 "25.5"."""
    found = re.search(r"(\d+)\.(\d+)", version)
    return f"{found[1]}.{found[2]:0>2}" if found else version.strip()


def _texts(row: list[object]) -> list[str]:
    return ["" if value is None else str(value) for value in row]

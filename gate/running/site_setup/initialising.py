"""`gate init`: a commented gate.yaml."""

from __future__ import annotations

import math
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from gate.allocation.node.devices import port_states
from gate.model.errors import GateError, refusal
from gate.model.job import SlurmAccess
from gate.model.storage import write_bytes
from gate.records.home import Home
from gate.running.site_setup.finding_slurm import located
from gate.running.site_setup.surveying import (
    Setting,
    fabric_setting,
    runtime_setting,
    slurm_settings,
)
from gate.slurm.connect import connect

_SHIPPED, _LOCAL = "mi355x", "local"
_SUGGESTED = (
    Setting("scratch", None, "On each node's own disk, and seen by the runtime. Unset: /var/tmp."),
    Setting("models", None, "The shared folder of model weights, which serving workloads need."),
    Setting("python", None, "Python 3.9 or newer on the compute nodes. Unset: python3."),
    Setting("refused_options", None, "What the site's runtime refuses, such as [--privileged]."),
)
_HEAD = "# Written by `gate init`. Look at each GUESS, and then try it all with `gate doctor`."
_FOOT = """
# Where a bare `gate run WORKLOAD` and the schedules find their candidate:
# builds:
#   candidate: lib:/shared/rccl/YYYYMMDD/rccl_lib_gfx950.tar.zst
"""


@dataclass(frozen=True)
class Written:
    file: str
    cluster: str
    settings: dict[str, object]
    guesses: dict[str, str]  # by key, each with its reason


def initialise(file: Path, home: Home, name: str | None, force: bool) -> Written:
    name = _SHIPPED if name is None else name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        fix = "use letters, digits, dots, hyphens and underscores"
        raise refusal("cluster", f"`{name}` cannot be a cluster's name", fix)
    if os.path.lexists(file) and not force:
        raise refusal("init", f"{file} exists", "add --force to replace it")
    if file.is_dir() or not file.parent.is_dir():
        raise refusal("init", f"{file} is not a file in an existing folder", "correct --config")
    embedded = Setting("embedded", True, "A private Slurm on this machine, for scaled-down runs.")
    settings = [embedded] if name == _LOCAL else _surveyed(name, home)
    write_bytes(file.resolve(), site_text(name, settings).encode())
    values = {setting.key: setting.value for setting in settings if setting.value is not None}
    return Written(str(file), name, values, {s.key: s.reason for s in settings if s.guess})


def _surveyed(name: str, home: Home) -> list[Setting]:
    try:
        with connect(located(SlurmAccess()), home.path) as slurm:
            reported = slurm_settings(slurm.nodes(), slurm.partitions(), slurm.accounts())
    except GateError as error:
        advice = "Run it on a Slurm login node, or use `gate init --cluster local`"
        raise GateError(error.kind, f"{error}. Nothing was written. {advice}") from error
    settings = []
    if name != _SHIPPED:
        settings.append(Setting("extends", _SHIPPED, "The defaults for a cluster with GPUs."))
    if conf := os.environ.get("SLURM_CONF"):
        reason = "From SLURM_CONF, which a scheduled run may lack."
        settings.append(Setting("slurm_conf", str(Path(conf).absolute()), reason))
    return [*settings, *reported, runtime_setting(), fabric_setting(port_states()), *_SUGGESTED]


def site_text(name: str, settings: Sequence[Setting]) -> str:
    body = [f"    {line}" for setting in settings for line in _lines(setting)]
    head = [_HEAD, f"default_cluster: {_flow(name)}", "clusters:", f"  {_flow(name)}:"]
    return "\n".join([*head, *body, _FOOT])


def _lines(setting: Setting) -> Iterator[str]:
    reason = f"GUESS: {setting.reason}" if setting.guess else setting.reason
    yield from (f"# {line}" for line in textwrap.wrap(reason, 92))
    yield f"# {setting.key}:" if setting.value is None else f"{setting.key}: {_flow(setting.value)}"


def _flow(value: object) -> str:
    """In a list, so that YAML writes one line and no end-of-document mark."""
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=math.inf)[1:-2]

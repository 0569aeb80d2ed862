"""Finds Slurm's configuration. A client that has none would ask DNS for a controller."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace
from pathlib import Path

from gate.model.errors import GateError
from gate.model.job import SlurmAccess

_USUAL_PLACES = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/usr/local/etc")


def located(access: SlurmAccess) -> SlurmAccess:
    if access.local or access.conf or any(map(os.environ.get, ("SLURM_CONF", "SLURM_CONF_SERVER"))):
        return access
    client = shutil.which("sinfo")
    if not client:
        raise GateError("cluster", "this host has no Slurm: sinfo is not on PATH")
    places = [*map(Path, _USUAL_PLACES), Path(client).resolve().parents[1] / "etc"]
    found = [place / "slurm.conf" for place in places if (place / "slurm.conf").is_file()]
    if not found:
        where = ", ".join(map(str, dict.fromkeys(places)))
        unset = "SLURM_CONF and SLURM_CONF_SERVER are not set"
        raise GateError("cluster", f"this host has no Slurm: {unset}, and {where} lack slurm.conf")
    return replace(access, conf=str(found[0]))

"""Opens a cluster's Slurm."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from gate.model.errors import GateError, refusal
from gate.model.job import SlurmAccess
from gate.slurm import local
from gate.slurm.backend import Backend, Patience, Slurm
from gate.slurm.clients import Clients
from gate.slurm.controller import Controller
from gate.slurm.environment import client_environment
from gate.slurm.local.stopped import Stopped

BACKENDS = {"cli": "gate.slurm.cli", "pyslurm": "gate.slurm.pyslurm_backend"}


@contextmanager
def connect(
    access: SlurmAccess, home: Path, start: bool = True, patience: Patience | None = None
) -> Iterator[Slurm]:
    """The local cluster of `home` lives while this is open; `start=False` only joins one."""
    backend = _backend(access.backend)
    patience = patience or Patience()
    if not access.local:
        yield _controller(backend, {**access.env, **_site_conf(access)}, patience)
        return
    with local.lease(home, start, access.env.get("PATH")) as cluster:
        if cluster is None:
            yield Stopped()
        else:
            env = {**access.env, "SLURM_CONF": cluster.conf}
            yield _controller(backend, env, patience, cluster.notices)


def _backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise refusal("slurm-backend", f"no back end {name!r}", f"use {' or '.join(BACKENDS)}")
    backend: Backend = import_module(BACKENDS[name]).BACKEND
    return backend


def _site_conf(access: SlurmAccess) -> dict[str, str]:
    conf = access.conf or access.env.get("SLURM_CONF") or os.environ.get("SLURM_CONF")
    if not conf:
        return {}
    if not os.access(conf, os.R_OK):
        # Slurm's clients would wait a minute for it to appear.
        raise GateError("cluster", f"cannot read Slurm's configuration, {conf}")
    return {"SLURM_CONF": str(Path(conf).absolute())}


def _controller(
    backend: Backend, env: Mapping[str, str], patience: Patience, notices: Sequence[str] = ()
) -> Controller:
    clients = Clients({**client_environment(os.environ), **env}, patience.call)
    backend.check(clients)
    return Controller(backend, clients, patience, env, notices)

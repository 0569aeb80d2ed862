"""What `gate doctor` checks from the submit host."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial

from gate.allocation.doctor.records import OK, SKIPPED, Check, tried
from gate.config.cluster import Cluster
from gate.model.durations import spoken
from gate.model.errors import GateError
from gate.records.home import Home
from gate.slurm.backend import Slurm


def host_checks(cluster: Cluster, home: Home) -> Iterator[Check]:
    yield tried("home", partial(_home, home))
    if cluster.on_cpu:
        return
    yield tried("git", _git)
    for name in cluster.secrets:
        if os.environ.get(name):
            yield Check("secrets", OK, f"{name} is set")
        else:
            yield Check("secrets", SKIPPED, f"{name} is not set; some workloads need it")


def _home(home: Home) -> str:
    home.path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home.path, buffering=0) as probe:
        probe.write(bytes(4096))
        os.fsync(probe.fileno())
    return f"{home.path} is writable"


def _git() -> str:
    if not shutil.which("git"):
        raise GateError("source", "git is not on PATH")
    return "git is there to fetch the launch scripts"


def slurm_checks(cluster: Cluster, slurm: Slurm) -> Iterator[Check]:
    yield Check("slurm", OK, "; ".join((f"Slurm {slurm.version()} answers", *slurm.notices)))
    if cluster.partitions:
        yield tried("partitions", partial(_partitions, cluster.partitions, slurm))
    if cluster.account or cluster.qos:
        yield tried("account", partial(_account, cluster, slurm))


def _partitions(wanted: Sequence[str], slurm: Slurm) -> str:
    known = {partition.name: partition for partition in slurm.partitions()}
    if missing := [name for name in wanted if name not in known]:
        raise GateError("cluster", f"no partition is {missing[0]}; Slurm has {', '.join(known)}")
    if not any(known[name].up for name in wanted):
        raise GateError("cluster", f"{', '.join(wanted)}: not up")
    limits = {name: known[name].max_seconds for name in wanted}
    return ", ".join(
        name if limit == float("inf") else f"{name} (jobs of up to {spoken(limit)})"
        for name, limit in limits.items()
    )


def _account(cluster: Cluster, slurm: Slurm) -> str:
    accounts = {account.name: account.qos for account in slurm.accounts()}
    if not accounts:
        return "Slurm lists no accounts, so the job will show whether it accepts this one"
    if cluster.account and cluster.account.lower() not in accounts:
        raise GateError("cluster", f"{cluster.account} is not among yours: {', '.join(accounts)}")
    listed = (f"{name} (QOS {', '.join(qos) or 'unlisted'})" for name, qos in accounts.items())
    return f"yours: {', '.join(listed)}"

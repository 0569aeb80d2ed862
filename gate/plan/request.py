"""What a user or a schedule asks for, and a cluster's settings in the form that a plan holds."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gate.config.site import Cluster
from gate.core.durations import slurm_time
from gate.core.plan import Image, JobRequest, NodeSite, SlurmAccess
from gate.core.tracing import declare_secrets
from gate.store.home import Accepted, Home


@dataclass(frozen=True)
class PinnedCandidate:
    """A candidate as it was at one moment, whatever has landed under its name since."""

    specs: tuple[str, ...]  # as given; with none, the baseline runs against itself
    pinned: tuple[str, ...]
    image: Image | None = None
    made: float | None = None
    judged_on: dict[str, str] = field(default_factory=dict)  # as in Build


@dataclass(frozen=True)
class Request:
    """One run, as it was asked for. What is left empty comes from the site and the workload."""

    workload: str  # a name or a path
    cluster: str | None = None
    baseline: tuple[str, ...] = ()
    candidate: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    nodes: int | None = None
    schedule: str | None = None
    budget: float | None = None  # seconds for all attempts, queue included
    bisect: tuple[tuple[str, ...], ...] = ()  # builds after the baseline, in order
    held: PinnedCandidate | None = None  # a schedule's candidate
    # By workload, what was accepted when the schedule started; None if nothing was.
    held_baselines: dict[str, Accepted | None] = field(default_factory=dict)


def slurm_access(cluster: Cluster, root: Path) -> SlurmAccess:
    """Return how to reach the cluster's Slurm. A relative `slurm_conf` starts at `root`."""
    conf = str(root / cluster.slurm_conf) if cluster.slurm_conf else None
    return SlurmAccess(cluster.embedded, cluster.backend, conf)


def job_request(
    cluster: Cluster, nodes: int, gpus_per_node: int, limit: float, least: float | None = None
) -> JobRequest:
    """Return what to ask of Slurm: `limit` seconds, or as few as `least` if that starts sooner."""
    return JobRequest(
        nodes=nodes,
        time_limit=slurm_time(limit),
        time_min=slurm_time(min(least, limit)) if least else None,
        gpus_per_node=gpus_per_node if cluster.gres else None,
        partitions=cluster.partitions,
        account=cluster.account,
        qos=cluster.qos,
        constraint=cluster.constraint,
        exclude=cluster.exclude,
    )


def node_site(cluster: Cluster, home: Home, secrets: Sequence[str] = ()) -> NodeSite:
    """Return the settings that the nodes need, and keep the secrets' values out of the log."""
    here = cluster.embedded
    names = tuple(dict.fromkeys((*cluster.secrets, *secrets)))
    declare_secrets(names)
    return NodeSite(
        python=cluster.python or (sys.executable if here else "python3"),
        # /tmp is often a job's own, which Docker's daemon cannot see.
        scratch=cluster.scratch or (str(home.path / "scratch") if here else "/var/tmp"),
        shared_cache=str(home.cache),
        shared_scratch=cluster.shared_scratch,
        runtime=cluster.runtime,
        runtime_command=cluster.runtime_command,
        runtime_options=cluster.runtime_options,
        refused_options=cluster.refused_options,
        builder_command=cluster.builder_command,
        insecure_registries=cluster.insecure_registries,
        gpu_vendor=cluster.gpu_vendor,
        fabric_ports=cluster.fabric.ports,
        interface=cluster.fabric.interface,
        min_free_bytes=cluster.min_free_disk,
        checks=cluster.checks,
        before_launch=cluster.before_launch,
        keep_images_seconds=cluster.keep_images,
        on_hang=cluster.on_hang,
        heartbeat_seconds=cluster.heartbeat_timeout,
        secrets=names,
        mpi=cluster.mpi,
    )

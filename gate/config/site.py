"""`gate.yaml`: a site's clusters, build sources, schedules and notifications."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gate.config.catalog import shipped
from gate.config.cluster import Cluster, is_secret
from gate.config.schema import conform, convert, nearest
from gate.config.yamlfile import Document, overlay, read_yaml
from gate.model.errors import InputError, refusal
from gate.model.storage import decode

FILE_NAME = "gate.yaml"


@dataclass(frozen=True)
class BuildSources:
    candidate: tuple[str, ...] = ()
    workloads: dict[str, tuple[str, ...]] = field(default_factory=dict)
    max_age: float | None = None


@dataclass(frozen=True)
class Leg:
    workload: str | None = None
    tag: str | None = None
    nodes: int | None = None
    budget: float | None = None  # seconds for the queue, the job and the reserve


@dataclass(frozen=True)
class Schedule:
    cron: str | None = None
    cluster: str | None = None
    candidate: tuple[str, ...] = ()
    legs: tuple[Leg, ...] = ()


@dataclass(frozen=True)
class Notification:
    url: str | None = field(default=None, repr=False)  # a secret
    url_env: str | None = None
    when: tuple[str, ...] = ()  # verdicts; empty means all


@dataclass(frozen=True)
class Site:
    document: Document
    root: Path  # holds workloads/ and baselines/accepted/
    file: Path | None
    default_cluster: str | None = None
    clusters: dict[str, Cluster] = field(default_factory=dict)
    builds: BuildSources = BuildSources()
    schedules: dict[str, Schedule] = field(default_factory=dict)
    notifications: tuple[Notification, ...] = ()

    def cluster(self, name: str | None, otherwise: str | None = None) -> Cluster:
        """The one named, or else the site's default or only cluster."""
        own = [cluster.name for cluster in self.clusters.values() if cluster.configured]
        name = name or self.default_cluster or (own[0] if len(own) == 1 else otherwise)
        if name in self.clusters:
            return self.clusters[name]
        if name:
            raise refusal("cluster", f"no cluster is called `{name}`", nearest(name, self.clusters))
        if own:
            cause = f"{self.file} has several clusters: {', '.join(own)}"
            raise refusal("cluster", cause, "name one with --cluster, or set `default_cluster`")
        raise refusal(
            "cluster",
            "no cluster is named or configured",
            "run `gate init` on your Slurm login node, or add `--cluster local` "
            "for a scaled-down run on this machine's CPU",
        )


def site_file(given: Path | None) -> Path:
    return Path(given or os.environ.get("GATE_CONFIG") or FILE_NAME).expanduser().absolute()


def load_site(given: Path | None = None) -> Site:
    """What is wrong with the file is in `document.findings`."""
    defaults = read_yaml(shipped("site.yaml"))
    convert(defaults, "site")
    file = site_file(given)
    present = bool(given or os.environ.get("GATE_CONFIG")) or file.exists()
    own = read_yaml(file) if present else Document(file)
    if present:
        conform(own, "site")
    data = overlay(defaults.data, own.data)
    document = Document(file, data, defaults.places | own.places, own.findings)
    clusters = {
        name: {
            **_extended(document, name, ()),
            "name": name,
            "configured": name in (own.data.get("clusters") or {}),
        }
        for name in data.get("clusters", {})
    }
    default = data.get("default_cluster")
    if default and default not in clusters:
        cause = f"no cluster is called `{default}`"
        document.report(("default_cluster",), "cluster", cause, nearest(default, clusters))
    located = {"document": document, "root": file.parent, "file": file if present else None}
    site = decode(Site, data | located | {"clusters": clusters})
    for cluster in site.clusters.values():
        _report_secrets(document, cluster)
    return site


def _report_secrets(document: Document, cluster: Cluster) -> None:
    for name in cluster.env:
        if is_secret(name, cluster.secrets):
            cause = f"{name} is a secret, and a cluster's `env` goes into every record"
            fix = "export it in the shell, and list it under `secrets`"
            document.report(("clusters", cluster.name, "env", name), "variables", cause, fix)


def sound_site(given: Path | None = None) -> Site:
    site = load_site(given)
    if site.document.findings:
        raise InputError(*site.document.findings)
    return site


def _extended(document: Document, name: str, children: tuple[str, ...]) -> dict[str, Any]:
    clusters = document.data["clusters"]
    own: dict[str, Any] = clusters[name]
    parent = own.get("extends")
    if parent in (None, name):
        return own
    if parent in clusters and parent not in children:
        return overlay(_extended(document, parent, (*children, name)), own)
    if parent in clusters:
        cause, fix = f"`extends: {parent}` goes in a circle", "remove one `extends`"
    else:
        cause, fix = f"no cluster is called `{parent}`", nearest(parent, clusters)
    document.report(("clusters", name, "extends"), "extends", cause, fix)
    return own

"""Reads `gate.yaml`: a site's clusters, build sources, schedules and notifications."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gate.config.fabric import Fabric
from gate.config.loader import Document, conform, convert, overlay, read_yaml, suggest
from gate.config.workload import shipped_path, workload_files
from gate.core.errors import InputError, input_error
from gate.core.rundir import decode
from gate.core.secrets import carries_secret, is_secret_name

FILE_NAME = "gate.yaml"
_HIDE = "hide_workloads"


@dataclass(frozen=True)
class Gpu:
    architecture: str
    peak_tflops: dict[str, float]  # dense, by precision: the vendors' figures


GPUS = {
    "MI355X": Gpu("gfx950", {"BF16": 2516.6, "FP8": 5033.2}),
    "MI350X": Gpu("gfx950", {}),
    "MI325X": Gpu("gfx942", {"BF16": 1307.4, "FP8": 2614.9}),
    "MI300X": Gpu("gfx942", {"BF16": 1307.4, "FP8": 2614.9}),
    "H100": Gpu("sm90", {"BF16": 989.4, "FP8": 1978.9}),
}


@dataclass(frozen=True)
class Cluster:
    """Where a workload runs. The schema describes each key, and times are in seconds."""

    name: str
    configured: bool = True  # False for a shipped cluster that no site has added to
    embedded: bool = False
    backend: str = "cli"
    slurm_conf: str | None = None
    partitions: tuple[str, ...] = ()
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    exclude: tuple[str, ...] = ()
    sbatch_options: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    gres: bool = True
    gpu: str = "unknown"
    architecture: str | None = None
    peak_tflops: dict[str, float] = field(default_factory=dict)
    gpus_per_node: int = 8
    runtime: str | None = None
    runtime_command: tuple[str, ...] = ()
    runtime_options: tuple[str, ...] = ()
    refused_options: tuple[str, ...] = ()
    builder_command: tuple[str, ...] = ()
    insecure_registries: tuple[str, ...] = ()
    devices: tuple[str, ...] | None = None
    mpi: str = "pmix"
    fabric: Fabric = field(default_factory=lambda: Fabric("none"))
    mounts: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ("HF_TOKEN",)
    scratch: str | None = None
    shared_scratch: str | None = None
    models: str | None = None
    python: str | None = None
    min_free_disk: int = 1 << 30
    log_cap: int = 64 << 20
    checks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    before_launch: tuple[str, ...] = ()
    keep_images: float = 10 * 86400
    on_hang: tuple[str, ...] = ()
    waivers: dict[str, str] = field(default_factory=dict)
    startup_timeout: float = 3600
    stall_floor: float = 300
    teardown_timeout: float = 300
    controller_timeout: float = 300
    heartbeat_timeout: float = 30
    closing_time: float = 120
    queue_budget: float = 4 * 3600
    max_attempts: int = 3

    @property
    def on_cpu(self) -> bool:
        return self.gpu.upper() == "CPU"

    @property
    def gpu_architecture(self) -> str:
        known = GPUS.get(self.gpu.upper())
        return self.architecture or (known.architecture if known else self.gpu.lower())

    @property
    def gpu_vendor(self) -> str | None:
        architecture = self.gpu_architecture
        if architecture.startswith("gfx"):
            return "amd"
        return "nvidia" if architecture.startswith("sm") else None

    def peak(self, precision: str) -> float | None:
        """Return one GPU's peak TFLOP/s at this precision, if it is known."""
        known = GPUS.get(self.gpu.upper())
        return ((known.peak_tflops if known else {}) | self.peak_tflops).get(precision)

    @property
    def has_fabric(self) -> bool:
        return self.fabric.preset != "none"


@dataclass(frozen=True)
class BuildSources:
    """Where a bare `gate run` and the schedules find their candidate."""

    candidate: tuple[str, ...] = ()
    workloads: dict[str, tuple[str, ...]] = field(default_factory=dict)
    max_age: float | None = None
    require_new: bool = False
    commits_url: str | None = None  # with {good} and {bad}
    tokens: dict[str, str] = field(default_factory=dict)  # by host or URL prefix, a variable


@dataclass(frozen=True)
class Leg:
    """One entry of a schedule: a workload, or every workload with a tag."""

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
    """The shipped defaults, with a site's `gate.yaml` over them."""

    document: Document
    root: Path  # holds workloads/ and baselines/accepted/
    file: Path | None
    default_cluster: str | None = None
    clusters: dict[str, Cluster] = field(default_factory=dict)
    builds: BuildSources = BuildSources()
    schedules: dict[str, Schedule] = field(default_factory=dict)
    notifications: tuple[Notification, ...] = ()
    hide_workloads: tuple[str, ...] = ()  # names or patterns

    def hides(self, file: Path) -> bool:
        """Tell whether a workload's file is a shipped one that this site does not use."""
        is_named = any(fnmatch(file.stem, pattern) for pattern in self.hide_workloads)
        return is_named and file.parent == shipped_path("workloads")

    @property
    def workloads(self) -> list[str]:
        """The names of the workloads that are not hidden."""
        return [name for name, file in workload_files(self.root).items() if not self.hides(file)]

    @property
    def own_clusters(self) -> list[Cluster]:
        return [cluster for cluster in self.clusters.values() if cluster.configured]

    def cluster(self, name: str | None, otherwise: str | None = None) -> Cluster:
        """Return the cluster named, or else the site's default or only one."""
        own = [cluster.name for cluster in self.own_clusters]
        name = name or self.default_cluster or (own[0] if len(own) == 1 else otherwise)
        if name in self.clusters:
            return self.clusters[name]
        if name:
            cause = f"no cluster is called `{name}`"
            raise input_error("cluster", cause, suggest(name, self.clusters))
        if own:
            cause = f"{self.file} has several clusters: {', '.join(own)}"
            raise input_error("cluster", cause, "name one with --cluster, or set `default_cluster`")
        raise input_error(
            "cluster",
            "no cluster is named or configured",
            "run `gate init` on your Slurm login node, or add `--cluster local` "
            "for a scaled-down run on this machine's CPU",
        )


def is_secret(name: str, declared: tuple[str, ...], value: str = "") -> bool:
    """Return whether a variable is declared a secret, is named like one, or carries one."""
    return is_secret_name(name, declared) or carries_secret(value, declared)


def site_file(given: Path | None) -> Path:
    """Return the path of `gate.yaml`: as given, from GATE_CONFIG, or in the working folder."""
    return Path(given or os.environ.get("GATE_CONFIG") or FILE_NAME).expanduser().absolute()


def load_site(given: Path | None = None) -> Site:
    """Read the site. What is wrong with its file is left in `document.findings`."""
    defaults = read_yaml(shipped_path("site.yaml"))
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
            **_resolve_extends(document, name, ()),
            "name": name,
            "configured": name in (own.data.get("clusters") or {}),
        }
        for name in data.get("clusters", {})
    }
    default = data.get("default_cluster")
    if default and default not in clusters:
        cause = f"no cluster is called `{default}`"
        document.report(("default_cluster",), "cluster", cause, suggest(default, clusters))
    origin = {"document": document, "root": file.parent, "file": file if present else None}
    _drop_pasted_tokens(document, data.get("builds", {}).get("tokens", {}))
    site = decode(Site, data | origin | {"clusters": clusters})
    for cluster in site.clusters.values():
        _report_secrets(document, cluster)
    return site


def load_site_for_listing(given: Path | None) -> Site:
    """Read only what a site hides, so that no other fault of its file stops a listing."""
    file = site_file(given)
    document = Document(file)
    with suppress(InputError):
        document = read_yaml(file) if file.exists() else document
        document.data = {_HIDE: hidden} if (hidden := document.data.get(_HIDE)) else {}
        if document.data:
            conform(document, "site")
    return decode(Site, document.data | {"document": document, "root": file.parent, "file": file})


def load_valid_site(given: Path | None = None) -> Site:
    """Read the site, and raise InputError if anything is wrong with its file."""
    site = load_site(given)
    if site.document.findings:
        raise InputError(*site.document.findings)
    return site


def _drop_pasted_tokens(document: Document, tokens: dict[str, str]) -> None:
    """Report what is no variable's name. The schema's own finding would quote it."""
    for place, name in list(tokens.items()):
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            del tokens[place]
            cause = f"the token of {place} must be given as a variable's name"
            fix = "export the token, and write that name here, as in GITHUB_TOKEN"
            document.report(("builds", "tokens", place), "variables", cause, fix)


def _report_secrets(document: Document, cluster: Cluster) -> None:
    for name, value in cluster.env.items():
        if is_secret(name, cluster.secrets, str(value)):
            cause = f"{name} is a secret, and a cluster's `env` goes into every record"
            fix = "export it in the shell, and list it under `secrets`"
            document.report(("clusters", cluster.name, "env", name), "variables", cause, fix)


def _resolve_extends(document: Document, name: str, children: tuple[str, ...]) -> dict[str, Any]:
    clusters = document.data["clusters"]
    own: dict[str, Any] = clusters[name]
    parent = own.get("extends")
    if parent in (None, name):
        return own
    if parent in clusters and parent not in children:
        return overlay(_resolve_extends(document, parent, (*children, name)), own)
    if parent in clusters:
        cause, fix = f"`extends: {parent}` goes in a circle", "remove one `extends`"
    else:
        cause, fix = f"no cluster is called `{parent}`", suggest(parent, clusters)
    document.report(("clusters", name, "extends"), "extends", cause, fix)
    return own

"""A workload, as its file and the files that it extends describe it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from gate.config.yamlfile import Document
from gate.model.shape import Shape
from gate.model.storage import decode


@dataclass(frozen=True)
class Source:
    git: str
    commit: str
    folder: str = "."


@dataclass(frozen=True)
class Preparation:
    dockerfile: str
    base_argument: str = "BASE"
    arguments: dict[str, str] = field(default_factory=dict)
    checkout: Source | None = None


@dataclass(frozen=True)
class VariantSettings:
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    precision: str | None = None
    point: str | None = None
    tolerance: float | None = None
    step_time: float | None = None


@dataclass(frozen=True)
class ArchitectureSettings:
    tolerance: float | None = None
    skip: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """The schema describes each key. Times are in seconds."""

    document: Document
    name: str
    description: str = ""
    tags: tuple[str, ...] = ()
    family: str | None = None
    required_nodes: int = 0
    allowed_nodes: tuple[int, ...] = ()
    gpus_per_node: int | None = None
    time_limit: float = 0
    image: str | None = None
    prepare: Preparation | None = None
    source: Source | None = None
    files: str | None = None
    command: tuple[str, ...] = ()
    log_format: str = ""
    steps: int | None = None
    tolerance: float = 0.03
    loss_tolerance: float | None = None
    noise: float | None = None
    max_pairs: int = 5
    cold_start: float = 0
    startup_time: float = 0
    step_time: float | None = None
    launch_time: float | None = None
    startup_timeout: float | None = None
    stall_timeout: float | None = None
    launch_timeout: float | None = None
    env: dict[str, str] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    weights: str | None = None
    model: dict[str, int] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    proofs: tuple[str, ...] = ()
    expectations: str | None = None
    variants: dict[str, VariantSettings] = field(default_factory=dict)
    architectures: dict[str, ArchitectureSettings] = field(default_factory=dict)
    scaled_down: bool = False

    @property
    def shape(self) -> Shape | None:
        return decode(Shape, self.model) if self.model else None

    def beside(self, key: str, path: str) -> Path:
        """A path as the file that set `key` means it."""
        return (self.document.place((key,))[0].parent / Path(path).expanduser()).resolve()

    @property
    def folder(self) -> Path:
        return self.beside("files", self.files) if self.files else self.beside("command", ".")

    @property
    def has_local_form(self) -> bool:
        return "local" in self.document.data

    def local_form(self) -> Workload:
        """The same layout and knobs on the packaged CPU trainer, with no image."""
        data, local = self.document.data, self.document.data["local"]
        for_gpus = ("image", "prepare", "source", "allowed_nodes", "mounts", "variants")
        kept = {key: value for key, value in data.items() if key not in for_gpus}
        added = {key: data.get(key, {}) | local.get(key, {}) for key in ("env", "knobs")}
        return replace(workload_from(self.document, kept | local | added), scaled_down=True)


def workload_from(document: Document, data: dict[str, object]) -> Workload:
    return decode(Workload, {"name": document.file.stem, **data, "document": document})

"""Finds and reads workload files, with their `extends`, expectations and published figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from gate.config.loader import Document, Key, conform, convert, overlay, read_yaml, suggest
from gate.config.metrics import MetricSettings, VariantSettings, scored_variants
from gate.core.durations import slurm_time
from gate.core.errors import Finding, InputError, input_error
from gate.core.records import Expectation
from gate.core.rundir import decode
from gate.core.shape import Shape

_REQUIRED = {
    "name": "name: my-training",
    "required_nodes": "required_nodes: 2",
    "time_limit": 'time_limit: "01:00:00"',
    "command": "command: [bash, train.sh]",
    "log_format": "log_format: megatron",
}
# Not required by the schema, since a file that extends another may change just one of them.
_REQUIRED_WITHIN = {
    "model": "layers hidden ffn heads kv_heads head_size vocabulary sequence",
    "source": "git commit",
    "prepare": "dockerfile",
}
_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Source:
    """A folder of a git repository, at a pinned commit."""

    git: str
    commit: str
    folder: str = "."


@dataclass(frozen=True)
class Preparation:
    """How to build the image that a workload needs on top of its base image."""

    dockerfile: str
    base_argument: str = "BASE"
    arguments: dict[str, str] = field(default_factory=dict)
    checkout: Source | None = None


@dataclass(frozen=True)
class ArchitectureSettings:
    tolerance: float | None = None
    skip: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """A workload file with its parents. The schema describes each key; times are in seconds."""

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
    metrics: dict[str, MetricSettings] = field(default_factory=dict)
    multiple_results: str | None = None
    steps: int | None = None
    tolerance: float = 0.03
    loss_tolerance: float | None = None
    noise: float | None = None
    max_pairs: int = 5
    explain: bool = True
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

    def explain_wrong_scale(self, nodes: int) -> str | None:
        """Say why the workload cannot run on this many nodes, or return None if it can."""
        scales = sorted({self.required_nodes, *self.allowed_nodes})
        if not self.required_nodes or nodes in scales:
            return None
        allowed = " or ".join(map(str, scales))
        return f"{self.name} runs on {allowed} nodes (`required_nodes`), not {nodes}"

    def beside(self, key: str, path: str) -> Path:
        """Resolve a path from the folder of the file that set `key`."""
        return (self.document.place((key,))[0].parent / Path(path).expanduser()).resolve()

    @property
    def folder(self) -> Path:
        """Return the folder that the command runs in a copy of, where there is no `source`."""
        return self.beside("files", self.files) if self.files else self.beside("command", ".")

    @property
    def has_local_form(self) -> bool:
        return "local" in self.document.data

    def local_form(self) -> Workload:
        """Return the same layout and knobs on the packaged CPU trainer, with no image."""
        data, local = self.document.data, self.document.data["local"]
        for_gpus = ("image", "prepare", "source", "allowed_nodes", "mounts", "variants")
        kept = {key: value for key, value in data.items() if key not in for_gpus}
        added = {key: data.get(key, {}) | local.get(key, {}) for key in ("env", "knobs")}
        return replace(_decode_workload(self.document, kept | local | added), scaled_down=True)


def shipped_path(name: str) -> Path:
    """Return the path of a file or folder that is installed with the gate."""
    return Path(str(files("gate") / "shipped" / name)).resolve()


def workload_files(root: Path) -> dict[str, Path]:
    """Return the workload files by name. A site's file hides a shipped one of the same name."""
    return _files_in(shipped_path("workloads")) | _files_in(root / "workloads")


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        path.stem: path
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix in _SUFFIXES and not path.stem.endswith("expectations")
    }


def find_workload(reference: str, root: Path) -> Path:
    """Return the file that a file name, a path or a workload's `name` refers to."""
    known = workload_files(root)
    if reference in known:
        return known[reference]
    if reference.endswith(_SUFFIXES) or "/" in reference or Path(reference).is_file():
        return Path(reference).expanduser()
    for path in _files_in(root / "workloads").values():
        if _stated_name(path) == reference:
            return path
    raise input_error("workload", f"no workload is called `{reference}`", suggest(reference, known))


def _stated_name(path: Path) -> object:
    try:
        return read_yaml(path).data.get("name")
    except InputError:
        return None


def load_workload(path: Path, root: Path, *, trust_shipped: bool = False) -> Workload:
    """Read a workload with its parents. What is wrong with it is left in `document.findings`.

    Only an unreadable file raises. `trust_shipped` spares a listing the import of jsonschema.
    """
    document = _read_with_parents(path, root, (), trust_shipped)
    _drop_incomplete(document, document.data, ())
    _drop_incomplete(document, document.data.get("local", {}), ("local",))
    for key, example in _REQUIRED.items():
        if key not in document.data and not _is_explained(document, key):
            document.report((), "schema", f"`{key}` is missing", f"add a line like `{example}`")
    return _decode_workload(document, document.data)


def _decode_workload(document: Document, data: dict[str, object]) -> Workload:
    return decode(Workload, {"name": document.file.stem, **data, "document": document})


def _drop_incomplete(document: Document, data: dict[str, Any], within: Key) -> None:
    for section, keys in _REQUIRED_WITHIN.items():
        given = data.pop(section, None)
        lacking = [f"`{key}`" for key in keys.split() if key not in (given or {})]
        if not lacking:
            data[section] = given
        elif given:
            cause = f"`{section}` lacks {', '.join(lacking)}"
            document.report((*within, section), "schema", cause, "add what is lacking")


def _is_explained(document: Document, key: str) -> bool:
    """Return whether a wrong value, a misspelt key or a lost parent explains a missing key."""
    return any(
        f"`{key}`" in finding.cause + finding.fix or finding.rule == "extends"
        for finding in document.findings
    )


def _read_with_parents(path: Path, root: Path, children: Sequence[Path], trust: bool) -> Document:
    document = read_yaml(path)
    trusted = trust and path.resolve().is_relative_to(shipped_path("workloads"))
    (convert if trusted else conform)(document, "workload")
    chain = (*children, path.resolve())
    unless_extended = document.data.pop("unless_extended", None) or {}
    last = {} if children else unless_extended
    parent_file = _parent_file(document, root, chain)
    if parent_file is None:
        document.data = overlay(overlay({}, document.data), last)
        return document
    parent = _read_with_parents(parent_file, root, chain, trust)
    data = overlay(overlay(_inherit(parent.data, document.data), document.data), last)
    findings = parent.findings + document.findings
    return Document(path, data, parent.places | document.places, findings)


def _parent_file(document: Document, root: Path, chain: Sequence[Path]) -> Path | None:
    name = document.data.pop("extends", None)
    if name is None:
        return None
    folders = (document.file.parent, root / "workloads", shipped_path("workloads"))
    named = [folder / f"{name}{suffix}" for folder in folders for suffix in _SUFFIXES]
    found = [path for path in (document.file.parent / name, *named) if path.is_file()]
    for path in found:
        if path.resolve() not in chain:
            return path
    if found:
        cause, fix = f"`extends: {name}` goes in a circle", "remove one `extends`"
    else:
        cause, fix = f"no workload is called `{name}`", suggest(name, workload_files(root))
    document.report(("extends",), "extends", cause, fix)
    return None


def _inherit(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Return the parent's values, less those that the child's own keys make wrong."""
    dropped = {"name", "description"}
    if "required_nodes" in child:
        dropped.add("allowed_nodes")
    if "command" in child:
        # The child brings its own script, for which the CPU trainer cannot stand in.
        dropped.add("local")
    if child.get("log_format") not in (None, parent.get("log_format")):
        dropped |= {"metrics", "multiple_results"}
    data = {key: value for key, value in parent.items() if key not in dropped}
    # A variant that the child removes leaves nothing to skip.
    removed = {name: None for name, each in (child.get("variants") or {}).items() if each is None}
    if removed and (architectures := data.get("architectures")):
        no_skips = {name: {"skip": removed} for name in architectures}
        data["architectures"] = overlay(architectures, no_skips)
    if "local" in data:
        own = {"tolerance", "max_pairs", "steps"} & child.keys()
        own |= dropped & {"allowed_nodes"}
        data["local"] = {key: value for key, value in data["local"].items() if key not in own}
    return data


@dataclass(frozen=True)
class Entry:
    """What `gate list` shows of a workload."""

    name: str
    description: str
    required_nodes: int
    allowed_nodes: tuple[int, ...]
    time_limit: str
    image: str | None
    log_format: str
    variants: list[str]
    tags: tuple[str, ...]
    file: str


def list_entries(root: Path, tags: Sequence[str] = ()) -> tuple[list[Entry], list[Finding]]:
    """List the workloads with any of the tags. A faulty file is a warning, and hides no other."""
    entries: list[Entry] = []
    findings: list[Finding] = []
    for file in workload_files(root).values():
        try:
            workload = load_workload(file, root, trust_shipped=True)
        except InputError as error:
            findings += error.findings[:1]
            continue
        findings += workload.document.findings[:1]
        if not tags or set(tags) & set(workload.tags):
            entry = Entry(
                workload.name,
                workload.description,
                workload.required_nodes,
                workload.allowed_nodes,
                slurm_time(workload.time_limit),
                workload.image,
                workload.log_format,
                list(scored_variants(workload)),
                workload.tags,
                str(file),
            )
            entries.append(entry)
    warnings = [replace(finding, severity="warning") for finding in findings]
    return sorted(entries, key=lambda entry: entry.name), warnings


def published_figures(workload: str, gpu: str, nodes: int) -> dict[str, float]:
    """Return the tok/s/GPU that others have published, by variant, from `baselines/`."""
    file = shipped_path("baselines") / f"{workload}.yaml"
    if not file.exists():
        return {}
    return {
        figure["variant"]: float(figure["tokens_per_s_per_gpu"])
        for figure in read_yaml(file).data["figures"]
        if figure["gpu"] == gpu.upper() and int(figure["nodes"]) == nodes
    }


def load_expectations(workload: Workload, architecture: str) -> tuple[Expectation, ...]:
    """Read a suite's expectations for the architecture, then for `all`. The first match counts."""
    if workload.expectations:
        file = workload.beside("expectations", workload.expectations)
    else:
        suite_file = workload.document.place(("command",))[0]
        file = suite_file.with_suffix(".expectations.yaml")
        if not file.exists():
            return ()
    document = read_yaml(file)
    conform(document, "expectations")
    if document.findings:
        raise InputError(*document.findings)
    entries = [entry for key in (architecture, "all") for entry in document.data.get(key) or ()]
    return tuple(decode(Expectation, {"pattern": entry["test"], **entry}) for entry in entries)

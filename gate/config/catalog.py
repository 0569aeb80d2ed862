"""Finds workload files by name or path, and resolves `extends`."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from gate.config.schema import conform, convert, nearest
from gate.config.workload import Workload, workload_from
from gate.config.yamlfile import Document, Key, overlay, read_yaml
from gate.model.errors import InputError, refusal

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


def shipped(name: str) -> Path:
    return Path(str(files("gate") / "shipped" / name)).resolve()


def workload_files(root: Path) -> dict[str, Path]:
    """By file name. A site's file hides a shipped one of the same name."""
    return _files_in(shipped("workloads")) | _files_in(root / "workloads")


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        path.stem: path
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix in _SUFFIXES and not path.stem.endswith("expectations")
    }


def find_workload(reference: str, root: Path) -> Path:
    known = workload_files(root)
    if reference in known:
        return known[reference]
    if reference.endswith(_SUFFIXES) or "/" in reference or Path(reference).is_file():
        return Path(reference).expanduser()
    for path in _files_in(root / "workloads").values():
        if _stated_name(path) == reference:
            return path
    raise refusal("workload", f"no workload is called `{reference}`", nearest(reference, known))


def _stated_name(path: Path) -> object:
    try:
        return read_yaml(path).data.get("name")
    except InputError:
        return None


def load_workload(path: Path, root: Path, *, trust_shipped: bool = False) -> Workload:
    """What is wrong with it is in `document.findings`, unless it cannot be read at all.

    `trust_shipped` spares a listing the import of jsonschema.
    """
    document = _with_parents(path, root, (), trust_shipped)
    _drop_incomplete(document, document.data, ())
    _drop_incomplete(document, document.data.get("local", {}), ("local",))
    for key, example in _REQUIRED.items():
        if key not in document.data and not _explained_already(document, key):
            document.report((), "schema", f"`{key}` is missing", f"add a line like `{example}`")
    return workload_from(document, document.data)


def _drop_incomplete(document: Document, data: dict[str, Any], within: Key) -> None:
    for section, keys in _REQUIRED_WITHIN.items():
        given = data.pop(section, None)
        lacking = [f"`{key}`" for key in keys.split() if key not in (given or {})]
        if not lacking:
            data[section] = given
        elif given:
            cause = f"`{section}` lacks {', '.join(lacking)}"
            document.report((*within, section), "schema", cause, "add what is lacking")


def _explained_already(document: Document, key: str) -> bool:
    """A wrong value, a misspelt key or a lost parent is one finding, not two."""
    return any(
        f"`{key}`" in finding.cause + finding.fix or finding.rule == "extends"
        for finding in document.findings
    )


def _with_parents(path: Path, root: Path, children: Sequence[Path], trust: bool) -> Document:
    document = read_yaml(path)
    trusted = trust and path.resolve().is_relative_to(shipped("workloads"))
    (convert if trusted else conform)(document, "workload")
    chain = (*children, path.resolve())
    parent_file = _parent_file(document, root, chain)
    if parent_file is None:
        document.data = overlay({}, document.data)
        return document
    parent = _with_parents(parent_file, root, chain, trust)
    data = overlay(_inherited(parent.data, document.data), document.data)
    findings = parent.findings + document.findings
    return Document(path, data, parent.places | document.places, findings)


def _parent_file(document: Document, root: Path, chain: Sequence[Path]) -> Path | None:
    name = document.data.pop("extends", None)
    if name is None:
        return None
    folders = (document.file.parent, root / "workloads", shipped("workloads"))
    named = [folder / f"{name}{suffix}" for folder in folders for suffix in _SUFFIXES]
    found = [path for path in (document.file.parent / name, *named) if path.is_file()]
    for path in found:
        if path.resolve() not in chain:
            return path
    if found:
        cause, fix = f"`extends: {name}` goes in a circle", "remove one `extends`"
    else:
        cause, fix = f"no workload is called `{name}`", nearest(name, workload_files(root))
    document.report(("extends",), "extends", cause, fix)
    return None


def _inherited(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    dropped = {"name", "description"}
    if "required_nodes" in child:
        dropped.add("allowed_nodes")
    if "command" in child:
        # The child brings its own script, for which the CPU trainer cannot stand in.
        dropped.add("local")
    data = {key: value for key, value in parent.items() if key not in dropped}
    if "local" in data:
        own = {"tolerance", "max_pairs", "steps"} & child.keys()
        own |= dropped & {"allowed_nodes"}
        data["local"] = {key: value for key, value in data["local"].items() if key not in own}
    return data

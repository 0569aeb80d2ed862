"""A YAML file as text values, with the line of each.

Scalars stay text until the schema says what they are. YAML's own guesses would turn `4:00:00`
into 14400, `010` into 8 and `off` into False.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gate.model.errors import Finding, InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

Key = tuple[str | int, ...]
# A key with nothing after it. Unlike an explicit null, it is often a slip: `{A=1}`, `{A: x,y}`.
NO_VALUE = object()


@dataclass
class Document:
    file: Path
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[Key, tuple[Path, int]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def place(self, key: Key) -> tuple[Path, int]:
        while key and key not in self.places:
            key = key[:-1]
        return self.places.get(key, (self.file, 1))

    def finding(self, key: Key, rule: str, cause: str, fix: str, **more: str) -> Finding:
        file, line = self.place(key)
        return Finding(rule, cause, fix, str(file), line, **more)

    def report(self, key: Key, rule: str, cause: str, fix: str) -> None:
        self.findings.append(self.finding(key, rule, cause, fix))


def read_yaml(file: Path) -> Document:
    document = Document(file)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unreadable(file, None, error.strerror or str(error), "check the path") from error
    if len(content) > MAX_BYTES:
        raise _unreadable(file, None, f"larger than {MAX_BYTES // 1024} KiB", "split or trim it")
    root = _compose(file, content)
    if root is None:
        return document
    if not isinstance(root, yaml.MappingNode):
        raise _unreadable(file, 1, "not a mapping of keys to values", "write `key: value` lines")
    document.data = _Reader(document).value(root, ())
    return document


def _unreadable(file: Path, line: int | None, cause: str, fix: str) -> InputError:
    return InputError(Finding("yaml", f"cannot read this file: {cause}", fix, str(file), line))


def _compose(file: Path, content: bytes) -> yaml.Node | None:
    try:
        _refuse_deep_nesting(file, content)
        root: yaml.Node | None = yaml.compose(content, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):
            raise _too_deep(file, line) from error
        cause = ", ".join(filter(None, (error.context, error.problem)))
        fix = "indent with spaces, not tabs, and quote a value that holds `: `, `#` or brackets"
        if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            line, fix = content.count(b"\n", 0, at) + 1, "replace the no-break space in this line"
        raise _unreadable(file, line, cause, fix) from error
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise _unreadable(file, line, "it is not UTF-8 text", "save it as UTF-8") from error
    return root


def _refuse_deep_nesting(file: Path, content: bytes) -> None:
    """Before the composer sees it, since that would overflow the C stack."""
    depth = 0
    for event in yaml.parse(content, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep(file, event.start_mark.line + 1 if event.start_mark else None)


def _too_deep(file: Path, line: int | None) -> InputError:
    return _unreadable(file, line, f"nested more than {MAX_DEPTH} deep", "flatten it")


@dataclass
class _Reader:
    document: Document
    values: int = 0

    def value(self, node: yaml.Node, key: Key, depth: int = 0) -> Any:
        file, line = self.document.file, node.start_mark.line + 1
        self.values += 1
        if self.values > MAX_VALUES:
            cause = f"more than {MAX_VALUES} values once its aliases are expanded"
            raise _unreadable(file, line, cause, "remove the nested aliases")
        if depth > MAX_DEPTH:
            raise _too_deep(file, line)
        self.document.places.setdefault(key, (file, line))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*key, at), depth + 1) for at, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None if node.value else NO_VALUE
        return node.value

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise _unreadable(self.document.file, line, "a key is not text", "quote it")
            if name_node.tag.endswith(":merge"):
                merged = self._merged(value_node, key, depth) | merged
                continue
            first_line = self.document.place((*key, name))[1]
            self.document.places[(*key, name)] = (self.document.file, line)
            if name in own:
                cause = f"duplicate key `{name}`, first given on line {first_line}"
                self.document.report((*key, name), "schema", cause, "keep one of them")
            own[name] = self.value(value_node, (*key, name), depth)
        return merged | own

    def _merged(self, node: yaml.Node, key: Key, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for part in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(part, yaml.MappingNode):
                line = part.start_mark.line + 1
                raise _unreadable(self.document.file, line, "`<<` needs a mapping", "name one")
            merged = self.value(part, key, depth) | merged
        return merged


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, everything else replaces, and null removes."""
    merged = dict(base)
    for name, value in changes.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict):
            inherited = merged.get(name)
            merged[name] = overlay(inherited if isinstance(inherited, dict) else {}, value)
        else:
            merged[name] = value
    return merged

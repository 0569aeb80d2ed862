"""Reads a YAML file with the line of each value, and types and checks it by a JSON Schema.

Scalars stay text until the schema says what they are. YAML's own guesses would turn `4:00:00` into
14400, `010` into 8 and `off` into False.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from gate.core.durations import FOREVER, parse_duration
from gate.core.errors import Finding, InputError
from gate.core.secrets import hide_assigned

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

Key = tuple[str | int, ...]
# A key with nothing after it. Unlike an explicit null, it is often a slip: `{A=1}`, `{A: x,y}`.
NO_VALUE = object()

Schema = dict[str, Any]
_TYPE_FIXES = {
    "array": ("a list", "write it as [first, second]"),
    "object": ("a mapping", "write it as {name: value}, with a space after each colon"),
}


@dataclass
class Document:
    """A file's values, the place of each, and what was found wrong with them."""

    file: Path
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[Key, tuple[Path, int]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def place(self, key: Key) -> tuple[Path, int]:
        """Return the file and line of a key, or else of its nearest parent."""
        while key and key not in self.places:
            key = key[:-1]
        return self.places.get(key, (self.file, 1))

    def finding(self, key: Key, rule: str, cause: str, fix: str, **more: str) -> Finding:
        """Return a finding at the file and line of `key`."""
        file, line = self.place(key)
        return Finding(rule, hide_assigned(cause), fix, str(file), line, **more)

    def report(self, key: Key, rule: str, cause: str, fix: str) -> None:
        self.findings.append(self.finding(key, rule, cause, fix))


def read_yaml(file: Path) -> Document:
    """Read a file with every scalar as text. Raise InputError if it is no YAML mapping."""
    document = Document(file)
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise _read_error(file, None, error.strerror or str(error), "check the path") from error
    if len(content) > MAX_BYTES:
        raise _read_error(file, None, f"larger than {MAX_BYTES // 1024} KiB", "split or trim it")
    root = _compose(file, content)
    if root is None:
        return document
    if not isinstance(root, yaml.MappingNode):
        raise _read_error(file, 1, "not a mapping of keys to values", "write `key: value` lines")
    document.data = _Reader(document).read(root, ())
    return document


def _read_error(file: Path, line: int | None, cause: str, fix: str) -> InputError:
    return InputError(Finding("yaml", f"cannot read this file: {cause}", fix, str(file), line))


def _compose(file: Path, content: bytes) -> yaml.Node | None:
    try:
        _refuse_deep_nesting(file, content)
        root: yaml.Node | None = yaml.compose(content, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):
            raise _depth_error(file, line) from error
        cause = ", ".join(filter(None, (error.context, error.problem)))
        fix = "indent with spaces, not tabs, and quote a value that holds `: `, `#` or brackets"
        if "escape" in cause or "hexdecimal" in cause:  # so libyaml spells it
            fix = "put a value that holds a backslash in single quotes, as in 'rate: (\\d+)'"
        if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            line, fix = content.count(b"\n", 0, at) + 1, "replace the no-break space in this line"
        raise _read_error(file, line, cause, fix) from error
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise _read_error(file, line, "it is not UTF-8 text", "save it as UTF-8") from error
    return root


def _refuse_deep_nesting(file: Path, content: bytes) -> None:
    """Refuse a file that would overflow the composer's C stack."""
    depth = 0
    for event in yaml.parse(content, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _depth_error(file, event.start_mark.line + 1 if event.start_mark else None)


def _depth_error(file: Path, line: int | None) -> InputError:
    return _read_error(file, line, f"nested more than {MAX_DEPTH} deep", "flatten it")


@dataclass
class _Reader:
    """Turns YAML's nodes into plain values, and notes the place of each."""

    document: Document
    values: int = 0

    def read(self, node: yaml.Node, key: Key, depth: int = 0) -> Any:
        file, line = self.document.file, node.start_mark.line + 1
        self.values += 1
        if self.values > MAX_VALUES:
            cause = f"more than {MAX_VALUES} values once its aliases are expanded"
            raise _read_error(file, line, cause, "remove the nested aliases")
        if depth > MAX_DEPTH:
            raise _depth_error(file, line)
        self.document.places.setdefault(key, (file, line))
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*key, at), depth + 1) for at, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None if node.value else NO_VALUE
        return node.value

    def _read_mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise _read_error(self.document.file, line, "a key is not text", "quote it")
            if name_node.tag.endswith(":merge"):
                merged = self._read_merge(value_node, key, depth) | merged
                continue
            first_line = self.document.place((*key, name))[1]
            self.document.places[(*key, name)] = (self.document.file, line)
            if name in own:
                cause = f"duplicate key `{name}`, first given on line {first_line}"
                self.document.report((*key, name), "schema", cause, "keep one of them")
            own[name] = self.read(value_node, (*key, name), depth)
        return merged | own

    def _read_merge(self, node: yaml.Node, key: Key, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for part in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(part, yaml.MappingNode):
                line = part.start_mark.line + 1
                raise _read_error(self.document.file, line, "`<<` needs a mapping", "name one")
            merged = self.read(part, key, depth) | merged
        return merged


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply `changes` to `base`: mappings merge, everything else replaces, and null removes."""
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


# Typing and checking by a schema.


def convert(document: Document, name: str) -> None:
    """Give the document's text the types that the schema `name` asks for."""
    document.data = _convert_value(document, document.data, (), _schema(name), _schema(name))


def conform(document: Document, name: str) -> None:
    """Convert a document, and check it against the schema `name`.

    What is wrong is reported and then left out, so that the later checks still run and the user
    sees all the findings at once.
    """
    from jsonschema import Draft202012Validator

    convert(document, name)
    errors = Draft202012Validator(_schema(name)).iter_errors(overlay({}, document.data))
    wrong: list[Key] = []
    for error in list(errors):
        for key, cause, fix in _explain(error):
            document.report(key, "schema", cause, fix)
            wrong.append(key[:-1] if error.validator == "required" else key)
    document.findings.sort(key=lambda finding: finding.line or 0)
    for key in wrong:
        _leave_out(document.data, key)


def schema_text(name: str) -> str:
    return (files("gate.config") / f"{name}.schema.json").read_text(encoding="utf-8")


@cache
def _schema(name: str) -> Schema:
    return dict(json.loads(schema_text(name)))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a fix that names the likeliest right word, or else all of them."""
    by_lower = {word.lower(): word for word in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    if close:
        return f"did you mean `{by_lower[close[0]]}`?"
    return f"choose from {', '.join(sorted(by_lower.values()))}" if by_lower else "remove it"


def _key_text(key: Key) -> str:
    return ".".join(part for part in key if isinstance(part, str))


def _convert_value(document: Document, value: Any, key: Key, schema: Schema, root: Schema) -> Any:
    while "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        schema = root[section][name]
    if value is NO_VALUE:
        return _convert_empty(document, key, schema)
    if isinstance(value, str) and schema.get("type") == ["array", "string"]:
        value = [value]
    if isinstance(value, list):
        item = schema.get("items", {})
        return [_convert_value(document, v, (*key, at), item, root) for at, v in enumerate(value)]
    if isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties") or {}
        items = {
            name: _convert_value(document, item, (*key, name), named.get(name, others), root)
            for name, item in value.items()
        }
        return {name: item for name, item in items.items() if item is not NO_VALUE}
    return _convert_scalar(document, value, key, schema)


def _convert_empty(document: Document, key: Key, schema: Schema) -> Any:
    """Report a key with no value, unless it is a section whose lines are all commented out."""
    if schema.get("type") == "object" or not schema:
        return {}
    if isinstance(key[-1], int) or "array" not in schema.get("type", []):
        fix = 'write `key: value`; quote a value with a comma; "" is empty and null removes'
        document.report(key, "schema", f"`{_key_text(key)}` has no value", fix)
    return "" if isinstance(key[-1], int) else NO_VALUE


def _convert_scalar(document: Document, value: Any, key: Key, schema: Schema) -> Any:
    for choice in schema.get("enum", ()):
        if choice.lower() == str(value).lower():
            return choice
    kind = schema.get("format", str(schema.get("type")))
    if value is None or kind not in CONVERTERS:
        return value
    converter, meaning, example = CONVERTERS[kind]
    try:
        return converter(value.strip())
    except ValueError:
        cause = f"`{_key_text(key)}` must be {meaning}, not {value!r}"
        document.report(key, "schema", cause, f"write it like {example}")
        return "" if isinstance(key[-1], int) else NO_VALUE


def _explain(error: ValidationError) -> list[tuple[Key, str, str]]:
    """Turn a schema error into the key, cause and fix of each of its findings."""
    key: Key = tuple(error.absolute_path)
    schema: Any = error.schema
    value: Any = error.instance
    wanted: Any = error.validator_value
    if error.validator == "additionalProperties":
        known = schema["properties"]
        return [
            ((*key, name), f"unknown key `{_key_text((*key, name))}`", suggest(name, known))
            for name in value
            if name not in known
        ]
    if error.validator == "required":
        name = next(name for name in wanted if repr(name) in error.message)
        return [((*key, name), f"`{_key_text(key)}` lacks `{name}`", "add it")]
    if "propertyNames" in error.schema_path:
        return [((*key, value), f"{value!r} is no valid name", schema["description"])]
    if error.validator == "enum":
        return [(key, f"`{_key_text(key)}` cannot be {value!r}", suggest(str(value), wanted))]
    if error.validator == "type":
        first = wanted if isinstance(wanted, str) else wanted[0]
        meaning, fix = _TYPE_FIXES.get(first, ("a single value", "give one, in quotes if need be"))
        return [(key, f"`{_key_text(key)}` must be {meaning}", fix)]
    if error.validator == "minimum":
        return [(key, f"`{_key_text(key)}` cannot be {value}", f"give {wanted} or more")]
    if error.validator == "pattern":
        return [(key, f"`{_key_text(key)}` cannot be {value!r}", schema["description"])]
    return [(key, f"`{_key_text(key)}`: {error.message}", schema.get("description", "correct it"))]


def _leave_out(data: Any, key: Key) -> None:
    """Remove the value, or the whole list that it is in."""
    for depth, name in enumerate(key):
        if not isinstance(data, dict) or name not in data:
            return
        if depth == len(key) - 1 or isinstance(data[name], list):
            del data[name]
            return
        data = data[name]


def _parse_time_span(text: str) -> float:
    if re.fullmatch(r"[\d.]+", text) and text != "0":
        raise ValueError("the unit is missing")
    return min(parse_duration(text), FOREVER)


def _parse_finite_span(text: str) -> float:
    if (seconds := _parse_time_span(text)) == FOREVER:
        raise ValueError("only a timeout can be unlimited")
    return seconds


def _parse_fraction(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value < 1:
        raise ValueError("out of range")
    return value


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("neither true nor false")
    return text.lower() in ("true", "yes", "on")


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text.upper())
    if not match:
        raise ValueError("not a size")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


# The converter, what the value must be, and how to write one.
CONVERTERS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "slurm-time": (parse_duration, "a time limit", "04:00:00, 2-12, 90 (minutes) or 4h"),
    "time-span": (_parse_time_span, "a length of time with its unit", "30s, 5m, 2h or 00:05:00"),
    "finite-span": (_parse_finite_span, "a finite length of time with its unit", "30s, 5m or 2h"),
    "fraction": (_parse_fraction, "a fraction between 0 and 1", "0.03 or 3%"),
    "size": (_parse_size, "a size", "64M or 20G"),
    "date": (lambda text: date.fromisoformat(text).isoformat(), "a date", "2027-01-31"),
    "integer": (lambda text: int(text.removesuffix(".0")), "a whole number", "2"),
    "number": (float, "a number", "1518.9"),
    "boolean": (_parse_boolean, "true or false", "true"),
}

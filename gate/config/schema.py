"""Gives a document's text its types, and checks it against a JSON Schema.

What is wrong is reported and then left out, so that the later checks still run and the user sees
all the findings at once.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from gate.config.values import CONVERTERS
from gate.config.yamlfile import NO_VALUE, Document, Key, overlay

if TYPE_CHECKING:
    from jsonschema import ValidationError

Schema = dict[str, Any]

_TYPE_FIXES = {
    "array": ("a list", "write it as [first, second]"),
    "object": ("a mapping", "write it as {name: value}, with a space after each colon"),
}


def schema_text(name: str) -> str:
    return (files("gate.config") / f"{name}.schema.json").read_text(encoding="utf-8")


@cache
def _schema(name: str) -> Schema:
    schema: Schema = json.loads(schema_text(name))
    return schema


def nearest(name: str, known: Iterable[str]) -> str:
    """A fix that names the likeliest right word, or else all of them."""
    by_lower = {word.lower(): word for word in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    if close:
        return f"did you mean `{by_lower[close[0]]}`?"
    return f"choose from {', '.join(sorted(by_lower.values()))}" if by_lower else "remove it"


def convert(document: Document, name: str) -> None:
    document.data = _converted(document, document.data, (), _schema(name), _schema(name))


def conform(document: Document, name: str) -> None:
    from jsonschema import Draft202012Validator

    convert(document, name)
    errors = Draft202012Validator(_schema(name)).iter_errors(overlay({}, document.data))
    wrong: list[Key] = []
    for error in list(errors):
        for key, cause, fix in _explained(error):
            document.report(key, "schema", cause, fix)
            wrong.append(key[:-1] if error.validator == "required" else key)
    document.findings.sort(key=lambda finding: finding.line or 0)
    for key in wrong:
        _leave_out(document.data, key)


def dotted(key: Key) -> str:
    return ".".join(part for part in key if isinstance(part, str))


def _converted(document: Document, value: Any, key: Key, schema: Schema, root: Schema) -> Any:
    while "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        schema = root[section][name]
    types = schema.get("type", [])
    if value is NO_VALUE:
        return _for_no_value(document, key, schema)
    if isinstance(value, str) and types == ["array", "string"]:
        value = [value]
    if isinstance(value, list):
        item = schema.get("items", {})
        return [_converted(document, v, (*key, at), item, root) for at, v in enumerate(value)]
    if isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties") or {}
        items = {
            name: _converted(document, item, (*key, name), named.get(name, others), root)
            for name, item in value.items()
        }
        return {name: item for name, item in items.items() if item is not NO_VALUE}
    return _scalar(document, value, key, schema)


def _for_no_value(document: Document, key: Key, schema: Schema) -> Any:
    """A section whose lines are all commented out changes nothing."""
    if schema.get("type") == "object" or not schema:
        return {}
    if isinstance(key[-1], int) or "array" not in schema.get("type", []):
        fix = 'write `key: value`; quote a value with a comma; "" is empty and null removes'
        document.report(key, "schema", f"`{dotted(key)}` has no value", fix)
    return "" if isinstance(key[-1], int) else NO_VALUE


def _scalar(document: Document, value: Any, key: Key, schema: Schema) -> Any:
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
        cause = f"`{dotted(key)}` must be {meaning}, not {value!r}"
        document.report(key, "schema", cause, f"write it like {example}")
        return "" if isinstance(key[-1], int) else NO_VALUE


def _explained(error: ValidationError) -> list[tuple[Key, str, str]]:
    key: Key = tuple(error.absolute_path)
    schema: Any = error.schema
    value: Any = error.instance
    wanted: Any = error.validator_value
    if error.validator == "additionalProperties":
        known = schema["properties"]
        return [
            ((*key, name), f"unknown key `{dotted((*key, name))}`", nearest(name, known))
            for name in value
            if name not in known
        ]
    if error.validator == "required":
        name = next(name for name in wanted if repr(name) in error.message)
        return [((*key, name), f"`{dotted(key)}` lacks `{name}`", "add it")]
    if "propertyNames" in error.schema_path:
        return [((*key, value), f"{value!r} is no valid name", schema["description"])]
    if error.validator == "enum":
        return [(key, f"`{dotted(key)}` cannot be {value!r}", nearest(str(value), wanted))]
    if error.validator == "type":
        first = wanted if isinstance(wanted, str) else wanted[0]
        meaning, fix = _TYPE_FIXES.get(first, ("a single value", "give one, in quotes if need be"))
        return [(key, f"`{dotted(key)}` must be {meaning}", fix)]
    if error.validator == "pattern":
        return [(key, f"`{dotted(key)}` cannot be {value!r}", schema["description"])]
    return [(key, f"`{dotted(key)}`: {error.message}", schema.get("description", "correct it"))]


def _leave_out(data: Any, key: Key) -> None:
    """Removes the value, or the whole list that it is in."""
    for depth, name in enumerate(key):
        if not isinstance(data, dict) or name not in data:
            return
        if depth == len(key) - 1 or isinstance(data[name], list):
            del data[name]
            return
        data = data[name]

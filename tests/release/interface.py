"""Describes the interface of the gate that is installed, in the form in which it is stored."""

import inspect
from unittest import mock

import typer

import gate
from tests.release.stored import read_json

# The keys of these objects are data, such as the names of nodes and variables.
_MAPS = {"env", "exits", "noise", "waivers", "guesses", "loaded", "checks", "hashes"}


def describe_commands(copy):
    """By command, such as `gate schedule run`: its options by flag, and its arguments in order."""
    # The help does not say which options repeat, so catch the application as it is started.
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as started:
        copy.call("--help")
    return dict(_describe_command("gate", typer.main.get_command(started.call_args.args[0])))


def _describe_command(name, command):
    options, arguments = {}, []
    for parameter in command.params:
        facts = {
            "takes_value": not getattr(parameter, "is_flag", False),
            "repeats": parameter.multiple or parameter.nargs == -1,
            "required": parameter.required,
            "choices": [str(choice) for choice in getattr(parameter.type, "choices", ())],
            "default": str(parameter.default) if parameter.default else None,
        }
        if parameter.param_type_name == "argument":
            arguments.append(facts)
        else:
            options |= dict.fromkeys((*parameter.opts, *parameter.secondary_opts), facts)
    yield name, {"options": options, "arguments": arguments}
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from _describe_command(f"{name} {word}", subcommand)


def describe_schema(copy, kind):
    """By key, such as `clusters.*.runtime`: its types, its values and the keys that it needs."""
    schema = copy.call("schema", kind).json
    return dict(_describe_key("", schema, schema))


def _describe_key(place, node, schema):
    while "$ref" in node:
        target = schema
        for step in node["$ref"].split("/")[1:]:
            target = target[step]
        node = {key: value for key, value in node.items() if key != "$ref"} | target
    types = node.get("type", [])
    facts = {
        "types": [types] if isinstance(types, str) else types,
        "values": node.get("enum", []),
        "required": node.get("required", []),
    }
    yield place or ".", {name: fact for name, fact in facts.items() if fact}
    inner = {"*": node.get("additionalProperties"), "[]": node.get("items")}
    for key, child in (node.get("properties", {}) | inner).items():
        if isinstance(child, dict):
            yield from _describe_key(f"{place}.{key}".lstrip("."), child, schema)


def describe_function(name):
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(getattr(gate, name)).parameters.values()
    ]


def list_keys(data, place=""):
    """Every key of a JSON document, as in `variants[].baseline.launches`."""
    keys = set()
    if isinstance(data, list):
        keys = keys.union(*(list_keys(item, f"{place}[]") for item in data))
    elif isinstance(data, dict):
        for key, value in data.items():
            name = "*" if place.rpartition(".")[2] in _MAPS else key
            inner = f"{place}.{name}".lstrip(".")
            keys |= {inner, *list_keys(value, inner)}
    return keys


def list_record_keys(copy):
    """By kind of stored file. Without the run in a container, which takes Podman to repeat."""
    patterns = {
        "accepted baseline": "site/baselines/accepted/*/*.json",
        "import": "home/imported/*.json",
        "run": "home/runs/*/*.json",
        "attempt": "home/runs/*/attempt-*/**/*.json",
    }
    found = {}
    for kind, pattern in patterns.items():
        for file in copy.folder.glob(pattern):
            if "-library-" in str(file.relative_to(copy.folder)):
                continue
            keys = found.setdefault(file.name if kind in ("run", "attempt") else kind, set())
            keys |= list_keys(read_json(file))
    return {kind: sorted(keys) for kind, keys in sorted(found.items())}

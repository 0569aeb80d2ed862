"""Rewrite the tables of flags and keys in docs/reference from the command line and the schemas.

Run it after changing a command, a help text or a schema. A test fails while a table is stale.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from gate.cli.app import _add_commands, app
from gate.config.loader import Schema, read_yaml, schema_text
from gate.config.workload import shipped_path

REFERENCE = Path(__file__).parents[1] / "docs/reference"
PAGES = (REFERENCE / "commands.md", REFERENCE / "keys.md")
_GENERATED = re.compile(r"(<!-- generated:(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

Row = tuple[str, str]


def format_table(heading: str, rows: Iterable[Row]) -> str:
    cells = [(heading, "Meaning"), *rows]
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row).rstrip() for row in cells]
    return "\n".join([lines[0], "---|---", *lines[1:]])


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def format_value(value: Any) -> str:
    """Return a value as one line of YAML."""
    return json.dumps(value).replace('"', "")


# The command line


def load_commands() -> dict[str, Any]:
    """Return each command by its full name, in the order of the help, after `gate` itself."""

    def walk(name: str, command: Any) -> Iterator[tuple[str, Any]]:
        yield name, command
        if hasattr(command, "commands"):
            for child in command.list_commands(None):
                yield from walk(f"{name} {child}", command.commands[child])

    _add_commands("")
    return dict(walk("gate", typer.main.get_command(app)))


def is_option(parameter: Any) -> bool:
    return bool(parameter.opts[0].startswith("-"))


def parameter_row(parameter: Any) -> Row:
    """Return how an option or an argument is written, and its help with its default."""
    if not is_option(parameter):
        return f"`{parameter.metavar}`", parameter.help
    value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ()))
    usage = f"{', '.join(parameter.opts)} {value}".strip()
    meaning = "Required. " * parameter.required + parameter.help
    if parameter.default:
        meaning += f" By default {parameter.default}."
    return f"`{usage}`", meaning


def shared_rows(commands: dict[str, Any]) -> dict[Row, tuple[str, ...]]:
    """Return the rows that several commands have, each with those commands."""
    takers = defaultdict(list)
    for name, command in commands.items():
        for parameter in command.params:
            takers[parameter_row(parameter)].append(name)
    return {row: tuple(names) for row, names in takers.items() if len(names) > 1}


def format_usage(name: str, command: Any) -> str:
    words = [name]
    for argument in (each for each in command.params if not is_option(each)):
        is_marked = argument.required or argument.metavar.startswith("[")
        words.append(argument.metavar if is_marked else f"[{argument.metavar}]")
    return " ".join(words)


def command_rows(commands: dict[str, Any]) -> Iterator[Row]:
    shared = shared_rows(commands)
    for name, command in commands.items():
        yield f"**`{format_usage(name, command)}`**", " ".join(command.help.split())
        yield from (row for row in map(parameter_row, command.params) if row not in shared)


def option_rows(commands: dict[str, Any]) -> Iterator[Row]:
    """Yield the shared options, grouped by the commands that take them, the commonest first."""
    groups = defaultdict(list)
    for row, takers in shared_rows(commands).items():
        if row[0].startswith("`-"):
            groups[takers].append(row)
    for takers in sorted(groups, key=len, reverse=True):
        others = [name for name in commands if name not in takers]
        lead, names = ("For all but", others) if len(others) < len(takers) else ("For", takers)
        yield f"**{lead} {', '.join(name.removeprefix('gate ') for name in names)}**", ""
        yield from groups[takers]


def argument_rows(commands: dict[str, Any]) -> Iterator[Row]:
    return (row for row in shared_rows(commands) if not row[0].startswith("`-"))


# The schemas


def load_schema(name: str) -> Schema:
    return dict(json.loads(schema_text(name)))


def resolve(schema: Schema, root: Schema) -> Schema:
    """Return a key's schema with its `$ref` filled in. Descriptions in `$defs` are only fixes."""
    if "$ref" not in schema:
        return schema
    _, section, name = schema["$ref"].split("/")
    target = resolve(root[section][name], root)
    if section == "$defs":
        target = {key: value for key, value in target.items() if key != "description"}
    return target | schema


def walk_keys(schema: Schema, root: Schema, path: str = "") -> Iterator[tuple[str, Schema]]:
    """Yield each key below `schema` with its dotted path, unless it only repeats another key."""
    for inner, suffix in (("items", "[]"), ("additionalProperties", ".NAME")):
        if isinstance(schema.get(inner), dict):
            yield from walk_keys(schema[inner], root, path + suffix)
    for name, key in schema.get("properties", {}).items():
        if "description" in key or not key.get("$ref", "").startswith("#/properties/"):
            dotted = f"{path}.{name}".lstrip(".")
            yield dotted, resolve(key, root)
            yield from walk_keys(key, root, dotted)


def key_row(path: str, key: Schema) -> Row:
    """Return a key with its default, and its description with the values or keys that it takes."""
    if "default" in key:
        path += f": {format_value(key['default'])}"
    meaning = key["description"]
    if choices := key.get("enum"):
        meaning += f". One of {format_names(choices)}"
    if choices := key.get("items", {}).get("enum"):
        meaning += f". Any of {format_names(choices)}"
    inner = key.get("properties", {})
    if repeated := [name for name in inner if "description" not in inner[name]]:
        meaning += f". It takes {format_names(repeated)}"
    return f"`{path}`", meaning


def key_table(name: str, within: str = "", without: str | None = None) -> str:
    """Return the table of a schema's keys that start with `within` and not with `without`."""
    root = load_schema(name)
    rows = (
        key_row(path.removeprefix(within), key)
        for path, key in walk_keys(root, root)
        if path.startswith(within) and not (without and path.startswith(without))
    )
    return format_table("Key", rows)


def format_shipped_clusters() -> str:
    clusters = read_yaml(shipped_path("site.yaml")).data["clusters"]
    return "\n".join(f"- `{name}: {format_value(keys)}`" for name, keys in clusters.items())


# The pages


def generate_parts() -> dict[str, str]:
    """Return the text for each marker."""
    commands = load_commands()
    return {
        "commands": format_table("Command", command_rows(commands)),
        "arguments": format_table("Argument", argument_rows(commands)),
        "options": format_table("Option", option_rows(commands)),
        "site": key_table("site", without="clusters.NAME."),
        "cluster": key_table("site", within="clusters.NAME."),
        "shipped": format_shipped_clusters(),
        "workload": key_table("workload"),
        "expectations": key_table("expectations", within="NAME[]."),
    }


def fill_page(text: str, parts: dict[str, str]) -> str:
    """Replace what stands between each pair of markers."""
    return _GENERATED.sub(lambda found: f"{found[1]}\n{parts[found[2]]}\n\n{found[3]}", text)


def main() -> None:
    parts = generate_parts()
    for page in PAGES:
        page.write_text(fill_page(page.read_text(encoding="utf-8"), parts), encoding="utf-8")


if __name__ == "__main__":
    main()

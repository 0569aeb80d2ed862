"""Applies the options with which `srun` and `sbatch` choose the variables that a task gets."""

import re
from collections.abc import Mapping
from pathlib import Path

from gate.knobs.shell import HOLE, Shell, Value
from gate.knobs.syntax import Place

_OPTIONS = ("--export", "--container-env")  # the second is Pyxis's
_DIRECTIVE = re.compile(rf"^#SBATCH\b[^#\n]*?\s({'|'.join(_OPTIONS)})[= ]\s*(\S+)", re.MULTILINE)


def split_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the lists that these options give, and the command line without them."""
    options: dict[str, str] = {}
    kept, rest = words[:1], words[1:]
    may_be_value = False
    # What follows the program's name is its own.
    while rest and (may_be_value or rest[0].startswith(("-", HOLE))):
        word = rest.pop(0)
        name, equals, text = word.partition("=")
        if name not in _OPTIONS:
            kept.append(word)
        elif equals or rest:
            text = text if equals else rest.pop(0)
            earlier = options.get(name) if name == "--container-env" else None  # these add up
            options[name] = f"{earlier},{text}" if earlier else text
        may_be_value = word.startswith(("-", HOLE)) and not equals and name not in _OPTIONS
    return options, kept + rest


def find_directives(script: Path) -> dict[str, str]:
    """Return the lists in a batch script's #SBATCH lines, which end at its first command."""
    header = re.split(r"(?m)^[ \t]*[^#\s]", script.read_text(errors="replace"), maxsplit=1)[0]
    return {name: re.sub("[\"']", "", text) for name, text in _DIRECTIVE.findall(header)}


def apply_options(shell: Shell, options: Mapping[str, str], place: Place) -> None:
    """Read the variables that are passed by name, and withhold those that are not passed."""
    items = options.get("--export", "ALL").split(",")
    names = [item for item in items if "=" not in item]
    for name in names:
        if name.upper() not in ("ALL", "NONE", "NIL"):
            shell.read(name, place)
    passes_all = any(name.upper() == "ALL" or HOLE in name for name in names)
    # Beside ALL, Slurm prefers the caller's value to a listed one.
    if not passes_all:
        for name, _, text in (item.partition("=") for item in items if "=" in item):
            shell.assign(name, Value((text,)), place)
            shell.export(name)
        shell.withhold_environment(place)
    for name in options.get("--container-env", "").split(","):
        shell.read(name, place)

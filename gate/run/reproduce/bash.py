"""Turns the words of a command into readable bash, with variables where a node must fill in.

The gate's own code builds the words, and takes a mark from `variable` for any other text.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

from gate.core.text import printable

_MARK = re.compile(r"BASHVAR_(\w+?)_RAVHSAB(?:,PATH)?")
# An option that holds one of these is repeated for each line that task.sh's `list_NAME` prints.
_ITEM = re.compile(r"BASHVAR_each_([a-z]+)_")
_WHOLE_ARRAY = "_array"


def variable(name: str) -> str:
    """Return a mark for a variable. It passes for a path, a name and a field of CSV alike."""
    return f"BASHVAR_{name}_RAVHSAB"


def any_path(mark: str) -> str:
    """Return the mark of a path that the user chooses. CSV must quote it, in case of a comma."""
    return f"{mark},PATH"


def array(name: str) -> str:
    return variable(name + _WHOLE_ARRAY)


def item(of: str, field: int = 1) -> str:
    """Return a mark for a field of each line of a list that only the node knows."""
    return variable(f"each_{of}_{field}")


def show(text: str) -> str:
    """Return a text for people to read, with its marks as `$NAME`."""
    return _MARK.sub(r"$\1", text)


def comment(text: str) -> str:
    return f"# {printable(show(text))}"


def quote(word: str) -> str:
    """Quote a word, so that only its marks are expanded."""
    parts = _MARK.split(word)
    if len(parts) == 1:
        return shlex.quote(word).replace("\r\n", "\r''\n")
    parts[::2] = [re.sub(r'[\\"$`]', r"\\\g<0>", text) for text in parts[::2]]
    parts[1::2] = [f"${{{_reference(name)}}}" for name in parts[1::2]]
    return f'"{"".join(parts)}"'


def _reference(name: str) -> str:
    if name.endswith(_WHOLE_ARRAY):
        return f"{name.removesuffix(_WHOLE_ARRAY)}[@]"
    return f"field{name[-1]}" if name.startswith("each_") else name


def join(words: Sequence[str]) -> str:
    return " ".join(map(quote, words))


def command_lines(words: Sequence[str]) -> list[str]:
    """Return a command with an option on each line, after the loops that its lists need."""
    loops, lines = [], []
    for group in _group_options(words):
        if listed := _ITEM.search(group[-1]):
            name = listed[1]
            fields = "field1 field2" if item(name, 2) in group[-1] else "field1"
            loops += [
                f"{name}_options=()",
                f"while read -r {fields}; do {name}_options+=({join(group)}); "
                f"done < <(list_{name})",
            ]
            group = [array(f"{name}_options")]
        lines.append(join(group))
    return [*loops, " \\\n    ".join(lines)]


def _group_options(words: Sequence[str]) -> Iterator[list[str]]:
    """Yield each flag with its value, each assignment alone, and other words together."""
    group: list[str] = []
    for word in words:
        after_flag = bool(group) and re.fullmatch(r"--[\w-]+", group[0]) is not None
        is_value = after_flag and len(group) == 1 and not word.startswith("--")
        stands_alone = word.startswith("--") or "=" in word or "=" in "".join(group)
        if group and not is_value and (after_flag or stands_alone):
            yield group
            group = []
        group.append(word)
    yield group

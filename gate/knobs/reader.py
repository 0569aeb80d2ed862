"""Finds the variables whose value from the environment can reach something in a launch script.

It interprets the script without running it: `syntax` parses, `statements` walks every path, `words`
expands, `builtins` and `programs` follow commands, and `shell` holds the state.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tree_sitter import Node

from gate.core.errors import input_error
from gate.knobs.programs import start_script
from gate.knobs.python_reads import is_readable
from gate.knobs.shell import HOLE, DeadKnob, Notes, Shell, Unfollowed, Value
from gate.knobs.statements import run_statement
from gate.knobs.syntax import NAME, Place, Source, is_quoted_heredoc, parse, text_of, walk

COMMAND = Path("<command>")  # the file of a place in the command itself, as in `bash -c TEXT`
_SET_BY_THE_SHELL = re.compile(
    r"_|BASH(_\w+|PID|OPTS)?|COMP_\w+|COMPREPLY|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME"
    r"|GROUPS|HOST(NAME|TYPE)|IFS|LINENO|MACHTYPE|MAPFILE|(OLD)?PWD|OPT(ARG|ERR|IND)|OSTYPE"
    r"|PIPESTATUS|PPID|S?RANDOM|REPLY|SECONDS|SHELLOPTS|SHLVL"
)

# Anything after a dollar sign, and other words only if they look like a variable.
_MENTION = re.compile(rf"(\\?\$\{{?)({NAME.pattern})|\b([A-Z_][A-Z0-9_]+)\b")
_UNREACHED = "read only in code that cannot be reached, as after an exit or exec"
_BEYOND_LIMITS = "read only in code that the checker did not get to"
_INERT = {
    "comment": "only in a comment",
    "raw_string": "only in single quotes",
    "ansi_c_string": "only in single quotes",
}


@dataclass(frozen=True)
class Knobs:
    """The variables that a script reads, those that it only seems to read, and its faults."""

    script: Path | None  # None: the command runs no shell code
    reads: Mapping[str, Place]
    dead: Mapping[str, DeadKnob]
    unfollowed: tuple[Unfollowed, ...]  # one for a line
    syntax_errors: tuple[Place, ...]
    crlf: tuple[Path, ...]  # read here as if they had plain line ends, but bash fails on them
    given_up: Unfollowed | None = None  # where a limit of size or depth first cut the analysis

    def list_warnings(self) -> list[str]:
        """Return at most one warning for a line, and one for a script that many lines start."""
        groups: dict[object, list[Unfollowed]] = {}
        for each in self.unfollowed:
            if each.place not in self.syntax_errors:
                key = (each.place.file, each.target) if each.target else each.place
                groups.setdefault(key, []).append(each)
        warnings = [
            f"{first.place}: not followed: {first.text}"
            + (f" ({len(others) + 1} lines name {first.target})" if others else "")
            for first, *others in groups.values()
        ]
        return warnings + [f"{place}: a syntax error may hide some" for place in self.syntax_errors]


def read_knobs(script: Path, cwd: Path | None = None) -> Knobs:
    """Analyse `script`, run with any arguments from `cwd` (by default, from its own folder)."""
    if not is_readable(script):
        cause = f"{script} is not a file that can be read"
        raise input_error("knobs", cause, "name a shell script")
    path = script.absolute()
    return _analyse(
        parse("", COMMAND),
        cwd or path.parent,
        lambda shell: start_script(shell, path, [HOLE], Place(path, 1)),
    )


def read_command_knobs(command: Sequence[str], cwd: Path) -> Knobs:
    """Analyse a command line, with the scripts that it starts from `cwd`."""
    source = parse(shlex.join(command), COMMAND)
    return _analyse(source, cwd, lambda shell: shell.run(source.root))


def _analyse(source: Source, cwd: Path, start: Callable[[Shell], None]) -> Knobs:
    shell = Shell(source, run_statement)
    shell.notes.files[COMMAND] = source
    shell.state.set("PWD", Value((str(cwd.absolute()),), exported=True))
    try:
        start(shell)
    except RecursionError:
        shell.give_up("code that is nested too deeply", Place(shell.source.file, 1))
    notes = shell.notes
    used = sorted(name for name in notes.used if not _SET_BY_THE_SHELL.fullmatch(name))
    return Knobs(
        script=notes.script,
        reads={name: notes.expanded[name] for name in used},
        dead=_find_dead(notes),
        unfollowed=_list_unfollowed(notes),
        syntax_errors=tuple(sorted({p for file in notes.files.values() for p in file.errors()})),
        crlf=tuple(notes.crlf),
        given_up=next(iter(notes.given_up), None),
    )


def _list_unfollowed(notes: Notes) -> tuple[Unfollowed, ...]:
    """Return one entry for each line, however many paths lead to it."""
    by_line: dict[Place, Unfollowed] = {}
    for each in notes.unfollowed:
        if each not in notes.followed:
            by_line.setdefault(each.place, each)
    for place, limit in {each.place: each.text for each in notes.given_up}.items():
        script = f"{by_line[place].text}; " if place in by_line else ""
        by_line[place] = Unfollowed(place, f"{script}the checker gave up on {limit}")
    return tuple(by_line.values())


def _find_dead(notes: Notes) -> dict[str, DeadKnob]:
    """Return the most specific reason for each name that is not read."""
    dead: dict[str, DeadKnob] = {}
    for name, knob in chain(
        notes.copied.items(),
        notes.too_late.items(),
        *(_unreached_reads(file, notes) for file in notes.files.values()),
        notes.assigned.items(),
        *map(_mentions, notes.files.values()),
    ):
        if name not in notes.used and name.isidentifier() and not _SET_BY_THE_SHELL.fullmatch(name):
            dead.setdefault(name, knob)
    return dead


def _unreached_reads(source: Source, notes: Notes) -> Iterator[tuple[str, DeadKnob]]:
    """Yield every expansion, with the reason that holds if the analysis never came to it."""
    pending = [(source.root, _BEYOND_LIMITS if notes.given_up else _UNREACHED)]
    while pending:
        node, reason = pending.pop()
        if node.type == "function_definition":
            name = text_of(node.named_children[0])
            if name not in notes.called and not notes.given_up:
                reason = f"read only in the function {name}, which is never called"
        for child in node.named_children:
            if child.type == "variable_name" and node.type.endswith(("expansion", "_expression")):
                yield text_of(child), DeadKnob(source.place(child), reason)
        pending += [(child, reason) for child in reversed(node.named_children)]


def _mentions(source: Source) -> Iterator[tuple[str, DeadKnob]]:
    """Yield the names in text that the shell does not expand; those in comments come last."""
    leaves = [node for node in walk(source.root) if node.is_named and not node.named_children]
    for leaf in sorted(leaves, key=lambda node: node.type == "comment"):
        for offset, line in enumerate(text_of(leaf).split("\n")):
            for dollar, expanded, bare in _MENTION.findall(line):
                place = Place(source.file, source.place(leaf).line + offset)
                yield expanded or bare, DeadKnob(place, _why_not_expanded(leaf, dollar))


def _why_not_expanded(leaf: Node, dollar: str) -> str:
    if leaf.type in _INERT:
        return _INERT[leaf.type]
    if leaf.type == "heredoc_body" and leaf.parent and is_quoted_heredoc(leaf.parent):
        return "only in a quoted here-document"
    if dollar.startswith("\\"):
        return "only written with an escaped dollar sign"
    return "only mentioned by name, and never expanded"

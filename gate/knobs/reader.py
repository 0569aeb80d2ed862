"""The variables whose value from the environment can reach something in a launch script."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from gate.core.errors import input_error
from gate.knobs.flow import run_statement
from gate.knobs.machine import Notes, Shell
from gate.knobs.mentions import mentions, unreached_reads
from gate.knobs.programs import start_script
from gate.knobs.python_reads import is_readable
from gate.knobs.records import DeadKnob, Knobs, Place, Unfollowed
from gate.knobs.state import HOLE, Value
from gate.knobs.syntax import Source, parse

__all__ = [
    "COMMAND",
    "DeadKnob",
    "Knobs",
    "Place",
    "Unfollowed",
    "read_command_knobs",
    "read_knobs",
]

COMMAND = Path("<command>")  # the file of a place in the command itself, as in `bash -c TEXT`
_SET_BY_THE_SHELL = re.compile(
    r"_|BASH(_\w+|PID|OPTS)?|COMP_\w+|COMPREPLY|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME"
    r"|GROUPS|HOST(NAME|TYPE)|IFS|LINENO|MACHTYPE|MAPFILE|(OLD)?PWD|OPT(ARG|ERR|IND)|OSTYPE"
    r"|PIPESTATUS|PPID|S?RANDOM|REPLY|SECONDS|SHELLOPTS|SHLVL"
)


def read_knobs(script: Path, cwd: Path | None = None) -> Knobs:
    """Analyse `script`, run with any arguments from `cwd` (by default, from its own folder)."""
    if not is_readable(script):
        raise input_error(
            "knobs", f"{script} is not a file that can be read", "name a shell script"
        )
    path = script.absolute()
    return _analyse(
        parse("", COMMAND),
        cwd or path.parent,
        lambda shell: start_script(shell, path, [HOLE], Place(path, 1)),
    )


def read_command_knobs(command: Sequence[str], cwd: Path) -> Knobs:
    source = parse(shlex.join(command), COMMAND)
    return _analyse(source, cwd, lambda shell: shell.run(source.root))


def _analyse(source: Source, cwd: Path, start: Callable[[Shell], None]) -> Knobs:
    shell = Shell(source, run_statement)
    shell.notes.files[COMMAND] = source
    shell.state.set("PWD", Value((str(cwd.absolute()),), exported=True))
    try:
        start(shell)
    except RecursionError:
        place = Place(shell.source.file, 1)
        shell.notes.unfollowed.append(Unfollowed(place, "code that is nested too deeply"))
    notes = shell.notes
    used = sorted(name for name in notes.used if not _SET_BY_THE_SHELL.fullmatch(name))
    return Knobs(
        script=notes.script,
        reads={name: notes.expanded[name] for name in used},
        dead=_dead(notes),
        unfollowed=tuple(u for u in dict.fromkeys(notes.unfollowed) if u not in notes.followed),
        syntax_errors=tuple(sorted({p for file in notes.files.values() for p in file.errors()})),
        crlf=tuple(notes.crlf),
    )


def _dead(notes: Notes) -> dict[str, DeadKnob]:
    """The most telling reason for each name that is not read."""
    dead: dict[str, DeadKnob] = {}
    for name, knob in chain(
        notes.copied.items(),
        notes.too_late.items(),
        *(unreached_reads(file, notes.called) for file in notes.files.values()),
        notes.assigned.items(),
        *map(mentions, notes.files.values()),
    ):
        if name not in notes.used and name.isidentifier() and not _SET_BY_THE_SHELL.fullmatch(name):
            dead.setdefault(name, knob)
    return dead

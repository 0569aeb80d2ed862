"""Takes this site's paths out of a text that is posted elsewhere, but for their telling ends."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gate.core.naming import find_day
from gate.store.home import gate_home

_URL = r"\b(?!file:)[a-z][a-z0-9+]*://\S+"
_PLACEHOLDER = r"<(?:scratch|[A-Z0-9_]+)>/"  # for a node's folder or a secret
_LETTER = r"""(?:(?!\\[nrt ])[^\s'"`:;,|<>(){}]|\\ |\(\w+\)(?=/))"""
# Folders with spaces in their names, where a closing quote shows how far the path goes.
_WORD = r"(?: (?!-\w|\.)[\w&()+.-]+)"
_SPACED = rf"""(?:{_WORD}+/{_LETTER}*)+(?={_WORD}*\\?['"`](?!\w))"""
# A slash within a word, as in tok/s or ../lib, starts no path, unless it follows a flag or a `\n`.
_START = r"(?:(?<![\w/.~)}*%])|(?<=(?<!\w)-[A-Za-z])|(?<=-isystem)|(?<=\\[nrt]))"
_PATH = rf"{_START}(?:file://|~[\w.-]*|\.\.(?:/\.\.)*)?/+(?=[\w.])"
# The same at every site: the system's folders, and those within the images.
_COMMON = re.compile(
    r"/(?:dev|sys|proc|etc|lib|lib64|bin|usr/(?:local/)?(?:lib|lib64|bin|include)"
    r"|opt/(?:rocm[^/]*|venv|conda)|workspace/Primus|myworkspace|gate-[a-z-]+)(?:/|$)"
)
_DATED_DEPTH = 3  # a build's date is kept where it is among the last parts of its path


def make_path_hider(
    texts: Iterable[str], builds: Iterable[str] = (), labels: Sequence[str] = ()
) -> Callable[[str], str]:
    """Return a function that shortens the paths in any of these texts, and keeps them distinct.

    `builds` are paths that are known to be local, and may have spaces in them. `labels` are a
    person's words, in which a route like /api/v1 stays: only what starts in a folder here is cut.
    """
    home = str(gate_home().path)
    known = {home, str(Path(home).resolve()), str(Path.home()), *builds} - {"/"}
    starts = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    any_path = rf"(?:{_START}(?:{starts})|{_PATH}){_LETTER}*(?:{_SPACED})?"
    pattern = re.compile(rf"{_URL}|{_PLACEHOLDER}|({any_path})(?<![.!?\]])")

    def is_local(path: str) -> bool:
        is_common = _COMMON.match(path) or not re.search(r"[^/]/.", path)  # or just `/health`
        is_route = any(path in label for label in labels) and not _starts_here(path)
        return path.startswith(tuple(known)) or not (is_common or is_route)

    paths = {path for text in texts for path in pattern.findall(text) if path and is_local(path)}
    short = {path: _shorten(path, paths, home) for path in paths}
    return lambda text: pattern.sub(lambda found: short.get(found[0], found[0]), text)


def _starts_here(path: str) -> bool:
    """Tell whether a path is plainly a file's, or this machine has its first two parts."""
    return path[0] != "/" or os.path.exists(Path(*Path(path).parts[:3]))  # noqa: PTH110


def _shorten(path: str, paths: Iterable[str], home: str) -> str:
    """Return the path within GATE_HOME, or else its shortest end that none of the others has."""
    if Path(path).is_relative_to(home):
        return path.replace(home, "GATE_HOME", 1)
    if Path(path) == Path.home():
        return "HOME"
    parts = Path(path).parts
    others = {Path(other).parts for other in paths} - {parts}
    dated = [n for n, part in enumerate(reversed(parts[-_DATED_DEPTH:]), 1) if find_day(part)]
    length = min(dated, default=1)
    while length < len(parts) - 1 and any(other[-length:] == parts[-length:] for other in others):
        length += 1
    return "/".join(("...", *parts[-length:]))

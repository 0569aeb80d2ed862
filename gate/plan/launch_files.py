"""Finds the scripts and modules that a workload's command runs, sources or imports.

It goes by the names that the files mention, outside comments and `echo`, and runs nothing. What it
finds enters fingerprints, so finding more or less starts new series in users' histories. It uses
`glob` and `os.path` since any word may be tried, and pathlib raises for a closed or overlong path.
"""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".py", ".pl", ".awk", ".js", ".jl", ".lua", ".R", ".mk")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_RECIPE_LINE = re.compile(r"^\t[@+-]*((?:.*\\\n)*.*)", re.MULTILINE)  # each has a shell of its own
_RUNS_NEXT_WORD = re.compile(r"\.|source|(ba|z)?sh|python[\d.]*|perl")
_IMPORTS_NEXT_WORD = ("-m", "--module", "import_module", "run_module", "__import__")
_ONLY_TEXT = re.compile(
    r"""^[ \t]*\#.* | [ \t]\#[ \t].*                   # a comment
    | (\"\"\"|''')[\s\S]*?\1                           # a docstring
    | \b(?:echo|printf)[ ][^\n;|&`(]*(?=$|;|&)         # a message
    | \bprint\([^\n()]*\)""",
    re.MULTILINE | re.VERBOSE,
)
_IMPORT = re.compile(r"(?:\bfrom +([\w.]+) +)?\bimport +(\([^)]*\)|(?:[\w., *]|\\\n)+)")
_STRING = re.compile(r"""(?:(\w+)\(\s*)?f?(["'])(.*?)\2""")  # with the function that it is given to
_VARIABLE = re.compile(r"\$(\w+)|\$?\{(\w+)(?::?[-=]([^{}]*)|[%#\[][^{}]*)?\}")
_ASSIGNMENT = re.compile(r"(?<![\w-])(\w+)=([\w./*-]+)(?!\S)")
_WORD = re.compile(r"[\w./*+@\0-]+|[()]")  # a NUL stands for a space in a name
_PHRASE = re.compile(r"""([\w./*+@-][\w./*+@ -]*)(["']?)""")  # with the quote that ends it
# Upgrading the gate or the system is no edit to a workload.
_INSTALLED = tuple(f"{path}/" for path in (Path(__file__).parents[1], sys.prefix, "/usr", "/etc"))
_ANY = "*"  # stands for what only a run can know, such as `$(dirname "$0")`


def read_launch_files(
    folder: Path, command: Sequence[str], env: Mapping[str, str], original: Path
) -> dict[str, bytes]:
    """Return the files' contents by their paths in `folder`, which is `original` or its copy."""
    search = _Search(folder, f"{original}/", dict(env))
    # A variable may name a script that only a program in the image starts.
    search.follow("\n".join((" ".join(command), *env.values())), Path())
    # The list grows meanwhile. A chain of imports can be too long for recursion.
    for module, cwd in search.modules:
        search.cwd = cwd
        search.follow(search.found[module].decode(errors="replace"), Path(module).parent, True)
    return search.found


@dataclass
class _Search:
    """One walk from file to file. Its paths are relative to `root`, unless they lie outside it."""

    root: Path
    absolute: str  # how an absolute path into the folder starts
    variables: dict[str, str]
    cwd: Path = Path()
    folders: list[Path] = field(default_factory=list)  # named so far, as in PYTHONPATH
    found: dict[str, bytes] = field(default_factory=dict)
    modules: list[tuple[str, Path]] = field(default_factory=list)  # Python files, with their cwd
    listings: dict[Path, set[str]] = field(default_factory=dict)

    def follow(self, text: str, here: Path, is_python: bool = False) -> None:
        """Add the files that a text names, and theirs in turn. It lies in the folder `here`."""
        text = _ONLY_TEXT.sub("", text)
        if here not in self.folders and not self._find("__init__.py", [here]):
            self.folders.append(here)
        strings = (f'{function} "{string}"' for function, _, string in _STRING.findall(text))
        words = self._words("\n".join(strings) if is_python else text)
        # Options such as the one in `bash -e inner` hide what a word is given to.
        words = (word for word in words if word in _IMPORTS_NEXT_WORD or not word.startswith("-"))
        for before, word in self._pair(words):
            beside_first = is_python or word.startswith(f"{_ANY}/")
            places = (here, self.cwd) if beside_first else (self.cwd, here)
            is_cd = before in ("cd", "pushd")
            if word.startswith("/") and not (is_cd or word.endswith(_SCRIPT_SUFFIXES)):
                continue  # a program or data
            paths = self._find(word.removeprefix(f"{_ANY}/"), (*places, *self.folders))
            folders = [path for path in paths if os.path.isdir(self.root / path)]  # noqa: PTH112
            self.folders += [path for path in folders if path not in self.folders]
            if is_cd:
                self.cwd = folders[0] if folders else here
            if before in _IMPORTS_NEXT_WORD:
                self._import(word, here)
                self._import(f"{word}.__main__", here)
            if "make" in (before, word) and not is_python:
                # The word after it may be the folder of `make -C`.
                self._add_makefile([self.cwd] if word == "make" else folders)
            self._add_named(paths, before)
        for package, names in _IMPORT.findall(text):
            prefix = f"{package}." if package.strip(".") else package
            for name in re.findall(r"(?:^|[,(])[\s\\]*([\w.*]+)", names):
                self._import(prefix + name.replace("*", "__init__"), here)

    def _pair(self, words: Iterator[str]) -> Iterator[tuple[str, str]]:
        """Yield each word after the one before it, and undo a `cd` at a `)` or a `popd`."""
        before = ""
        outer: list[Path | None] = []
        for word in words:
            if word in ("(", "pushd"):
                # In `cd $(dirname "$0")`, the `cd` is not the subshell's.
                outer.append(None if before in ("cd", "pushd") else self.cwd)
            elif word in (")", "popd") and outer:
                self.cwd = outer.pop() or self.cwd
            if word not in ("(", ")"):
                yield before, word
                before = word

    def _words(self, text: str) -> Iterator[str]:
        """Yield the words, with the variables' values filled in where they are known."""
        text = text.replace(self.absolute, f"{_ANY}/").replace("\0", " ")
        for line in re.split("[\n;]", text):
            line = re.sub("([)`])[\"']?/", rf"\1 {_ANY}/", _VARIABLE.sub(self._expand, line))
            line = re.sub("[\"']", "", _PHRASE.sub(self._join_name, line))
            line = re.sub(r"(?<=\S)\\ ", "\0", re.sub(r"(?<=\s-m)(?=\w)", " ", line))
            self.variables |= dict(_ASSIGNMENT.findall(line))
            yield from (word.replace("\0", " ") for word in _WORD.findall(line))

    def _join_name(self, phrase: re.Match[str]) -> str:
        """Make one word of a quoted phrase that names a file or a folder."""
        name = phrase[1].removeprefix(f"{_ANY}/")
        is_name = phrase[2] and " " in name and self._find(name, (self.cwd, *self.folders))
        return phrase[0].replace(" ", "\0") if is_name else phrase[0]

    def _expand(self, variable: re.Match[str]) -> str:
        return self.variables.get(variable[1] or variable[2]) or variable[3] or _ANY

    def _find(self, name: str, places: Sequence[Path]) -> list[Path]:
        """Return what a name or a pattern means, in the first place that has it."""
        # A pattern counts only if it is for scripts, and not for all of them.
        is_vague = name.removeprefix("./").startswith(_ANY) or not name.endswith(_SCRIPT_SUFFIXES)
        if _ANY in name and is_vague:
            return []
        first = name.partition("/")[0]
        for place in dict.fromkeys(places):
            # Most words name nothing, and a shared file system is slow to say so.
            if first not in ("", ".", "..") and _ANY not in first and first not in self._ls(place):
                continue
            pattern = os.path.normpath(Path(glob.escape(str(place)), name))
            if pattern.startswith(("..", *_INSTALLED)):
                continue
            if matches := glob.glob(pattern, root_dir=self.root):  # noqa: PTH207
                return [Path(match) for match in sorted(matches)]
        return []

    def _ls(self, place: Path) -> set[str]:
        if place not in self.listings:
            names = glob.glob("*", root_dir=self.root / place, include_hidden=True)  # noqa: PTH207
            self.listings[place] = set(names)
        return self.listings[place]

    def _import(self, module: str, here: Path) -> None:
        """Add a module, with the packages that hold it."""
        name = module.lstrip(".")
        if dots := len(module) - len(name):
            places = [here.joinpath(*[".."] * (dots - 1))]
        elif self._find("__init__.py", [here]):
            places = [self.cwd, *self.folders]
        else:
            places = [here, self.cwd, *self.folders]
        parts = name.split(".")
        for end in range(1, len(parts) + 1):
            stem = "/".join(parts[:end])
            for file in (f"{stem}.py", f"{stem}/__init__.py"):
                for path in self._find(file, places):
                    self._add(path, is_run=True)

    def _add_named(self, paths: Sequence[Path], before: str) -> None:
        """Add the files that a word names. Only one that is sourced can change the folder."""
        cwd = self.cwd
        for path in paths:
            self._add(path, is_run=bool(_RUNS_NEXT_WORD.fullmatch(before)))
            if before not in (".", "source"):
                self.cwd = cwd

    def _add_makefile(self, folders: Sequence[Path]) -> None:
        """Follow all of the makefile that `make` reads in a folder, whatever the target."""
        for path in [path for name in _MAKEFILES for path in self._find(name, folders)][:1]:
            cwd, self.cwd = self.cwd, path.parent
            self._add(path, is_run=True)
            self.cwd = cwd

    def _add(self, path: Path, is_run: bool) -> None:
        """Read and follow a file that is run, or that looks like a script or a program."""
        file = self.root / path
        if str(path) in self.found or not (os.access(file, os.R_OK) and file.is_file()):
            return
        with file.open("rb") as stream:
            start = stream.read(4)
            is_program = start == b"\x7fELF" and ".so" not in path.suffixes
            if not (is_run or is_program or path.suffix in _SCRIPT_SUFFIXES or start[:2] == b"#!"):
                return
            content = self.found[str(path)] = start + stream.read()
        if path.suffix == ".py":
            self.modules.append((str(path), self.cwd))
        elif path.name in _MAKEFILES or path.suffix == ".mk":
            self.follow(
                _RECIPE_LINE.sub(r"(\n\1\n)", content.decode(errors="replace")), path.parent
            )
        elif not is_program:
            self.follow(content.decode(errors="replace"), path.parent)

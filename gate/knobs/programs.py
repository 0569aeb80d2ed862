"""Follows a command into the scripts that it sources or starts."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from gate.knobs.python_reads import is_readable, module_files, reads_of_code, reads_of_file
from gate.knobs.shell import GAP, HOLE, Action, Shell, Unfollowed, Value
from gate.knobs.slurm_options import apply_options, find_directives, split_options
from gate.knobs.syntax import Place, parse

_SHELL = re.compile(r"(ba|da|k|z|a)?sh")
_PYTHON = re.compile(r"python[\d.]*|torchrun|deepspeed|accelerate|pytest")
_CONTAINER = re.compile(r"docker|podman")
_SLURM = re.compile(r"srun|sbatch")
_WRAPPER = re.compile(
    r"mpirun|mpiexec|timeout|time|nohup|nice|setsid|stdbuf|numactl|taskset|flock"
    r"|xargs|uv|apptainer|singularity"
)


@dataclass(frozen=True)
class Call:
    """One command, with its words expanded."""

    words: list[str]
    place: Place
    text: str  # as written


Runner = Callable[[Shell, Call], None]


def run_program(shell: Shell, call: Call) -> None:
    """Follow an external command, if it is one that can read a knob or start a script."""
    if runner := _find_runner(shell, call.words[0]):
        shell.depend_on_texts()
        runner(shell, call)
    elif call.words[0].endswith(HOLE) and any(w.endswith(".py") for w in call.words):
        _run_python(shell, call)  # "$PYTHON" train.py
    elif call.words[0].endswith(HOLE):
        _run_wrapper(shell, call)  # $LAUNCHER bash train.sh


def source_script(shell: Shell, call: Call) -> None:
    """Run `source FILE` in the caller's scope."""

    def run(path: Path) -> None:
        body = partial(shell.run_in_frame, "source", partial(_run_file, shell, path))
        arguments = [("@", Value((GAP.join(call.words[2:]),)))] if call.words[2:] else []
        shell.run_in_frame("arguments", partial(shell.call, path, call.place, body), *arguments)

    if paths := _find_script(shell, call, call.words[1] if call.words[1:] else HOLE):
        shell.state.run_one_of([partial(run, path) for path in paths])


def start_script(shell: Shell, path: Path, arguments: list[str], place: Place) -> None:
    """Run a script in a child shell."""
    shell.notes.script = shell.notes.script or path
    body = partial(shell.call, path, place, partial(_run_file, shell, path))
    _run_child(shell, [str(path), *arguments], place, body)


def _find_runner(shell: Shell, word: str) -> Runner | None:
    name = word.rpartition("/")[2]
    is_script = "/" in word and any(map(_find_interpreter, shell.paths(word)))
    if is_script and not _PYTHON.fullmatch(name):
        return _run_executable
    for pattern, runner in _PROGRAMS:
        if pattern.fullmatch(name):
            return runner
    return _run_executable if name.endswith((".sh", ".bash", ".py")) else None


def _find_interpreter(path: Path) -> Runner | None:
    """Return what runs an executable file, going by its first line and else by its suffix."""
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                first = file.readline(200)
            names = re.split(r"[\s/]+", first) if first.startswith("#!") else []
            if any(map(_PYTHON.fullmatch, names)):
                return _run_python
            if any(map(_SHELL.fullmatch, names)) or path.suffix in (".sh", ".bash"):
                return _run_shell
    return None


def _run_executable(shell: Shell, call: Call) -> None:
    known = next(filter(None, map(_find_interpreter, shell.paths(call.words[0]))), None)
    runner = known or (_run_python if call.words[0].endswith(".py") else _run_shell)
    runner(shell, replace(call, words=["", *call.words]))


def _find_script(shell: Shell, call: Call, word: str) -> list[Path]:
    paths = [path for path in shell.paths(word) if is_readable(path)]
    return _note_targets(shell, call, paths, "" if HOLE in word else word)


def _note_targets(shell: Shell, call: Call, paths: list[Path], target: str = "") -> list[Path]:
    """Note the call as followed if it has `paths`, else as unfollowed, and return them."""
    if paths:
        shell.notes.followed.add(Unfollowed(call.place, call.text))
    else:
        shell.notes.unfollowed.append(Unfollowed(call.place, call.text, target))
    return paths


def _run_file(shell: Shell, path: Path) -> None:
    if path not in shell.notes.files:
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
        if "\r\n" in text:
            shell.notes.crlf.append(path)
        shell.notes.files[path] = parse(text.replace("\r\n", "\n"), path)
    shell.run_in(shell.notes.files[path], shell.notes.files[path].root)


def _run_child(shell: Shell, argv: list[str], place: Place, body: Action) -> None:
    def run() -> None:
        shell.state.set("0", Value((argv[0],)))
        shell.state.set("@", Value((GAP.join(argv[1:]),)))
        shell.run_in_frame("subshell", body)
        if shell.state.reachable:
            shell.run_traps(place)

    frames, shell.frames = shell.frames, []
    shell.state.depth += 1
    shell.state.attempt(run)
    shell.state.depth -= 1
    shell.frames = frames


def _run_shell(shell: Shell, call: Call) -> None:
    words, flags = call.words[1:], ""
    while words and words[0].startswith(("-", "+")):
        flags += "" if words[0].startswith("--") else words[0]
        words = words[2 if re.fullmatch(r"[-+]\w*[oO]|--rcfile", words[0]) else 1 :]
    if "n" in flags:
        return
    if words and "c" not in flags and "s" not in flags:
        shell.notes.script = shell.notes.script or next(iter(shell.paths(words[0])), None)
        for path in _find_script(shell, call, words[0]):
            start_script(shell, path, words[1:], call.place)
    elif code := (words[0], call.place) if words and "c" in flags else shell.stdin:
        shell.notes.script = shell.notes.script or call.place.file
        if code[0] == HOLE:
            _note_targets(shell, call, [])
        argv = words[1:] if "c" in flags else ["bash", *words]
        _run_child(shell, argv or ["bash"], call.place, partial(shell.run_text, *code))


def _run_python(shell: Shell, call: Call) -> None:
    for name, place in _follow_python(shell, call):
        shell.read(name, place)


def _follow_python(shell: Shell, call: Call) -> Iterator[tuple[str, Place]]:
    for index, (previous, word) in enumerate(pairwise(call.words), 1):
        if previous == "-c":
            yield from reads_of_code(word.replace(HOLE, "_"), call.place)
            return
        if previous in ("--no-python", "--no_python"):
            _run_wrapper(shell, replace(call, words=call.words[index - 1 :]))
            return
        if previous in ("-m", "--module") and not word.startswith(("torch.", "pip", "pytest")):
            modules = [path for cwd in shell.paths(".") for path in module_files(cwd, word)]
            paths = _note_targets(shell, call, modules)
        elif word.endswith(".py") or (index == 1 and _is_python_script(shell, word)):
            paths = _find_script(shell, call, word)
        else:
            continue
        for path in paths:
            yield from reads_of_file(path, shell.notes.python)
        return
    if shell.stdin:
        yield from reads_of_code(shell.stdin[0].replace(HOLE, "_"), shell.stdin[1])
    elif HOLE in call.words[1:2]:
        _note_targets(shell, call, [])


def _is_python_script(shell: Shell, word: str) -> bool:
    return _run_python in map(_find_interpreter, shell.paths(word))


def _run_wrapper(shell: Shell, call: Call) -> None:
    """Skip a launcher's own options, up to the first word that can be followed."""
    for index, word in enumerate(call.words[1:], 1):
        if not word.startswith("-") and (runner := _find_runner(shell, word)):
            runner(shell, replace(call, words=call.words[index:]))
            return


def _run_slurm(shell: Shell, call: Call) -> None:
    """Follow `srun` or `sbatch`, with the variables that its options pass on."""
    options, words = split_options(call.words)
    if call.words[0].endswith("sbatch"):
        paths = (path for word in words[1:] for path in shell.paths(word) if is_readable(path))
        script = next((path for path in paths if _find_interpreter(path)), None)
        options = (find_directives(script) if script else {}) | options

    def run() -> None:
        apply_options(shell, options, call.place)
        _run_wrapper(shell, replace(call, words=words))

    shell.state.attempt(run)


def _run_env(shell: Shell, call: Call) -> None:
    def run() -> None:
        words = call.words[1:]
        while words and (words[0].startswith("-") or "=" in words[0]):
            word, *words = words
            name, _, text = word.partition("=")
            if word in ("-", "-i", "--ignore-environment"):
                return
            if name in ("-u", "--unset"):
                name, *words = [text, *words] if text else words or [""]
                shell.assign(name, Value(("",)), call.place, "unset")
            elif not word.startswith("-"):
                shell.assign(name, Value((text,)), call.place)
                shell.export(name)
        if words:
            run_program(shell, replace(call, words=words))

    shell.state.attempt(run)


def _run_printenv(shell: Shell, call: Call) -> None:
    for name in call.words[1:]:
        shell.read(name, call.place)


def _run_container(shell: Shell, call: Call) -> None:
    """Read the variables that are passed by name: only those get into a container."""
    for previous, word in pairwise(call.words):
        if previous in ("-e", "--env"):
            shell.read(word, call.place)
        elif passed := re.fullmatch(r"(?:--env=|-e=?)([A-Z_]\w*)", word):
            shell.read(passed[1], call.place)


_PROGRAMS: tuple[tuple[re.Pattern[str], Runner], ...] = (
    (_SHELL, _run_shell),
    (_PYTHON, _run_python),
    (_SLURM, _run_slurm),
    (_WRAPPER, _run_wrapper),
    (_CONTAINER, _run_container),
    (re.compile("env"), _run_env),
    (re.compile("printenv"), _run_printenv),
)

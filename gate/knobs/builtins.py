"""Runs functions and builtins: the commands that change the shell itself."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

from tree_sitter import Node

from gate.knobs.programs import Call, run_program, source_script
from gate.knobs.shell import CUT, GAP, HOLE, Shell, Value, distinct
from gate.knobs.syntax import Place, parts_of, text_of
from gate.knobs.words import split

# Builtins that lead nowhere else, whatever their arguments say.
_TEXT_BLIND = {"printf", "shift", "return", "exit"}


def execute(shell: Shell, words: list[Value], node: Node) -> None:
    """Run a command once for each text that its words may have."""
    for word in words:
        shell.use(word)
    name = text_of(node.child_by_field_name("name") or node)
    if "$" in name or (name in _BUILTINS and name not in _TEXT_BLIND):
        shell.depend_on_texts()
    lines = distinct(
        GAP.join(word.texts[i % len(word.texts)] for word in words)
        for i in range(max((len(word.texts) for word in words), default=1))
    )
    place, text = shell.source.place(node), " ".join(text_of(node).replace("\\\n", "").split())
    by_name: dict[str, list[Call]] = {}
    for line in filter(None, map(split, lines)):
        by_name.setdefault(line[0], []).append(Call(line, place, text))
    if by_name:
        shell.state.run_one_of([partial(_dispatch, shell, *calls) for calls in by_name.values()])


def _dispatch(shell: Shell, *calls: Call) -> None:
    """Run one command, with any one of the arguments in `calls`."""
    call = calls[0]
    if not call.words:
        return
    name = call.words[0]
    if HOLE in name:
        shell.note_cut(name, call.place)
        # `run_$mode` may call any function that starts so, and `"$@"` any at all.
        prefix = name.partition(HOLE)[0]
        if prefix or call.text.lstrip('"').startswith(("$@", "$1", "${1", "${@")):
            for key, (known, _, _) in list(shell.functions.items()):
                if known.startswith(prefix):
                    shell.state.run_maybe(partial(_call_function, shell, calls, key))
    run = _BUILTINS.get(name, run_program)
    other = partial(shell.state.run_one_of, [partial(run, shell, each) for each in calls])
    keys = shell.state.get(f"{name}()").texts
    shell.state.run_one_of(
        [
            other if key in (HOLE, CUT) else partial(_call_function, shell, calls, key)
            for key in keys
        ]
    )


def _call_function(shell: Shell, calls: Sequence[Call], key: str) -> None:
    name, source, node = shell.functions[key]
    _, body, *redirects = parts_of(node)
    shell.notes.called.add(name)
    arguments = ("@", Value(distinct(GAP.join(call.words[1:]) for call in calls)))
    # The inner frame undoes a `shift`, so that it is no part of the call's summary.
    run = partial(shell.run_in_frame, "function", partial(shell.run_in, source, *redirects, body))
    cached = partial(shell.call, key, calls[0].place, partial(run, arguments))
    shell.run_in_frame("arguments", cached, arguments)


def declare(
    shell: Shell, keyword: str, operands: Sequence[tuple[str, Value] | Value], place: Place
) -> None:
    """Run `export`, `local`, `declare`, `typeset` or `readonly` on words and assignments."""
    flags = ""
    for operand in operands:
        if not isinstance(operand, Value):
            _declare_one(shell, keyword, flags, *operand, place)
            continue
        for text in shell.use(operand).texts:
            for word in split(text):
                name, equals, rest = word.partition("=")
                if word.startswith("-"):
                    flags += word
                else:
                    value = Value((rest,)) if equals else None
                    one = partial(_declare_one, shell, keyword, flags, name, value, place)
                    shell.state.run_one_of([one, lambda: None] if operand.texts[1:] else [one])


def _declare_one(
    shell: Shell, keyword: str, flags: str, name: str, value: Value | None, place: Place
) -> None:
    if "f" in flags:
        # The function is handed to another shell, often one that cannot be followed.
        shell.export(f"{name}()")
        shell.run_subshell(partial(_dispatch, shell, Call([name, HOLE], place, name)))
        return
    if "p" in flags:
        shell.read(name, place)
        return
    if value and "n" in flags and keyword != "export":
        for target in value.texts:
            shell.read(target, place)
    how = "overwritten"
    function = next((f for f in reversed(shell.frames) if f.kind == "function"), None)
    if function and keyword not in ("export", "readonly") and "g" not in flags:
        how = "shadowed by a local variable"
        if name not in function.shadowed:
            function.shadowed[name] = shell.state.get(name)
            value = value or Value(("",))
    if value:
        shell.assign(name, value, place, how)
    if "A" in flags:
        _make_associative(shell, name, place)
    if "x" in flags or (keyword == "export" and "n" not in flags):
        shell.export(name)


def _make_associative(shell: Shell, name: str, place: Place) -> None:
    shell.state.set(f"{name}[]", Value(("keyed",)))
    if (old := shell.state.get(name)).inherited:
        # The environment holds no arrays, so no key gets its value from there.
        shell.assign(name, Value(old.texts, old.origins), place, "made an associative array")


def _operands(call: Call, valued: str = "") -> list[str]:
    """Return the words after the options. The option letters in `valued` take a value."""
    words = call.words[1:]
    while words and words[0].startswith("-"):
        words = words[2 if words[0][-1] in valued else 1 :]
    return words


def _overwrite(shell: Shell, call: Call, names: list[str]) -> None:
    for name in names:
        shell.assign(name, Value(), call.place)


def _unset(shell: Shell, call: Call) -> None:
    for name in _operands(call):
        if "-f" in call.words:
            shell.state.set(f"{name}()", Value())
        else:
            shell.assign(name, Value(("",)), call.place, "unset")


def _printf(shell: Shell, call: Call) -> None:
    if call.words[1:2] == ["-v"]:
        _overwrite(shell, call, call.words[2:3])


def _let(shell: Shell, call: Call) -> None:
    for expression in call.words[1:]:
        shell.run_text(f"(({expression}))", call.place)


def _test(shell: Shell, call: Call) -> None:
    for option, name in pairwise(call.words):
        if option == "-v":
            shell.read(name, call.place)


def _leave(kinds: tuple[str, ...], shell: Shell, _: Call) -> None:
    """Leave the innermost frame of these kinds, as `return` and `break` do."""
    frame = next((f for f in reversed(shell.frames) if f.kind in (*kinds, "subshell")), None)
    if frame:
        frame.exits.append(shell.state.changes(frame.mark))
        shell.state.reachable = False


def _exit(shell: Shell, call: Call) -> None:
    shell.run_traps(call.place)
    shell.state.reachable = False


def _exec(shell: Shell, call: Call) -> None:
    if words := _operands(call, "a"):
        run_program(shell, replace(call, words=words))
        shell.state.reachable = False


def _bypass_functions(shell: Shell, call: Call) -> None:
    if (words := _operands(call)) and call.words[1] not in ("-v", "-V"):
        _BUILTINS.get(words[0], run_program)(shell, replace(call, words=words))


def _trap(shell: Shell, call: Call) -> None:
    if len(words := _operands(call)) > 1:
        shell.state.set("-trap", Value(distinct([*shell.state.get("-trap").texts, words[0]])))
        shell.run_traps(call.place)


def _set(shell: Shell, call: Call) -> None:
    options = list(takewhile(lambda word: word != "--", call.words[1:]))
    for option, following in pairwise([*options, ""]):
        if option[0] in "-+" and ("a" in option or following == "allexport"):
            shell.state.set("-a", Value(("on" if option[0] == "-" else "off",)))
    if "--" in call.words:
        shell.state.set("@", Value((GAP.join(call.words[len(options) + 2 :]),)))


def _shift(shell: Shell, call: Call) -> None:
    count = int(call.words[1]) if call.words[1:] and call.words[1].isdecimal() else 1
    texts = shell.state.get("@").texts
    rests = (GAP.join(split(text)[count:]) or (HOLE if HOLE in text else "") for text in texts)
    shell.state.set("@", Value(distinct(rests)))


def _resolve_operand(shell: Shell, call: Call) -> Value:
    paths = [path for word in _operands(call)[:1] for path in shell.paths(word)]
    return Value(distinct(map(str, paths)) or (HOLE,))


def _cd(shell: Shell, call: Call) -> None:
    if call.words[0] == "pushd":
        shell.state.set("-pushed", shell.state.get("PWD"))
    back = {"popd": "-pushed", "-": "OLDPWD"}.get(call.words[-1])
    target = shell.state.get(back) if back else _resolve_operand(shell, call)
    shell.state.set("OLDPWD", shell.state.get("PWD"))
    shell.state.set("PWD", Value(target.texts, exported=True))


def _make_printer(output: Callable[[Shell, Call], Value]) -> Callable[[Shell, Call], None]:
    """Return a builtin that prints `output`, for a command substitution to pick up."""
    return lambda shell, call: shell.state.set("-output", output(shell, call))


def _dirname(_: Shell, call: Call) -> Value:
    path = call.words[-1].rstrip("/")
    return Value((HOLE if path.endswith(HOLE) else os.path.dirname(path) or ".",))  # noqa: PTH120


_BUILTINS: Mapping[str, Callable[[Shell, Call], None]] = {
    **dict.fromkeys(("source", "."), source_script),
    **dict.fromkeys(("break", "continue"), partial(_leave, ("loop",))),
    **dict.fromkeys(("cd", "pushd", "popd"), _cd),
    **dict.fromkeys(("command", "builtin"), _bypass_functions),
    **dict.fromkeys(("realpath", "readlink"), _make_printer(_resolve_operand)),
    "return": partial(_leave, ("function", "source")),
    "exit": _exit,
    "exec": _exec,
    "time": lambda shell, call: _dispatch(shell, replace(call, words=_operands(call))),
    "eval": lambda shell, call: shell.run_text(" ".join(call.words[1:]), call.place),
    "trap": _trap,
    "read": lambda shell, call: _overwrite(shell, call, _operands(call, "dinNptu")),
    "mapfile": lambda shell, call: _overwrite(shell, call, _operands(call, "dnOsuCc")),
    "readarray": lambda shell, call: _overwrite(shell, call, _operands(call, "dnOsuCc")),
    "getopts": lambda shell, call: _overwrite(shell, call, call.words[2:3]),
    "printf": _printf,
    "unset": _unset,
    "let": _let,
    "test": _test,
    "set": _set,
    "shift": _shift,
    "dirname": _make_printer(_dirname),
    "pwd": _make_printer(lambda shell, _: shell.state.get("PWD")),
}

"""The statements that hold no others: assignments, commands, redirections and tests."""

from __future__ import annotations

from functools import partial

from tree_sitter import Node

from gate.knobs.builtins import declare, execute
from gate.knobs.machine import Shell
from gate.knobs.state import Value
from gate.knobs.syntax import parts_of, text_of
from gate.knobs.words import EXPANSIONS, arithmetic, assignment, evaluate, evaluate_split, heredoc

_NUMERIC_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def define_function(shell: Shell, node: Node) -> None:
    name = text_of(parts_of(node)[0])
    key = f"{name} {shell.source.place(node)} {node.start_byte}"
    shell.functions[key] = (name, shell.source, node)
    shell.state.set(f"{name}()", Value((key,)))


def assign(shell: Shell, node: Node) -> None:
    shell.assign(*assignment(shell, node), shell.source.place(node))


def declaration(shell: Shell, node: Node) -> None:
    if any(part.type in ("string", "concatenation", *EXPANSIONS) for part in parts_of(node)):
        shell.depend_on_texts()
    operands = [
        assignment(shell, part) if part.type == "variable_assignment" else evaluate(shell, part)
        for part in parts_of(node)
    ]
    declare(shell, node.children[0].type, operands, shell.source.place(node))


def command(shell: Shell, node: Node) -> None:
    place = shell.source.place(node)
    parts = parts_of(node)
    prefixes = [part for part in parts if part.type == "variable_assignment"]
    shell.run(*(part for part in parts if part.type.endswith("_redirect")))
    words = [Value((node.children[0].type,))] if node.type == "unset_command" else []
    for part in parts:
        if part.type == "command_name":
            words += [evaluate_split(shell, child) for child in part.children]
        elif part not in prefixes and not part.type.endswith("_redirect"):
            words.append(evaluate_split(shell, part))

    def run() -> None:
        for prefix in prefixes:
            name, value = assignment(shell, prefix)
            shell.frames[-1].shadowed.setdefault(name, shell.state.get(name))
            shell.assign(name, value, place)
            shell.export(name)
        execute(shell, words, node)

    if prefixes:
        shell.within("prefix", run)
    else:
        run()
    shell.stdin = None


def redirected(shell: Shell, node: Node) -> None:
    redirects = [part for part in parts_of(node) if part.type.endswith("_redirect")]
    body = [part for part in parts_of(node) if part not in redirects]
    if body and body[0].type == "list":
        # They belong to the list's last command, which sees what the others assigned.
        shell.run(*parts_of(body[0])[:1])
        if shell.state.reachable:
            shell.state.maybe(partial(shell.run, *redirects, *parts_of(body[0])[1:]))
    else:
        shell.run(*redirects)
        stdin = shell.stdin
        shell.run(*body)
        shell.stdin = stdin
    # The rest of a here-document's line (`| bash`, `&& next`) hangs below the redirect.
    for redirect in redirects:
        for part in parts_of(redirect) if redirect.type == "heredoc_redirect" else ():
            if not part.type.startswith("heredoc_") and shell.state.reachable:
                shell.state.maybe(partial(shell.run, part))
    shell.stdin = None


def here_document(shell: Shell, node: Node) -> None:
    for body in node.children:
        if body.type == "heredoc_body":
            shell.stdin = heredoc(shell, node, body), shell.source.place(body)


def here_string(shell: Shell, node: Node) -> None:
    for word in parts_of(node):
        shell.stdin = shell.use(evaluate(shell, word)).texts[0], shell.source.place(node)


def condition(shell: Shell, node: Node, numeric: bool = False) -> None:
    """`[[ X -gt 1 ]]` and `[ -v X ]` read X without a dollar sign."""
    numeric = numeric or node.children[0].type == "[["
    parts = parts_of(node)
    operators = [text_of(part) for part in parts if part.type == "test_operator"]
    for part in parts:
        if part.type.endswith("_expression"):
            condition(shell, part, numeric)
        elif operators == ["-v"]:
            for name in shell.use(evaluate(shell, part)).texts:
                shell.read(name, shell.source.place(part))
        elif numeric and part.type == "word" and set(operators) & set(_NUMERIC_TESTS):
            shell.use(arithmetic(shell, part))
        else:
            shell.run(part)

"""Control flow: which statements may run, and in whose scope."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path

from tree_sitter import Node

from gate.knobs import statements
from gate.knobs.machine import Shell
from gate.knobs.state import HOLE, Action, Changes, Value, distinct
from gate.knobs.syntax import parts_of, text_of
from gate.knobs.words import arithmetic, evaluate, evaluate_split, split


def run_statement(shell: Shell, node: Node) -> None:
    _STATEMENTS.get(node.type, _word)(shell, node)


def _word(shell: Shell, node: Node) -> None:
    shell.use(evaluate(shell, node))


def _sequence(shell: Shell, nodes: list[Node]) -> None:
    for node, following in pairwise([*nodes, None]):
        if node is None or not node.is_named:
            continue
        if following and following.type == "&":
            shell.subshell(partial(shell.run, node))
        else:
            shell.run(node)


def _block(shell: Shell, node: Node) -> None:
    if node.children and node.children[0].type == "((":
        shell.use(arithmetic(shell, node))
    else:
        _sequence(shell, node.children)


def _unparsed(shell: Shell, node: Node) -> None:
    """The structure is lost here, so any part may run and none is sure to."""
    for child in parts_of(node):
        shell.state.maybe(partial(shell.run, child))


def _subshell(shell: Shell, node: Node) -> None:
    shell.subshell(partial(_block, shell, node))


def _pipeline(shell: Shell, node: Node) -> None:
    for part in parts_of(node):
        body = part.child_by_field_name("body")
        if body and body.type == "list":
            # The grammar pulls all of `a && b >log | c` into the pipe; `a` is really outside.
            shell.state.maybe(partial(shell.run, part))
        else:
            shell.subshell(partial(shell.run, part))


def _list(shell: Shell, node: Node) -> None:
    later: list[Node] = []
    while node.type == "list":
        node, *rest = parts_of(node)
        later += rest
    shell.run(node)
    for part in reversed(later):
        if shell.state.reachable:
            shell.state.maybe(partial(shell.run, part))


def _if(shell: Shell, node: Node) -> None:
    clauses = [node, *(c for c in node.children if c.type in ("elif_clause", "else_clause"))]
    outcomes: list[Changes] = []
    mark = shell.state.mark()

    def take(body: list[Node]) -> None:
        _sequence(shell, body)
        if shell.state.reachable:
            outcomes.append(shell.state.changes(mark))

    def try_clauses() -> None:
        for clause in clauses:
            own = [child for child in clause.children if not child.type.endswith("_clause")]
            then = next((i for i, child in enumerate(own) if child.type == "then"), 0)
            _sequence(shell, own[:then])
            condition = [text_of(child) for child in own[:then] if child.is_named]
            if not shell.state.reachable:
                return
            if condition != ["false"]:
                shell.state.attempt(partial(take, own[then:]))
            if clause.type == "else_clause" or condition == ["true"]:
                return
        take([])

    shell.state.attempt(try_clauses)
    shell.state.join(outcomes)


def _case(shell: Shell, node: Node) -> None:
    items = [child for child in node.children if child.type == "case_item"]
    shell.run(*(child for child in parts_of(node) if child.type != "case_item"))
    outcomes: list[Changes] = []
    fallen: list[Changes] = []

    def take(item: Node) -> None:
        shell.state.join([{}, *fallen])
        _block(shell, item)

    for item in items:
        ends = shell.state.attempt(partial(take, item))
        fallen = ends if item.child_by_field_name("fallthrough") else []
        outcomes += ends
    patterns = [text_of(p) for item in items for p in item.children_by_field_name("value")]
    shell.state.join(outcomes if "*" in patterns else [{}, *outcomes])


def _repeat(shell: Shell, once: Action) -> None:
    """Run `once` any number of times: until another round would carry nothing new."""
    state = shell.state
    while state.reachable:
        outcomes = state.attempt(partial(shell.within, "loop", once))
        before = {name: state.get(name) for outcome in outcomes for name in outcome}
        state.join([{}, *outcomes])
        if all(_settled(name, old, state.get(name)) for name, old in before.items()):
            return


def _settled(name: str, old: Value, new: Value) -> bool:
    return new.origins == old.origins and (name != "@" or new.texts == old.texts)


def _while(shell: Shell, node: Node) -> None:
    *condition, body = parts_of(node)
    shell.run(*condition)
    _repeat(shell, partial(shell.run, body, *condition))


def _for(shell: Shell, node: Node) -> None:
    variable, *words, body = parts_of(node)
    values = [shell.use(evaluate_split(shell, word)) for word in words] or [shell.state.get("@")]
    items = [item for value in values for text in value.texts for item in split(text)]
    each = Value(distinct(match for item in items for match in _glob(shell, item)) or (HOLE,))

    def once() -> None:
        shell.assign(text_of(variable), each, shell.source.place(node))
        shell.run(body)

    if any(word.type in ("word", "number", "brace_expression") for word in words):
        shell.assign(text_of(variable), each, shell.source.place(node))
    _repeat(shell, once)


def _glob(shell: Shell, word: str) -> list[str]:
    patterns = shell.paths(word) if "*" in word else []
    return sorted(str(p) for path in patterns for p in path.parent.glob(_one_star(path))) or [word]


def _one_star(path: Path) -> str:
    return re.sub(r"\*+", "*", path.name) or "*"


def _counted_for(shell: Shell, node: Node) -> None:
    *header, body = parts_of(node)

    def count() -> None:
        for part in header:
            shell.use(arithmetic(shell, part))

    count()
    _repeat(shell, partial(shell.run, body))
    count()


_BLOCKS = ("program", "compound_statement", "do_group", "negated_command", "variable_assignments")
_STATEMENTS: Mapping[str, Callable[[Shell, Node], None]] = {
    **dict.fromkeys(_BLOCKS, _block),
    **dict.fromkeys(("ERROR", "case_item", "elif_clause", "else_clause"), _unparsed),
    "subshell": _subshell,
    "pipeline": _pipeline,
    "list": _list,
    "if_statement": _if,
    "case_statement": _case,
    "while_statement": _while,
    "for_statement": _for,
    "c_style_for_statement": _counted_for,
    "function_definition": statements.define_function,
    "variable_assignment": statements.assign,
    "declaration_command": statements.declaration,
    "command": statements.command,
    "unset_command": statements.command,
    "redirected_statement": statements.redirected,
    "heredoc_redirect": statements.here_document,
    "herestring_redirect": statements.here_string,
    "test_command": statements.condition,
}

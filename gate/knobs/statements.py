"""Runs statements: decides which of them may run, and in whose scope."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path

from tree_sitter import Node

from gate.knobs import words
from gate.knobs.builtins import declare, execute
from gate.knobs.shell import HOLE, Action, Changes, Shell, Value, distinct
from gate.knobs.syntax import parts_of, text_of

_NUMERIC_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def run_statement(shell: Shell, node: Node) -> None:
    """Run one node of the syntax tree, along every path through it."""
    _STATEMENTS.get(node.type, _use_word)(shell, node)


def _use_word(shell: Shell, node: Node) -> None:
    shell.use(words.evaluate(shell, node))


def _run_sequence(shell: Shell, nodes: list[Node]) -> None:
    for node, following in pairwise([*nodes, None]):
        if node is None or not node.is_named:
            continue
        if following and following.type == "&":
            shell.run_subshell(partial(shell.run, node))
        else:
            shell.run(node)


def _run_block(shell: Shell, node: Node) -> None:
    if node.children and node.children[0].type == "((":
        shell.use(words.evaluate_arithmetic(shell, node))
    else:
        _run_sequence(shell, node.children)


def _run_unparsed(shell: Shell, node: Node) -> None:
    """Run code whose structure is lost: any part may run, and none is sure to."""
    for child in parts_of(node):
        shell.state.run_maybe(partial(shell.run, child))


def _run_subshell(shell: Shell, node: Node) -> None:
    shell.run_subshell(partial(_run_block, shell, node))


def _run_pipeline(shell: Shell, node: Node) -> None:
    for part in parts_of(node):
        body = part.child_by_field_name("body")
        if body and body.type == "list":
            # The grammar pulls all of `a && b >log | c` into the pipe; `a` is really outside.
            shell.state.run_maybe(partial(shell.run, part))
        else:
            shell.run_subshell(partial(shell.run, part))


def _run_list(shell: Shell, node: Node) -> None:
    later: list[Node] = []
    while node.type == "list":
        node, *rest = parts_of(node)
        later += rest
    shell.run(node)
    for part in reversed(later):
        if shell.state.reachable:
            shell.state.run_maybe(partial(shell.run, part))


def _run_if(shell: Shell, node: Node) -> None:
    clauses = [node, *(c for c in node.children if c.type in ("elif_clause", "else_clause"))]
    outcomes: list[Changes] = []
    mark = shell.state.mark()

    def take(body: list[Node]) -> None:
        _run_sequence(shell, body)
        if shell.state.reachable:
            outcomes.append(shell.state.changes(mark))

    def try_clauses() -> None:
        for clause in clauses:
            own = [child for child in clause.children if not child.type.endswith("_clause")]
            then = next((i for i, child in enumerate(own) if child.type == "then"), 0)
            _run_sequence(shell, own[:then])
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


def _run_case(shell: Shell, node: Node) -> None:
    items = [child for child in node.children if child.type == "case_item"]
    shell.run(*(child for child in parts_of(node) if child.type != "case_item"))
    outcomes: list[Changes] = []
    fallen: list[Changes] = []

    def take(item: Node) -> None:
        shell.state.join([{}, *fallen])
        _run_block(shell, item)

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
        outcomes = state.attempt(partial(shell.run_in_frame, "loop", once))
        before = {name: state.get(name) for outcome in outcomes for name in outcome}
        state.join([{}, *outcomes])
        if all(_is_settled(name, old, state.get(name)) for name, old in before.items()):
            return


def _is_settled(name: str, old: Value, new: Value) -> bool:
    return new.origins == old.origins and (name != "@" or new.texts == old.texts)


def _run_while(shell: Shell, node: Node) -> None:
    *condition, body = parts_of(node)
    shell.run(*condition)
    _repeat(shell, partial(shell.run, body, *condition))


def _run_for(shell: Shell, node: Node) -> None:
    variable, *listed, body = parts_of(node)
    given = [shell.use(words.evaluate_split(shell, word)) for word in listed]
    values = given or [shell.state.get("@")]
    items = [item for value in values for text in value.texts for item in words.split(text)]
    each = Value(distinct(match for item in items for match in _glob(shell, item)) or (HOLE,))

    def once() -> None:
        shell.assign(text_of(variable), each, shell.source.place(node))
        shell.run(body)

    if any(word.type in ("word", "number", "brace_expression") for word in listed):
        shell.assign(text_of(variable), each, shell.source.place(node))
    _repeat(shell, once)


def _glob(shell: Shell, word: str) -> list[str]:
    patterns = shell.paths(word) if "*" in word else []
    return sorted(str(p) for path in patterns for p in path.parent.glob(_one_star(path))) or [word]


def _one_star(path: Path) -> str:
    return re.sub(r"\*+", "*", path.name) or "*"


def _run_counted_for(shell: Shell, node: Node) -> None:
    *header, body = parts_of(node)

    def count() -> None:
        for part in header:
            shell.use(words.evaluate_arithmetic(shell, part))

    count()
    _repeat(shell, partial(shell.run, body))
    count()


# The statements that hold no others.


def _define_function(shell: Shell, node: Node) -> None:
    name = text_of(parts_of(node)[0])
    key = f"{name} {shell.source.place(node)} {node.start_byte}"
    shell.functions[key] = (name, shell.source, node)
    shell.state.set(f"{name}()", Value((key,)))


def _run_assignment(shell: Shell, node: Node) -> None:
    shell.assign(*words.evaluate_assignment(shell, node), shell.source.place(node))


def _run_declaration(shell: Shell, node: Node) -> None:
    if any(part.type in ("string", "concatenation", *words.EXPANSIONS) for part in parts_of(node)):
        shell.depend_on_texts()
    operands = [
        words.evaluate_assignment(shell, part)
        if part.type == "variable_assignment"
        else words.evaluate(shell, part)
        for part in parts_of(node)
    ]
    declare(shell, node.children[0].type, operands, shell.source.place(node))


def _run_command(shell: Shell, node: Node) -> None:
    place = shell.source.place(node)
    parts = parts_of(node)
    prefixes = [part for part in parts if part.type == "variable_assignment"]
    shell.run(*(part for part in parts if part.type.endswith("_redirect")))
    argv = [Value((node.children[0].type,))] if node.type == "unset_command" else []
    for part in parts:
        if part.type == "command_name":
            argv += [words.evaluate_split(shell, child) for child in part.children]
        elif part not in prefixes and not part.type.endswith("_redirect"):
            argv.append(words.evaluate_split(shell, part))

    def run() -> None:
        for prefix in prefixes:
            name, value = words.evaluate_assignment(shell, prefix)
            shell.frames[-1].shadowed.setdefault(name, shell.state.get(name))
            shell.assign(name, value, place)
            shell.export(name)
        execute(shell, argv, node)

    if prefixes:
        shell.run_in_frame("prefix", run)
    else:
        run()
    shell.stdin = None


def _run_redirected(shell: Shell, node: Node) -> None:
    redirects = [part for part in parts_of(node) if part.type.endswith("_redirect")]
    body = [part for part in parts_of(node) if part not in redirects]
    if body and body[0].type == "list":
        # They belong to the list's last command, which sees what the others assigned.
        shell.run(*parts_of(body[0])[:1])
        if shell.state.reachable:
            shell.state.run_maybe(partial(shell.run, *redirects, *parts_of(body[0])[1:]))
    else:
        shell.run(*redirects)
        stdin = shell.stdin
        shell.run(*body)
        shell.stdin = stdin
    # The rest of a here-document's line (`| bash`, `&& next`) hangs below the redirect.
    for redirect in redirects:
        for part in parts_of(redirect) if redirect.type == "heredoc_redirect" else ():
            if not part.type.startswith("heredoc_") and shell.state.reachable:
                shell.state.run_maybe(partial(shell.run, part))
    shell.stdin = None


def _feed_heredoc(shell: Shell, node: Node) -> None:
    for body in node.children:
        if body.type == "heredoc_body":
            shell.stdin = words.expand_heredoc(shell, node, body), shell.source.place(body)


def _feed_herestring(shell: Shell, node: Node) -> None:
    for word in parts_of(node):
        shell.stdin = shell.use(words.evaluate(shell, word)).texts[0], shell.source.place(node)


def _run_test(shell: Shell, node: Node, numeric: bool = False) -> None:
    """Run a test. `[[ X -gt 1 ]]` and `[ -v X ]` read X without a dollar sign."""
    numeric = numeric or node.children[0].type == "[["
    parts = parts_of(node)
    operators = [text_of(part) for part in parts if part.type == "test_operator"]
    for part in parts:
        if part.type.endswith("_expression"):
            _run_test(shell, part, numeric)
        elif operators == ["-v"]:
            for name in shell.use(words.evaluate(shell, part)).texts:
                shell.read(name, shell.source.place(part))
        elif numeric and part.type == "word" and set(operators) & set(_NUMERIC_TESTS):
            shell.use(words.evaluate_arithmetic(shell, part))
        else:
            shell.run(part)


_BLOCKS = ("program", "compound_statement", "do_group", "negated_command", "variable_assignments")
_STATEMENTS: Mapping[str, Callable[[Shell, Node], None]] = {
    **dict.fromkeys(_BLOCKS, _run_block),
    **dict.fromkeys(("ERROR", "case_item", "elif_clause", "else_clause"), _run_unparsed),
    "subshell": _run_subshell,
    "pipeline": _run_pipeline,
    "list": _run_list,
    "if_statement": _run_if,
    "case_statement": _run_case,
    "while_statement": _run_while,
    "for_statement": _run_for,
    "c_style_for_statement": _run_counted_for,
    "function_definition": _define_function,
    "variable_assignment": _run_assignment,
    "declaration_command": _run_declaration,
    "command": _run_command,
    "unset_command": _run_command,
    "redirected_statement": _run_redirected,
    "heredoc_redirect": _feed_heredoc,
    "herestring_redirect": _feed_herestring,
    "test_command": _run_test,
}

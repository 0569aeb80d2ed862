"""Parses shell text into a tree-sitter tree that knows where it came from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PARENTHESIS = re.compile(rb"[()]")
_PARSER = Parser(Language(tree_sitter_bash.language()))


@dataclass(frozen=True, order=True)
class Place:
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Source:
    """A file, or text within one (`eval`, `bash -c`, a here-document) from `first_line` on."""

    file: Path
    root: Node
    first_line: int

    def place(self, node: Node) -> Place:
        return Place(self.file, self.first_line + node.start_point[0])

    def errors(self) -> Iterator[Place]:
        if self.root.has_error:
            yield from (self.place(n) for n in walk(self.root) if n.is_error or n.is_missing)


def parse(text: str, file: Path, first_line: int = 1) -> Source:
    """Parse shell code, rewording what bash accepts and the grammar gets wrong."""
    # The grammar rejects a base before a variable, as in $((10#$X)).
    code = re.sub(r"(?<=[(\s=<>+*-])10#(?=\$)", "", text).encode(errors="replace") + b"\n"
    root = _PARSER.parse(code).root_node
    # In ${A:-$((B + 1))} it sees a subshell, unless the arithmetic is quoted.
    while b"$((" in code and (quoted := _quote_arithmetic(code, root)) != code:
        code = quoted
        root = _PARSER.parse(code).root_node
    if root.has_error:
        code = _simplify(code)
        root = _PARSER.parse(code).root_node
    # It also loses the last variable of words like $A/$B.sh, which braces bring back.
    lost = {n.start_byte for n in walk(root) if n.type == "$" and _is_loose(n)}
    if lost:
        code = re.sub(
            rb"\$([A-Za-z_]\w*|\d)", lambda m: b"${%s}" % m[1] if m.start() in lost else m[0], code
        )
        root = _PARSER.parse(code).root_node
    return Source(file, root, first_line)


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def walk(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


def parts_of(node: Node) -> list[Node]:
    """Return a node's named children, less the comments."""
    return [child for child in node.named_children if child.type != "comment"]


def is_quoted_heredoc(redirect: Node) -> bool:
    marks = [text_of(child) for child in redirect.children if child.type == "heredoc_start"]
    return any(quote in mark for mark in marks for quote in "'\"\\")


def _simplify(code: bytes) -> bytes:
    """Reword what bash accepts and the grammar does not: `[ -d / ]`, `${X#*[}`, `${X:-a;b}`."""
    code = re.sub(rb"(?<![^\s;&|(])\[(?=\s)", b"test", code)
    return re.sub(
        rb"(\$\{\w+[:#%/=+?-])([^${}\n]*)(?=\})",
        lambda found: found[1] + re.sub(rb"[][;&|<>()]", b"_", found[2]),
        code,
    )


def _quote_arithmetic(code: bytes, root: Node) -> bytes:
    """Put quotes around each `$((...))` in `${...}` that was taken for a command substitution."""
    limit = len(code)
    for start in sorted((n.start_byte for n in walk(root) if _opens_operand(n)), reverse=True):
        is_new = code.startswith(b"$((", start) and code[start - 1 : start] != b'"'
        end = _find_closing(code, start + 1) if is_new else 0
        if 0 < end <= limit and _find_closing(code, start + 2) == end - 1:
            code, limit = b'%s"%s"%s' % (code[:start], code[start:end], code[end:]), start
    return code


def _opens_operand(node: Node) -> bool:
    outer = node.parent if node.type == "$(" else None
    while outer and outer.type in ("command_substitution", "concatenation"):
        outer = outer.parent
    return outer is not None and outer.type in ("expansion", "ERROR")


def _find_closing(code: bytes, start: int) -> int:
    """Return the position after the parenthesis that closes the one at `start`, or else 0."""
    depth = 0
    for found in _PARENTHESIS.finditer(code, start):
        depth += 1 if found[0] == b"(" else -1
        if depth == 0:
            return found.end()
    return 0


def _is_loose(dollar: Node) -> bool:
    return dollar.parent is None or dollar.parent.type != "simple_expansion"

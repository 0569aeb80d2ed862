"""Why a name that stands in a script was never expanded."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tree_sitter import Node

from gate.knobs.records import DeadKnob, Place
from gate.knobs.syntax import NAME, Source, is_quoted_heredoc, text_of, walk

# Anything after a dollar sign, and other words only if they look like a variable.
_MENTION = re.compile(rf"(\\?\$\{{?)({NAME.pattern})|\b([A-Z_][A-Z0-9_]+)\b")
_UNREACHED = "read only in code that cannot be reached, as after an exit or exec"
_INERT = {
    "comment": "only in a comment",
    "raw_string": "only in single quotes",
    "ansi_c_string": "only in single quotes",
}


def unreached_reads(source: Source, called: set[str]) -> Iterator[tuple[str, DeadKnob]]:
    """Every expansion, with the reason that holds if the analysis never came to it."""
    pending = [(source.root, _UNREACHED)]
    while pending:
        node, reason = pending.pop()
        if node.type == "function_definition":
            name = text_of(node.named_children[0])
            if name not in called:
                reason = f"read only in the function {name}, which is never called"
        for child in node.named_children:
            if child.type == "variable_name" and node.type.endswith(("expansion", "_expression")):
                yield text_of(child), DeadKnob(source.place(child), reason)
        pending += [(child, reason) for child in reversed(node.named_children)]


def mentions(source: Source) -> Iterator[tuple[str, DeadKnob]]:
    """Names in text that the shell does not expand; those in comments come last."""
    leaves = [node for node in walk(source.root) if node.is_named and not node.named_children]
    for leaf in sorted(leaves, key=lambda node: node.type == "comment"):
        for offset, line in enumerate(text_of(leaf).split("\n")):
            for dollar, expanded, bare in _MENTION.findall(line):
                place = Place(source.file, source.place(leaf).line + offset)
                yield expanded or bare, DeadKnob(place, _reason(leaf, dollar))


def _reason(leaf: Node, dollar: str) -> str:
    if leaf.type in _INERT:
        return _INERT[leaf.type]
    if leaf.type == "heredoc_body" and leaf.parent and is_quoted_heredoc(leaf.parent):
        return "only in a quoted here-document"
    if dollar.startswith("\\"):
        return "only written with an escaped dollar sign"
    return "only mentioned by name, and never expanded"

"""Words for sizes, lists and ranks, and text from logs made safe: it must not act on its reader."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
# Neither pattern takes in a quote or an angle bracket, so both are safe on finished HTML.
_ESCAPE_CODE = re.compile(
    r"(?:\x1b\[|\x9b)[0-9;:?]*[A-Za-z]"  # a colour, or a move of the cursor
    r"|\x1b(?:[()][0AB]|[78])"  # a character set, as `tput sgr0` picks, or the cursor's place
    r"|\x1b\][^\x00-\x1f<>\"']*(?:\x07|\x1b\\)"  # a window's title, a link, the clipboard
)
_LINE_BREAK = re.compile(r"\r(?!\n)|[\x85\u2028\u2029]")
# Control characters, those that turn the writing direction, and bytes that were no text.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """Make a text one line, with nothing that a terminal, XML or UTF-8 would choke on."""
    if text.isprintable():
        return text
    spaced = re.sub(r"\s", " ", _ESCAPE_CODE.sub("", text))
    return "".join(c if c.isprintable() else "\ufffd" for c in spaced)


def printable_lines(text: str) -> str:
    """Remove escape codes and mark control characters, but keep the lines and tabs."""
    return _CONTROL.sub("\ufffd", _LINE_BREAK.sub("\n", _ESCAPE_CODE.sub("", text)))


def shorten_text(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def format_bytes(size: int) -> str:
    """Print a size with three digits at most, as in "256 MiB" and "9.27 MiB"."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    value = size / 1024**power
    return f"{value:.{3 if value < 999.5 else 4}g} {_UNITS[power]}"


def list_some(words: Sequence[str], most: int = 3) -> str:
    """Join words as in "a, b and c", or "a, b, c and 2 more"."""
    shown = [*words[:most], f"{len(words) - most} more"] if len(words) > most else list(words)
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def name_ranks(nodes: Mapping[int, str | None]) -> str:
    """Name ranks with their nodes, as in "rank 2 on n1 and ranks 8-15 on n2"."""
    by_node: dict[str | None, list[list[int]]] = {}
    for rank in sorted(nodes):
        runs = by_node.setdefault(nodes[rank], [])
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    parts = []
    for node, runs in by_node.items():
        spans = [x for run in runs for x in ([f"{run[0]}-{run[-1]}"] if run[2:] else map(str, run))]
        noun = "ranks" if runs[1:] or runs[0][1:] else "rank"
        parts.append(f"{noun} {list_some(spans, 8)}" + (f" on {node}" if node else ""))
    return list_some(parts, 4)

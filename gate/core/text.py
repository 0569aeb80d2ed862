"""Makes text from logs, labels and reasons safe to show: it must never act on its reader."""

from __future__ import annotations

import re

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

"""Makes a log's lines fit to quote: short, plain text, with their signals named."""

from __future__ import annotations

import re
import signal

from gate.logs.base import without_controls
from gate.logs.failures import EXIT_CUE, read_sign

_LINE_CHARS, _TAIL_CHARS = 300, 100
_PREFIX_CHARS, _LEAD_CHARS = 40, 30  # kept of a long prefix: its start, and its end
_CUT = " ... "
_EXIT_STATUS = re.compile(rf"(?:{EXIT_CUE.pattern})(-?\d{{1,3}})\b")
_SIGNALS = {number.value: number.name for number in signal.Signals if number < 32}


def signal_name(status: int) -> str | None:
    """Return the signal that an exit status stands for: Python gives -11, and a shell 139."""
    return _SIGNALS.get(-status if status < 0 else status - 128)


def describe_exit(status: int) -> str:
    """Say how a command ended: "was killed by SIGSEGV", or "exited with status 1"."""
    name = signal_name(status)
    return f"was killed by {name}" if name else f"exited with status {status}"


def excerpt(text: str) -> str:
    """Clean a line and cut it. Both ends stay, since either can hold the message."""
    return _cut_middle(_one_line(text))


def quote(text: str) -> str:
    """Return an excerpt that keeps the words which state a failure, and names an exit's signal."""
    text = _one_line(text)
    status = _EXIT_STATUS.search(text)
    if status and (name := signal_name(int(status[1]))) and name not in text:
        text += f" [{name}]"
    sign = read_sign(text) if len(text) > _LINE_CHARS else None
    if sign and sign.start > _PREFIX_CHARS + len(_CUT) + _LEAD_CHARS:
        text = text[:_PREFIX_CHARS] + _CUT + text[sign.start - _LEAD_CHARS :]
    return _cut_middle(text)


def _one_line(text: str) -> str:
    return without_controls(text).replace("\t", " ").strip()


def _cut_middle(text: str) -> str:
    if len(text) <= _LINE_CHARS:
        return text
    return text[: _LINE_CHARS - _TAIL_CHARS - len(_CUT)] + _CUT + text[-_TAIL_CHARS:]

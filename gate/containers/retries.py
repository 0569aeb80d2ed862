"""Tells a registry's trouble from an image's, and tries a pull again after a pause."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.tracing import log

T = TypeVar("T")

# Seconds between the tries. Nodes with no way out fail every night, so they give up soon.
BUSY_PAUSES: tuple[float, ...] = (10, 30, 90, 270)
UNREACHABLE_PAUSES: tuple[float, ...] = (2, 8)

# The runtimes say why a pull failed only in words. A bare number may be part of a tag or a port.
_BUSY = re.compile(
    r"toomanyrequests|too many requests|rate limit|internal server error|bad gateway"
    r"|service unavailable|gateway time-?out|unexpected EOF|connection reset"
    r"|(?:status(?: code)?|error(?: code)?|from registry):? (?:408|429|5\d\d)\b",
    re.IGNORECASE,
)
_UNREACHABLE = re.compile(
    r"connection refused|no such host|no route to host|network is unreachable|i/o timeout"
    r"|handshake timeout|timeout exceeded|deadline exceeded|timed out|server misbehaving"
    r"|name resolution|name or service not known|could not resolve|failed to connect",
    re.IGNORECASE,
)
_FULL = re.compile(r"no space left on device|disk quota exceeded", re.IGNORECASE)


def pull_patiently(pull: Callable[[], T]) -> T:
    """Call `pull`, again while the registry is to blame, and raise with the right kind of cause."""
    tries = 0
    while True:
        try:
            return pull()
        except GateError as error:
            if _FULL.search(str(error)):
                raise GateError(CauseKind.DISK_FULL, str(error)) from error
            pauses = _pauses_after(error)
            if pauses is None:
                raise
            if tries >= len(pauses):
                raise GateError(CauseKind.REGISTRY, f"{error} ({tries + 1} tries)") from error
            # Nodes that failed together must not all come back together.
            pause = pauses[tries] * random.uniform(0.75, 1.25)
            log.info("the registry fails, so the pull is tried again in %.0f s", pause)
            time.sleep(pause)
            tries += 1


def _pauses_after(error: GateError) -> tuple[float, ...] | None:
    if _BUSY.search(str(error)):
        return BUSY_PAUSES
    return UNREACHABLE_PAUSES if _UNREACHABLE.search(str(error)) else None

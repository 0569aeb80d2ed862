"""Collects the gate's log of calls."""

import re
from contextlib import contextmanager

from gate.core.tracing import log, start_tracing


@contextmanager
def capture_calls():
    """Yield a list that afterwards holds each finished call as `CALL -> OUTCOME`."""
    handlers, level, lines, calls = log.handlers, log.level, [], []
    start_tracing("test", lines.append)
    try:
        yield calls
    finally:
        log.handlers = handlers
        log.setLevel(level)
    for line in lines:
        calls.append(re.fullmatch(r"\S+ gate\[test\] (.+ -> .+) in \d+\.\d\d s", line)[1])

"""The two ways in which a command fails: wrong input (exit 2) and no verdict (exit 3)."""

from __future__ import annotations

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from gate.core.enums import CauseKind
from gate.core.records import Cause
from gate.core.team import explain_denial
from gate.core.tracing import hide_secrets, print_trace


@dataclass(frozen=True)
class Finding:
    """One thing that a check found. Only severity `error` stops a run."""

    rule: str
    cause: str
    fix: str = ""
    file: Optional[str] = None
    line: Optional[int] = None
    severity: str = "error"  # or "warning", "notice"

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.file, self.line) if part)
        text = f"{place} {self.severity}: {self.cause} [{self.rule}]".lstrip()
        return f"{text}\n    fix: {self.fix}" if self.fix else text


class InputError(Exception):
    """What the user gave is wrong, and nothing was submitted."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(map(str, findings)))
        self.findings = findings


def input_error(rule: str, cause: str, fix: str = "") -> InputError:
    """Return an InputError with a single finding."""
    return InputError(Finding(rule, cause, fix))


class GateError(Exception):
    """The cluster, the storage or a build source failed, so there is no verdict."""

    def __init__(self, kind: CauseKind, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.node = node

    @property
    def cause(self) -> Cause:
        return Cause(self.kind, str(self), self.node)


def as_gate_error(error: GateError | OSError) -> GateError:
    """Turn a failed file operation into a GateError; return a GateError as it is."""
    if isinstance(error, GateError):
        return error
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return GateError(CauseKind.DISK_FULL, f"the disk is full{where} ({error.strerror})")
    is_denied = isinstance(error, PermissionError) and isinstance(error.filename, (str, Path))
    if is_denied and (why := explain_denial(Path(error.filename))):
        return GateError(CauseKind.STORAGE, why)
    message = f"a file operation failed{where}: {error.strerror or error}"
    return GateError(CauseKind.STORAGE, message)


def internal_error(error: Exception) -> GateError:
    """Print an unexpected exception's traceback, and return it as a fault of the gate itself."""
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    print_trace(hide_secrets("".join(lines)).rstrip())
    return GateError(CauseKind.INTERNAL, hide_secrets(f"the gate itself failed: {error!r}"))


@contextmanager
def storage_errors() -> Iterator[None]:
    """Raise any failed file operation in the block as a GateError."""
    try:
        yield
    except OSError as error:
        raise as_gate_error(error) from error

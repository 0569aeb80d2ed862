"""The two ways in which a command fails: wrong input (exit 2) and no verdict (exit 3)."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import Optional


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


class GateError(Exception):
    """The cluster, the storage or a build source failed. `kind` becomes the cause's kind."""

    def __init__(self, kind: str, message: str, node: Optional[str] = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.node = node


def storage_fault(error: OSError) -> GateError:
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return GateError("disk_full", f"the disk is full{where} ({error.strerror})")
    return GateError("storage", f"a file operation failed{where}: {error.strerror or error}")


def refusal(rule: str, cause: str, fix: str = "") -> InputError:
    return InputError(Finding(rule, cause, fix))

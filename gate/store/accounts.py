"""The accounts that share a GATE_HOME, and which of them a run belongs to."""

import os
from contextlib import suppress
from dataclasses import dataclass

from gate.core.errors import GateError
from gate.core.rundir import RunFolder, load
from gate.core.team import account_name


@dataclass(frozen=True)
class _Owned:
    """What a plan and a result have in common."""

    owner: str | None = None


def current_account() -> str:
    """Return this process's account. $USER is not asked, since `su` and CI leave it wrong."""
    return account_name(os.getuid())


def owner_of(folder: RunFolder) -> str | None:
    """Return the account that owns a run's folder: the owner of a run that records none."""
    try:
        return account_name(folder.path.stat().st_uid)
    except OSError:
        return None


def read_owner(folder: RunFolder) -> str | None:
    """Return the owner that a run's plan or result names, or else its folder's."""
    for file in (folder.plan_file, folder.result_file):
        with suppress(GateError, OSError):
            return load(file, _Owned, strict=True).owner or owner_of(folder)
    return owner_of(folder)


def is_own(folder: RunFolder) -> bool:
    """Tell whether a run is this account's, also if a host that lacked its name started it."""
    return read_owner(folder) in (current_account(), str(os.getuid()))

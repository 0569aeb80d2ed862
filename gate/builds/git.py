"""Checks out pinned git commits, once each."""

import hashlib
import os
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError
from gate.core.files import make_once
from gate.core.processes import run_command
from gate.core.secrets import assigned_secrets, redact_files
from gate.core.tracing import hide_secrets

GIT_SECONDS = 900.0


def fetch_source(
    url: str, commit: str, cache: Path, offline: bool = False, submodules: bool = False
) -> Path | None:
    """Return the checkout of a full commit id or a tag. Offline, that is a cached one or None."""
    key = hashlib.sha256(f"{url}\0{commit}\0{submodules}".encode()).hexdigest()[:16]
    checkout = cache / f"{Path(url).name.removesuffix('.git')}-{key}"
    if offline:
        return checkout if checkout.is_dir() else None
    try:
        make_once(checkout, lambda draft: _check_out(url, commit, draft, submodules))
    except (OSError, GateError) as error:
        # Another run may have finished the same fetch meanwhile.
        if not checkout.is_dir():
            message = hide_secrets(f"cannot fetch {commit} of {url}: {error}")
            raise GateError(CauseKind.SOURCE, message) from error
    return checkout


def _check_out(url: str, commit: str, folder: Path, submodules: bool) -> None:
    _run_git(folder, "init", "--quiet")
    _run_git(folder, "remote", "add", "--", "origin", url)
    _run_git(folder, "fetch", "--quiet", "--depth=1", "--", "origin", commit)
    _run_git(folder, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    if submodules:
        _run_git(folder, "submodule", "update", "--quiet", "--init", "--recursive", "--depth=1")
    _run_git(folder, "remote", "remove", "origin")  # its URL may hold a password
    # So may those of submodules that are named relative to it.
    passwords = dict(assigned_secrets(os.fsencode(url), ()))
    for config in (folder / ".git").rglob("config"):
        redact_files(config, passwords)


def _run_git(folder: Path, *arguments: str) -> None:
    # A hook that starts the gate leaves these pointing at its own repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in inherited}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never"}
    # In its own session it has no terminal, so ssh cannot prompt either.
    command = ["git", "-C", str(folder), *arguments]
    done = run_command(command, GIT_SECONDS, env=env, own_session=True)
    if done.returncode:
        raise GateError(CauseKind.SOURCE, " ".join(done.stderr.split()))

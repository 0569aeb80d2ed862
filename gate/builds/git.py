"""Checkouts of pinned git commits, fetched once."""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from gate.core.enums import CauseKind
from gate.core.errors import GateError

GIT_SECONDS = 900.0


def fetch_source(
    url: str, commit: str, cache: Path, offline: bool = False, submodules: bool = False
) -> Path | None:
    """The checkout of a full commit id or a tag. Offline, only one that is in the cache."""
    key = hashlib.sha256(f"{url}\0{commit}\0{submodules}".encode()).hexdigest()[:16]
    checkout = cache / f"{Path(url).name.removesuffix('.git')}-{key}"
    if checkout.is_dir():
        return checkout
    if offline:
        return None
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix=".fetching-") as folder:
            draft = Path(folder).absolute() / "checkout"
            _check_out(url, commit, draft, submodules)
            draft.rename(checkout)
    except (OSError, subprocess.SubprocessError) as error:
        # Another run may have finished the same fetch first.
        if not checkout.is_dir():
            raise GateError(CauseKind.SOURCE, f"cannot fetch {commit} of {url}: {error}") from error
    return checkout


def _check_out(url: str, commit: str, folder: Path, submodules: bool) -> None:
    folder.mkdir()
    _git(folder, "init", "--quiet")
    _git(folder, "remote", "add", "--", "origin", url)
    _git(folder, "fetch", "--quiet", "--depth=1", "--", "origin", commit)
    _git(folder, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    if submodules:
        _git(folder, "submodule", "update", "--quiet", "--init", "--recursive", "--depth=1")


def _git(folder: Path, *arguments: str) -> None:
    # A hook that starts the gate leaves these pointing at its own repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in inherited}
    with subprocess.Popen(
        ["git", *arguments],
        cwd=folder,
        env=env | {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,  # with no terminal, ssh cannot prompt either
    ) as git:
        try:
            _, complaint = git.communicate(timeout=GIT_SECONDS)
        finally:
            if git.poll() is None:
                os.killpg(git.pid, signal.SIGKILL)
    if git.returncode:
        raise subprocess.SubprocessError(" ".join(complaint.split()))

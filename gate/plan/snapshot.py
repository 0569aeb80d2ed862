"""Copies the launch script's folder, so that an edit cannot change a queued job."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gate.config.site import FILE_NAME
from gate.core.files import list_tree
from gate.core.secrets import assigned_secrets, find_secrets

_MAX_BYTES = 32 << 20
_MAX_FILES = 1000
_LEFT_OUT = (".git", "__pycache__")
_ENV_FILES = (".env", ".env.*", ".envrc")
_SECRET_FILES = (
    *(*_ENV_FILES, FILE_NAME, "*secret*.env", "secret", "secrets", "secrets.[jty]*", ".secret*"),
    *("credentials", "credentials.*", ".git-credentials", ".netrc", ".pypirc", ".npmrc"),
    *("token", "*.token", "*_token", "*.key", "id_rsa", "id_ecdsa", "id_ed25519"),
)
_PRIVATE_KEY = b" PRIVATE KEY-----"


@dataclass(frozen=True)
class Snapshot:
    """A folder's entries: those to copy, and those to link, being large or perhaps secret."""

    copied: tuple[Path, ...]
    linked: tuple[Path, ...]
    # Files among or below those entries that are linked, and that each node fetches for itself.
    private: tuple[Path, ...] = ()

    @property
    def secret_files(self) -> tuple[str, ...]:
        return tuple(str(path.resolve()) for path in self.private)

    @property
    def notes(self) -> list[str]:
        """What the user must know of the private files."""
        files = ", ".join(self.secret_files)
        note = (
            f"Not copied into the run, since a secret may be in it: {files}. "
            "Each node reads it at each launch. Where the nodes cannot see it, export its "
            "variables and list them under `secrets`."
        )
        return [note] if self.private else []

    def without_secrets(self, declared: Collection[str]) -> "Snapshot":
        """Return the snapshot with each file kept private that holds a secret, or is so named."""
        values = find_secrets(declared).values()
        files = [
            file
            for entry in self.copied
            for file in _files(entry)
            if set(file.relative_to(entry).parts).isdisjoint(_LEFT_OUT)
        ]
        # Below the top, a link is copied as a link.
        files = [file for file in files if file in self.copied or not file.is_symlink()]
        private = [file for file in files if _is_private(file, declared, values)]
        private += [path for path in self.linked if _matches(path, _ENV_FILES) and _is_file(path)]
        return replace(self, private=tuple(sorted(private)))

    @property
    def targets(self) -> list[Path]:
        """What a container must mount for the links to lead anywhere."""
        visible = (path for path in self.linked if not _may_hold_secrets(path))
        return [path.resolve() for path in visible if path.exists()]

    def write(self, target: Path) -> None:
        """Make the copies, writable, and the links in `target`."""
        target.mkdir(parents=True, exist_ok=True)
        for path in self.copied:
            if path.is_dir():
                ignore = shutil.ignore_patterns(*_LEFT_OUT)
                shutil.copytree(path, target / path.name, True, ignore, self._copy_file)
            else:
                self._copy_file(path, target / path.name)
        for path in list_tree(target):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
        for path in self.linked:
            (target / path.name).symlink_to(path.resolve())

    def _copy_file(self, source: str | Path, target: str | Path) -> None:
        if Path(source) in self.private:
            Path(target).symlink_to(Path(source).resolve())
        else:
            shutil.copy2(source, target)

    def digest(self) -> str:
        """Hash the names and contents of the files that are copied."""
        digest = hashlib.sha256()
        for file in sorted(file for path in self.copied for file in _files(path)):
            digest.update(file.name.encode(errors="replace") + file.read_bytes())
        return digest.hexdigest()


def snapshot_of(folder: Path, home: Path, named: Sequence[str] = ()) -> Snapshot:
    """Choose what to copy, up to the limits: first what the command names, then the smallest."""
    first = {Path(word).parts[0] for word in named if Path(word).parts}
    entries = [path for path in folder.iterdir() if path.name not in _LEFT_OUT]
    entries = [path for path in entries if path.resolve() != home.resolve()]
    sizes = {path: _size(path, home) for path in entries}
    copied, linked, used_bytes, used_files = [], [], 0, 0
    for path in sorted(entries, key=lambda path: (path.name not in first, sizes[path])):
        size, files = sizes[path]
        if used_bytes + size > _MAX_BYTES or used_files + files > _MAX_FILES:
            linked.append(path)
        else:
            copied.append(path)
            used_bytes, used_files = used_bytes + size, used_files + files
    return Snapshot(tuple(copied), tuple(linked))


def _may_hold_secrets(path: Path) -> bool:
    return path.name.startswith(".") or path.name == FILE_NAME


def _is_private(file: Path, declared: Collection[str], values: Collection[bytes]) -> bool:
    content = file.read_bytes()
    return (
        _matches(file, _SECRET_FILES)
        or any(value in content for value in (*values, _PRIVATE_KEY))
        or (b"\0" not in content and any(assigned_secrets(content, declared)))
    )


def _matches(path: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(path.name.lower(), pattern) for pattern in patterns)


def _size(path: Path, home: Path) -> tuple[int, int]:
    """Return an entry's bytes and files. What must not or cannot be copied counts as too large."""
    too_large = (_MAX_BYTES + 1, 0)
    if _may_hold_secrets(path) or home.resolve().is_relative_to(path.resolve()):
        return too_large
    # Beside a workload that lies in GATE_HOME itself are the runs, this copy among them.
    if path.is_dir() and (path.is_symlink() or path.resolve().parent == home.resolve()):
        return too_large
    size = files = 0
    try:
        for entry in path.rglob("*") if path.is_dir() else [path.resolve(strict=True)]:
            if entry.is_file():
                entry.open("rb").close()
            elif not entry.is_dir() and not entry.is_symlink():
                return too_large
            size, files = size + entry.lstat().st_size, files + 1
            if size > _MAX_BYTES or files > _MAX_FILES:
                return too_large
    except OSError:
        return too_large
    return size, files


def _is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this does not raise for a link into a teammate's closed folder."""
    return os.path.isfile(path)  # noqa: PTH113


def _files(path: Path) -> Iterator[Path]:
    return (entry for entry in (path, *list_tree(path)) if _is_file(entry))

"""What counts as a secret, and how its value is blanked in bytes and in files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote_to_bytes

from gate.core.files import write_by_rename

_SHORTEST = 6  # a shorter value would match figures
_BLOCK_BYTES = 1 << 20
_NAME = re.compile(r"(?:^|_)(?:HF_?TOKEN|API_KEY|PASSWORD|SECRET(?:_\w+)?)$", re.IGNORECASE)
# Too common to refuse a variable for, as in PAD_TOKEN, but enough to hide its value.
_LIKELY_NAME = re.compile(r"(?:^|_)(?:TOKEN|PASSWD|APIKEY|(?:ACCESS|PRIVATE)_KEY)$")
_LOGIN = re.compile(rb"://([^\s/:@]*:([^\s/$]+))@")  # in a URL
# `NAME=value` or `name: value`, with a value that is no code and no other variable.
_ASSIGNMENT = re.compile(
    rb"""\b(\w{1,80})["']?[ \t]?[=:][ \t]?
    (?: "([^\s"$`{<]+)" | '([^\s'{<]+)' | ([\w+/=~!@%^*-]+)(?![^\s;]) )""",
    re.VERBOSE,
)


def is_secret_name(name: str, declared: Collection[str] = ()) -> bool:
    """Return whether a variable is declared a secret, or is named like one."""
    return name in declared or _NAME.search(name) is not None


def _may_be_secret(name: str, declared: Collection[str]) -> bool:
    return is_secret_name(name, declared) or _LIKELY_NAME.search(name) is not None


def carries_secret(value: str, declared: Collection[str] = ()) -> bool:
    """Return whether a text has a URL's password, a declared secret's value, or `SECRET=...`."""
    data = os.fsencode(value)
    assigned = re.findall(r"(?:^|[\s:])(\w+)=[^\s$]", value)
    return (
        _LOGIN.search(data) is not None
        or any(is_secret_name(name, declared) for name in assigned)
        or any(secret in data for secret in values_of(declared).values())
    )


# Secrets' values, each under the label that takes its place


def find_secrets(declared: Collection[str], files: Iterable[str] = ()) -> dict[str, bytes]:
    """Return the secrets among this process's variables, and those that the files assign."""
    found = values_of(name for name in os.environ if _may_be_secret(name, declared))
    for name, value in os.environb.items():
        # A proxy may be written without its scheme.
        is_bare = name.lower().endswith(b"_proxy") and b"://" not in value
        found.update(_passwords(os.fsdecode(name), b"://" + value if is_bare else value))
    for file in map(Path, files):
        with suppress(OSError):  # then the workload cannot read it either
            for label, value in assigned_secrets(file.read_bytes(), declared):
                if value not in found.values():
                    found[f"{label} {len(found)}" if label in found else label] = value
    return found


def values_of(names: Iterable[str]) -> dict[str, bytes]:
    """Return these variables' values. One of several lines, which a log may part, goes by line."""
    found = {}
    for name in names:
        lines = os.environb.get(os.fsencode(name), b"").strip().splitlines()
        for number, line in enumerate(lines, 1):
            if len(line.strip()) >= _SHORTEST:
                found[f"{name} line {number}" if len(lines) > 1 else name] = line.strip()
    return found


def assigned_secrets(content: bytes, declared: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the secrets that a script or a file of settings spells out."""
    for name, *forms in _ASSIGNMENT.findall(content):
        label, value = name.decode(), b"".join(forms)
        # In code, `password = default` names a variable.
        is_literal = label.isupper() or re.search(rb"\d", value)
        is_long = len(value) >= _SHORTEST and not value.isdigit()
        if is_long and is_literal and _may_be_secret(label, declared):
            yield label, value
    yield from _passwords("URL", content)


def _passwords(label: str, text: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the password of each URL, also decoded. A short one is taken with its user's name."""
    for login, password in _LOGIN.findall(text):
        yield f"{label} password", password if len(password) >= _SHORTEST else login + b"@"
        if len(decoded := unquote_to_bytes(password)) >= _SHORTEST and decoded != password:
            yield f"{label} password, decoded", decoded


# Blanking them


def redact(data: bytes, secrets: Mapping[str, bytes]) -> bytes:
    """Replace each secret's value with `<LABEL>`, the longest first: it may hold another."""
    for label, value in sorted(secrets.items(), key=lambda item: -len(item[1])):
        data = data.replace(value, os.fsencode(f"<{label}>"))
    return data


def redact_files(path: Path, secrets: Mapping[str, bytes]) -> None:
    """Blank the secrets in a file, or in each file below a folder, whatever its size.

    A file that holds one and cannot be rewritten, as on a full disk, is removed.
    """
    if not secrets:
        return
    below = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    for file in (path, *below):
        with suppress(OSError):  # another node is at it too, or the file is not this user's
            if file.is_file() and not file.is_symlink() and _holds_any(file, secrets):
                _rewrite(file, secrets)


def _holds_any(file: Path, secrets: Mapping[str, bytes]) -> bool:
    with file.open("rb") as stream:
        blocks = _whole_blocks(stream, secrets.values())
        return any(value in block for block in blocks for value in secrets.values())


def _rewrite(file: Path, secrets: Mapping[str, bytes]) -> None:
    try:
        with write_by_rename(file) as draft, file.open("rb") as old, draft.open("wb") as new:
            new.writelines(redact(block, secrets) for block in _whole_blocks(old, secrets.values()))
            shutil.copymode(file, draft)
    except OSError:
        file.unlink()


def _whole_blocks(stream: BinaryIO, values: Collection[bytes]) -> Iterator[bytes]:
    """Yield a stream's bytes in blocks that cut none of the values in two."""
    longest, rest = max(map(len, values)), b""
    while more := stream.read(_BLOCK_BYTES):
        data = rest + more
        cut = max(len(data) - longest, 0)
        for value in values:
            start = data.find(value, max(cut - len(value) + 1, 0))
            if 0 <= start < cut:
                cut = start
        yield data[:cut]
        rest = data[cut:]
    yield rest

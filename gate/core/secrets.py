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
# In a URL. A token may stand for the user; a template's field and an image's tag are no passwords.
_LOGIN = re.compile(
    rb"""://( (?: [^\s/:@]*: | (?=(?:gh[opsu]_|github_pat_|glpat-|hf_)[\w-]{20}) )
    (?! \{[^\s@]*\}@ | <[\w-]+>@ | %s@ ) ([^\s/$]+) )@(?!sha256:)""",
    re.VERBOSE,
)
# `NAME=value` or `name: value`, with a value that is no code and no other variable.
_ASSIGNMENT = re.compile(
    rb"""\b(\w{1,80})["']?[ \t]?[=:][ \t]?
    (?: "([^\s"$`{<]+)" | '([^\s'{<]+)' | ([\w+/=~!@%^*-]+)(?![^\s;]) )""",
    re.VERBOSE,
)
# Forms that as often hold a placeholder or code, so that the value must look like a key.
_LOOSE_ASSIGNMENT = re.compile(
    rb"""\b([A-Z][A-Z0-9_]{2,79})
    (?: :?[-=]["']?  # NAME=a.b.c, "NAME=value" and ${NAME:-value}
      | ["']?\]?(?::[ ]str)?[ \t]*[=:][ \t]*["']  # environ["NAME"] = "value"
      | ["'],[ ]?["']  # setdefault("NAME", "value")
      | :[ \t]+ )
    (?=([\w+/=~!@%^*.\#-]{6,4096})(?![^\s;"'}]))""",
    re.VERBOSE,
)
KEY_LIKE = re.compile(rb"[A-Za-z].*\d|\d.*[A-Za-z]|[A-Za-z]{20}")
_PLACEHOLDER = re.compile(rb"(?i)pass(?:wor)?d|secret|(?:hf_)?[x.*]+|your[_-][a-z_-]+")
_POINTER = re.compile(r"_(?:FILE|PATH|DIR|NAME)$", re.IGNORECASE)  # says where a secret is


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
        # In code, `password = default` names a variable, and MASK_TOKEN = "[MASK]" a tokenizer's.
        is_literal = label.isupper() or re.search(rb"\d", value)
        is_vague = label.endswith("TOKEN") and not is_secret_name(label, declared)
        is_likely = not is_vague or KEY_LIKE.search(value[:200])
        if is_literal and is_likely and _assigns_secret(label, value, declared):
            yield label, value
    for name, value in _LOOSE_ASSIGNMENT.findall(content):
        label = name.decode()
        if _assigns_secret(label, value, declared):
            names_variable = value.isupper() and b"_" in value
            if KEY_LIKE.search(value[:200]) and not names_variable:
                yield label, value
    passwords = _passwords("URL", content)
    yield from (found for found in passwords if not _PLACEHOLDER.fullmatch(found[1]))


def _assigns_secret(name: str, value: bytes, declared: Collection[str]) -> bool:
    if len(value) < _SHORTEST or value.isdigit() or _PLACEHOLDER.fullmatch(value):
        return False
    return name in declared or (_may_be_secret(name, ()) and not _POINTER.search(name))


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


def hide_assigned(text: str) -> str:
    """Leave the value out of each `SECRET=value` that a message quotes."""
    return re.sub(
        r"\b(\w+)=[^\s`']+",
        lambda found: f"{found[1]}=..." if _may_be_secret(found[1], ()) else found[0],
        text,
    )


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
    if not os.access(file.parent, os.W_OK):  # the command has made its folder read-only
        file.parent.chmod(file.parent.stat().st_mode | 0o200)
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

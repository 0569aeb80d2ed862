"""The ways in which a build's spec is refused."""

from __future__ import annotations

import glob
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from gate.core.errors import Finding, InputError


class MissingBuild(InputError):
    """The spec is well formed, but what it names does not exist."""


def wrong(cause: str, fix: str) -> InputError:
    return InputError(Finding("build", cause, fix))


def missing(cause: str, fix: str) -> MissingBuild:
    return MissingBuild(Finding("build", cause, fix))


# The file or folder that a path or a pattern means.


def newest(text: str, base: Path) -> Path:
    """Of a pattern's matches, the one with the latest day in its name, else the last changed."""
    pattern = os.path.expanduser(text)  # noqa: PTH111  (pathlib raises for an unknown user)
    if (base / pattern).exists():
        return (base / pattern).resolve()
    names = glob.glob(pattern.replace(DAY, "[0-9]" * 8), root_dir=base)  # noqa: PTH207
    ages = {
        name: (day_in(name, pattern) or 0, (base / name).stat().st_mtime, name)
        for name in names
        if (base / name).exists()
    }
    if not ages:
        cause = "matches nothing" if is_pattern(text) else "does not exist"
        raise missing(f"{base / pattern} {cause}", f"check the path; it starts from {base}")
    return (base / max(ages.values())[2]).resolve()


# Names with a day in them, such as `nightly-YYYYMMDD`.

DAY = "YYYYMMDD"


def is_pattern(text: str) -> bool:
    return DAY in text or "*" in text


def day_in(name: str, pattern: str) -> float | None:
    """The start of the day, in UTC, that `name` has where `pattern` has YYYYMMDD."""
    form = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    found = re.fullmatch(form.replace(DAY, r"(?<!\d)(\d{8})"), name)
    if not found or DAY not in pattern:
        return None
    try:
        return datetime.strptime(found[1], "%Y%m%d").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None

"""Finds the newest match of a pattern such as `nightly-YYYYMMDD` or `build-*`."""

import glob
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from gate.builds.spec import missing_build

DAY = "YYYYMMDD"


def find_newest(text: str, base: Path) -> Path:
    """Return the path, or its match with the latest day in the name, or else the last changed."""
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
        raise missing_build(f"{base / pattern} {cause}", f"check the path; it starts from {base}")
    return (base / max(ages.values())[2]).resolve()


def is_pattern(text: str) -> bool:
    return DAY in text or "*" in text


def day_in(name: str, pattern: str) -> float | None:
    """Return the start of the day, in UTC, that `name` has where `pattern` has YYYYMMDD."""
    form = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    found = re.fullmatch(form.replace(DAY, r"(?<!\d)(\d{8})"), name)
    if not found or DAY not in pattern:
        return None
    try:
        return datetime.strptime(found[1], "%Y%m%d").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None

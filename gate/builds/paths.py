"""The file or folder that a path or a pattern means."""

from __future__ import annotations

import glob
import os
from pathlib import Path

from gate.builds import dated
from gate.builds.errors import missing


def newest(text: str, base: Path) -> Path:
    """Of a pattern's matches, the one with the latest day in its name, else the last changed."""
    pattern = os.path.expanduser(text)  # noqa: PTH111  (pathlib raises for an unknown user)
    if (base / pattern).exists():
        return (base / pattern).resolve()
    names = glob.glob(pattern.replace(dated.DAY, "[0-9]" * 8), root_dir=base)  # noqa: PTH207
    ages = {
        name: (dated.day_in(name, pattern) or 0, (base / name).stat().st_mtime, name)
        for name in names
        if (base / name).exists()
    }
    if not ages:
        cause = "matches nothing" if dated.is_pattern(text) else "does not exist"
        raise missing(f"{base / pattern} {cause}", f"check the path; it starts from {base}")
    return (base / max(ages.values())[2]).resolve()

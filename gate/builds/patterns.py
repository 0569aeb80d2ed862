"""Finds the matches of a pattern such as `nightly-YYYYMMDD` or `build-*`, and names them."""

import glob
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from gate.builds.spec import missing_build
from gate.builds.urls import is_url
from gate.core.naming import DAY

_WILDCARD = re.compile(rf"{DAY}|[*?]|\[[^]]+\]")


def find_newest(text: str, base: Path) -> Path:
    """Return the path, or its match with the latest day in the name, or else the last changed."""
    return (base / newest_match(text, base)).resolve()


def newest_match(text: str, base: Path) -> str:
    """Return the path that `find_newest` finds, as it would be typed."""
    matches = list_matches(text, base)
    if not matches:
        cause = "matches nothing" if is_pattern(text) else "does not exist"
        fix = f"check the path; it starts from {base}"
        raise missing_build(f"{base / expand_user(text)} {cause}", fix)
    return matches[-1]


def list_matches(text: str, base: Path) -> list[str]:
    """List a pattern's matches, oldest first: by the day in the name, then by the last change."""
    pattern = expand_user(text)
    if (base / pattern).exists():
        return [pattern]
    names = glob.glob(pattern.replace(DAY, "[0-9]" * 8), root_dir=base)  # noqa: PTH207
    ages = {
        name: (day_in(name, pattern) or 0, (base / name).stat().st_mtime, name)
        for name in names
        if (base / name).exists()
    }
    # A link such as `latest` only repeats another match, and says less.
    own = {(base / name).resolve() for name in ages if not (base / name).is_symlink()}
    repeats = {n for n in ages if (base / n).is_symlink() and (base / n).resolve() in own}
    return sorted(ages.keys() - repeats, key=ages.__getitem__)


def expand_user(text: str) -> str:
    return os.path.expanduser(text)  # noqa: PTH111  (pathlib raises for an unknown user)


def is_pattern(text: str) -> bool:
    return not is_url(text) and (DAY in text or "*" in text)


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


def name_match(match: str, pattern: str, whole: bool = False) -> str:
    """Return what a match has for the wildcards: unless `whole`, only a dated pattern's day."""
    pairs = zip(Path(pattern).parts, Path(match).parts, strict=False)
    parts = [(form, part) for form, part in pairs if form not in (part, glob.escape(part))]
    dated = [(form, part) for form, part in parts if DAY in form and not whole]
    names = []
    for form, part in dated[:1] or parts:
        literals = _WILDCARD.split(form)
        names.append(part.removeprefix(literals[0]).removesuffix(literals[-1]).strip("-_.") or part)
    return "/".join(names) or match


def numbers_in(name: str) -> list[int]:
    """Return a key by which build 10 follows build 9."""
    return [int(digits) for digits in re.findall(r"\d+", name)]

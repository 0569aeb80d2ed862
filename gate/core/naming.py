"""Names a build for people: by what its pattern matched, its library's version and its commit."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import cache

from gate.core.records import BuildSummary

DAY = "YYYYMMDD"


def join_version(version: str | None, commit: str | None) -> str | None:
    """Return a library's version as RCCL's banner has it: `2.30.4-HEAD:e711c9e`."""
    return "-".join(filter(None, (version, commit))) or None


@cache  # a history has each many times
def split_version(library_version: str | None) -> tuple[str | None, str | None]:
    """Return the release and the commit in a library's version. `+` marks uncommitted changes."""
    version = re.match(r"\d+\.\d+\.\d+(?=-|$)", library_version or "")
    commit = re.search(r":([0-9a-f]{7,40}\+?)$", library_version or "")
    return version[0] if version else None, commit[1] if commit else None


def describe(label: str, name: str | None, library_version: str | None) -> str:
    """Return a label with what it leaves out: `lib:builds/20261218 (2.30.4, c0ffe18)`."""
    facts = [name if name and name not in label else None, *split_version(library_version)]
    return f"{label} ({', '.join(filter(None, facts))})" if any(facts) else label


def describe_build(build: BuildSummary) -> str:
    # An earlier release stored a pattern as it was typed, and only an image's match beside it.
    names_old_image = build.image and re.search(rf"image:\S*({DAY}|\*)", build.label)
    name = build.image if names_old_image else build.name
    return describe(build.label, name, build.library_version)


def describe_sides(baseline: BuildSummary, candidate: BuildSummary) -> tuple[str, str]:
    """Describe both builds. Two that differ, and would read the same, get their hashes too."""
    old, new = describe_build(baseline), describe_build(candidate)
    if old == new and baseline.identity != candidate.identity:
        for key in ("library_sha256", "digest", "identity"):
            hashes = [(getattr(b, key) or "").rpartition(":")[2] for b in (baseline, candidate)]
            if hashes[0] != hashes[1]:
                return f"{old} @{hashes[0][:12]}", f"{new} @{hashes[1][:12]}"
    return old, new


def find_day(text: str) -> str | None:
    """Return the last date of the form YYYYMMDD in a text."""
    for digits in reversed(re.findall(r"(?<!\d)20\d{6}(?!\d)", text)):
        try:
            date(int(digits[:4]), int(digits[4:6]), int(digits[6:]))
        except ValueError:
            continue
        return str(digits)
    return None


def names_between(names: Sequence[str], first: str, last: str) -> list[str]:
    """Return the names strictly between two. Where one of those is gone, their dates place them."""
    if first in names and last in names:
        return list(names[names.index(first) + 1 : names.index(last)])
    start, end = find_day(first), find_day(last)
    return [name for name in names if start and end and start < (find_day(name) or "") < end]

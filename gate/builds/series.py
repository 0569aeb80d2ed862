"""Places a build in its series, the builds that one pattern matches, and lists a series."""

import glob
import os
import re
from pathlib import Path

from gate.builds.patterns import expand_user, list_matches, name_match, numbers_in
from gate.builds.spec import BuildSpec, parse_spec, split_digest
from gate.builds.urls import is_url
from gate.core.naming import DAY, find_day
from gate.core.plan import NodeSite, Origin

_COMMIT = re.compile(r"(?<![^\W_])g?[0-9a-f]{7,40}(?![^\W_])")


def find_origin(typed: BuildSpec, match: BuildSpec, base: Path) -> Origin | None:
    """Name the library or image that `typed` has matched, if it has a series.

    A name that is no pattern has one where it holds a date, or is a link to one that does.
    """
    text, found = _location(typed), _location(match)
    if is_url(text):  # a server cannot be searched for its siblings
        day = find_day(text.partition("?")[0])
        return Origin(day, str(typed.public)) if day else None
    if is_path(typed):
        pattern = str(Path(glob.escape(str(base)), expand_user(text)))
        source = str(base / found)
    else:
        pattern, source = text.removeprefix("docker://"), found.removeprefix("docker://")
    if expand_user(text) != found and pattern != source:
        return Origin(name_match(source, pattern), _spec(typed, source), _spec(typed, pattern))
    if is_path(typed):
        source = str((base / found).resolve())
        found = os.path.relpath(source, base.resolve())
    if day := find_day(found):
        return Origin(day, _spec(typed, source), _spec(typed, _infer_series(source, day)))
    return None


def _infer_series(source: str, day: str) -> str:
    """Return the pattern of a dated build's siblings, each of which has a commit of its own."""
    head, _, tail = source.partition(day)
    folder, slash, start = head.rpartition("/")
    return folder + slash + _COMMIT.sub("*", f"{start}{DAY}{tail.replace(day, DAY)}")


def list_series(pattern: str, site: NodeSite, base: Path) -> dict[str, str]:
    """Return the spec of each build that a spec's pattern matches, by its name, oldest first."""
    spec = parse_spec(pattern)
    text = _location(spec)
    if is_path(spec):
        matches = list_matches(text, base)
    else:
        from gate.builds.images import list_tagged  # late, as in `resolve_build`

        text = text.removeprefix("docker://")
        matches = list_tagged(text, site)
    series: dict[str, str] = {}
    for match in reversed(matches):
        # Of one day's builds, the newest is the one that a night knows by the day.
        name = name_match(match, expand_user(text))
        name = name_match(match, expand_user(text), whole=True) if name in series else name
        series[name] = _spec(spec, match)
    series = dict(reversed(series.items()))
    # Copying builds changes their files' times, and numbers tell their order better.
    if len({re.sub(r"\d+", "0", name) for name in series}) == 1 and DAY not in text:
        return dict(sorted(series.items(), key=lambda build: numbers_in(build[0])))
    return series


def infer_pattern(first: str, last: str) -> str | None:
    """Return the pattern that fits two specs which differ only in words, if they do."""
    words = [re.split(r"([^\W_]+)", spec.rstrip("/")) for spec in (first, last)]
    if words[0][::2] != words[1][::2] or words[0][1:2] != words[1][1:2] or words[0] == words[1]:
        return None
    pattern, has_differed = "", False
    for old, new in zip(*words, strict=True):
        has_differed = old != new or (has_differed and "/" not in old)
        # Between 2.9.1 and 2.11.1 lies 2.10.0.
        varies = old != new or (has_differed and old.isdecimal())
        pattern += _wildcard(old, new) if varies else glob.escape(old)
    return pattern


def _wildcard(old: str, new: str) -> str:
    """Return what stands for two words that differ."""
    if (old_day := find_day(old)) and (new_day := find_day(new)):
        old, new = old.replace(old_day, DAY), new.replace(new_day, DAY)
        return old if old == new else f"*{DAY}*"
    old, new = (re.sub(r"\d+", "*", word) for word in (old, new))
    return old if old == new else "*"


def is_path(spec: BuildSpec) -> bool:
    from gate.containers import references  # late, as in `resolve_build`

    return bool(spec.library) or references.is_file(_location(spec))


def _location(spec: BuildSpec) -> str:
    return spec.library or split_digest(spec.image or "")[0]


def _spec(like: BuildSpec, location: str) -> str:
    """Return a spec of the same kind as another."""
    return str(BuildSpec(library=location) if like.library else BuildSpec(image=location))

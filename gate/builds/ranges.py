"""Reads a range of builds, `GOOD..BAD`, and picks it out of a series."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gate.builds.patterns import expand_user
from gate.builds.spec import BuildSpec, parse_spec, spec_error
from gate.builds.urls import is_url
from gate.core.errors import InputError
from gate.core.naming import find_day

# Git's three dots too. Beside a slash, two dots are a parent folder, unless a spec follows.
_DOTS = re.compile(r"\.{2,3}(?=lib:|image:)|(?<![/:.])\.{2,3}(?![/.])")
_DAYS = re.compile(r"(?<!\d)(\d{8})\.{2,3}(\d{8})(?!\d)")
FORMS = "write GOOD..BAD, as in 20261210..20261218 or lib:builds/mon..lib:builds/thu"


@dataclass(frozen=True)
class Listed:
    """One build of a bisect, not resolved yet."""

    specs: tuple[str, ...]
    base: Path  # where their relative paths start
    image: str | None = None  # in place of the workload's, where the specs name none
    name: str | None = None  # of one that only its hash still finds
    optional: bool = False  # nobody named it, so it is left out if it holds no build


def split_range(text: str, base: Path) -> tuple[str, str] | None:
    """Return a range's two ends, both specs or both bare names, or None if the text is no range."""
    spec = parse_spec(text)
    location = spec.library or spec.image
    if spec.variables or ".." not in text or (location and (base / expand_user(location)).exists()):
        return None
    if is_url(location):
        if re.search(r"\.\.(?:lib:|https?:)", text) or _DAYS.search(text):
            cause = "URLs make no range, since a server does not list what lies between"
            raise spec_error(cause, "list each build's URL, from good to bad")
        return None
    days = _DAYS.search(text) if location else None
    ends = [text.replace(days[0], day) for day in days.groups()] if days else _DOTS.split(text)
    if len(ends) == 1:
        return None
    if len(ends) > 2 or not all(ends) or ends[0] == ends[1]:
        # What follows a `=` may be a secret.
        raise spec_error(f"the range {text.partition('=')[0]} does not have two ends", FORMS)
    good, bad = ends
    if location and parse_spec(bad) == BuildSpec():
        # `lib:builds/mon..thu` repeats only what differs.
        start = re.match(r"[^:]+:" if "/" in bad.rstrip("/") else r".*[/:]", good.rstrip("/"))
        bad = (start[0] if start else "") + bad
    return good, bad


@dataclass(frozen=True)
class Series:
    """The builds that a pattern matches."""

    pattern: str
    specs: dict[str, str]  # by name, oldest first
    base: Path

    def find(self, end: str) -> str | None:
        """Return the name of the build that a name, a spec, a day or a commit means."""
        builds = self.specs.items()
        found = [name for name, spec in builds if end == name or self._is_within(end, spec)]
        found = found or [name for name in self.specs if find_day(name) == end]
        return found[-1] if found else self._find_commit(end)

    def _is_within(self, end: str, spec: str) -> bool:
        """Tell whether an end is this build's spec, or another path to it or into it."""
        given, own = (parse_spec(text).library for text in (end, spec))
        if not given or not own:
            return end.rstrip("/") == spec.rstrip("/")
        paths = [(self.base / expand_user(each)).resolve() for each in (given, own)]
        return paths[0].is_relative_to(paths[1])

    def _find_commit(self, end: str) -> str | None:
        from gate.builds.libraries import find_library  # late, as in `resolve_build`

        for name, text in reversed(self.specs.items()) if _is_hash(end) else ():
            with suppress(InputError):
                if (spec := parse_spec(text)).library:
                    library, _ = find_library(spec, self.base, self.base, store=False)
                    if is_commit(end, library.commit):
                        return name
        return None

    def pick(self, good: str, bad: str, rest: tuple[str, ...]) -> list[Listed]:
        """List the builds from one end to the other, each with the further specs `rest`."""
        names = list(self.specs)
        first, last = (names.index(self._require(end)) for end in (good, bad))
        if first >= last:
            raise wrong_order(good, bad)
        return [
            Listed((self.specs[names[at]], *rest), self.base, optional=first < at < last)
            for at in range(first, last + 1)
        ]

    def _require(self, end: str) -> str:
        if name := self.find(end):
            return name
        names = list(self.specs)
        fix = f"its builds go from {names[0]} to {names[-1]}" if names else "it matches nothing"
        raise spec_error(f"{self.pattern} has no build {end}", fix)


def _is_hash(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{7,40}\+?", text)) and find_day(text) != text


def is_commit(end: str, commit: str | None) -> bool:
    """Tell whether an end of a range is this commit. Either may be the shorter."""
    given, own = end.rstrip("+"), (commit or "").rpartition(":")[2].rstrip("+")
    return bool(own) and _is_hash(end) and (own.startswith(given) or given.startswith(own))


def wrong_order(good: str, bad: str) -> InputError:
    return spec_error(f"{good} is not older than {bad}", "put the good build first")

"""Turns the ranges and the pattern among a bisect's arguments into the builds that they stand for.

A range of specs, or a pattern, gives only what was typed. A range of bare names, as a red message
has it, gives the builds as the bad one's run had them: in its image, with its variables.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gate.builds.patterns import is_pattern
from gate.builds.ranges import Listed, Series, is_commit, split_range, wrong_order
from gate.builds.series import infer_pattern, list_series
from gate.builds.spec import BuildSpec, combine_specs, parse_label, parse_spec, spec_error
from gate.config.site import Site
from gate.core.enums import Verdict
from gate.core.errors import GateError, InputError
from gate.core.naming import find_day, names_between
from gate.core.plan import NodeSite
from gate.core.records import BuildSummary, Result
from gate.plan.scenario import Scenario
from gate.store.home import Home, newest_results

_RUNS_SEARCHED = 2000

Specs = tuple[str, ...]


class _Judged(NamedTuple):
    result: Result
    build: BuildSummary  # its candidate

    def is_called(self, end: str) -> bool:
        name = self.build.name or ""
        named = end in (self.result.run, name, find_day(name))
        return named or is_commit(end, self.build.library_version)


def has_range(specs: Sequence[str], base: Path) -> bool:
    return any(split_range(text, base) for text in specs)


@dataclass(frozen=True)
class BuildLister:
    site: Site
    home: Home
    scenario: Scenario
    node_site: NodeSite
    base: Path

    def expand(self, arguments: Sequence[Specs]) -> list[Listed]:
        """Return the builds, from good to bad. Raise InputError where a range is wrong."""
        patterns = [specs for specs in arguments if self._split_pattern(specs)[0]]
        # Several patterns are each their newest match, as in `gate run`.
        series = patterns[0] if len(patterns) == 1 else None
        bare = [text for specs in arguments for text in specs if parse_spec(text) == BuildSpec()]
        listed: list[Listed] = []
        for specs in arguments:
            if has_range(specs, self.base):
                listed += self._expand_range(specs, series)
            elif specs is series and has_range(bare, self.base):
                continue  # it says where the range's names are
            elif specs is series and specs is arguments[-1]:
                listed += self._expand_pattern(specs, listed[-1].specs if listed else ())
            else:
                listed.append(Listed(specs, self.base))
        return listed

    def _split_pattern(self, specs: Specs) -> tuple[str, Specs]:
        """Return the spec that is a pattern, a library's rather than an image's, and the others."""
        found = [
            (not spec.library, text)
            for text, spec in zip(specs, map(parse_spec, specs), strict=True)
            if is_pattern(spec.library or spec.image or "") and not has_range(specs, self.base)
        ]
        pattern = min(found)[1] if found else ""
        return pattern, tuple(text for text in specs if text != pattern)

    def _list(self, pattern: str, base: Path) -> Series:
        combine_specs([pattern], self.node_site.secrets)  # before a registry is asked
        return Series(pattern, list_series(pattern, self.node_site, base), base)

    def _expand_pattern(self, specs: Specs, before: Specs) -> list[Listed]:
        """List a pattern's matches; where one of them stands before it, only the later ones."""
        pattern, rest = self._split_pattern(specs)
        series = self._list(pattern, self.base)
        names = list(series.specs)
        if start := next(filter(None, map(series.find, before)), None):
            names = names[names.index(start) + 1 :] or names[-1:]
        if not names:
            cause = f"{pattern} matches nothing"
            raise spec_error(cause, f"check the pattern; a path starts from {self.base}")
        return [Listed((series.specs[name], *rest), self.base, optional=True) for name in names]

    def _expand_range(self, specs: Specs, series: Specs | None) -> list[Listed]:
        ranges = {text: ends for text in specs if (ends := split_range(text, self.base))}
        if len(ranges) > 1:
            raise spec_error(f"one build has the ranges {' and '.join(ranges)}", "search one")
        [(good, bad)], rest = ranges.values(), tuple(s for s in specs if s not in ranges)
        if parse_spec(good) != BuildSpec():
            if not (pattern := infer_pattern(good, bad)):
                cause = f"{good} and {bad} are not named alike, so nothing says what lies between"
                raise spec_error(cause, "list the builds, or give a pattern and a range of names")
            return self._list(pattern, self.base).pick(good, bad, rest)
        if series:
            pattern, others = self._split_pattern(series)
            return self._list(pattern, self.base).pick(good, bad, (*others, *rest))
        runs = list(self._judged())
        listed = self._as_run_before(runs, good, bad) or self._from_site(runs, good, bad)
        return [replace(each, specs=_overlay(each.specs, rest)) for each in listed]

    def _judged(self) -> Iterator[_Judged]:
        """Yield this workload's runs on this cluster, newest first."""
        results = newest_results(self.home, self.scenario.workload.name)
        for result in islice(results, _RUNS_SEARCHED):
            is_here = result.cluster == self.scenario.cluster.name
            if is_here and result.candidate and not result.is_search:
                yield _Judged(result, result.candidate)

    def _as_run_before(self, runs: list[_Judged], good: str, bad: str) -> list[Listed]:
        """List the range as the bad build's run had it, or nothing if no run knows enough."""
        # A message's range comes from a red night, for which no later trial may stand in.
        ranked = sorted(
            runs, key=lambda r: (not r.result.schedule, r.result.verdict != Verdict.REGRESSION)
        )
        if not (last := next((run for run in ranked if run.is_called(bad)), None)):
            return []
        pattern = last.build.pattern
        _refuse_rivals([run for run in runs if run.is_called(bad)], last, bad)
        series = Series("", {}, self.base)
        with suppress(GateError, InputError):  # the builds that were run are still kept
            series = self._list(pattern, self.base) if pattern else series
        ranked = sorted(runs, key=lambda r: (r.build.pattern != pattern, not r.result.schedule))
        first = next((run for run in ranked if run.is_called(good)), None)
        start, end = (first.build.name if first else series.find(good)) or "", last.build.name or ""
        names = list(series.specs)
        on_disk = {
            name: self._like(last.build, spec)
            for name, spec in series.specs.items()
            if start != end
        }
        if start in on_disk and end in on_disk:
            is_reversed = names.index(start) > names.index(end)
        else:
            is_reversed = first is not None and first.result.created >= last.result.created
        if is_reversed:
            raise wrong_order(good, bad)
        for name, run in ((start, first), (end, last)):
            if run and name in on_disk and self._was_replaced(series.specs[name], run.build):
                del on_disk[name]  # the judged one is still kept by its hash
        if not (opening := on_disk.get(start) or (first and self._like(first.build))):
            return []
        middle = [on_disk[name] for name in names_between(names, start, end)]
        if first and not middle:
            middle = [self._like(build) for build in _nights_between(runs, first, last)]
        closing = on_disk.get(end) or self._like(last.build)
        return [opening, *(replace(each, optional=True) for each in middle), closing]

    def _was_replaced(self, source: str, judged: BuildSummary) -> bool:
        """Tell whether a path now holds another library than the one that was judged."""
        from gate.builds.libraries import find_library  # late, as in `resolve_build`

        with suppress(InputError):
            if (spec := parse_spec(source)).library:
                library, _ = find_library(spec, self.home.path, self.base, store=False)
                return library.sha256 != judged.library_sha256
        return False

    def _like(self, build: BuildSummary, source: str | None = None) -> Listed:
        """List a build again, or else another of its series in its place."""
        pinned = combine_specs(build.pinned)
        # An image that its label did not name stays out of the label.
        specs = replace(pinned, image=pinned.image if parse_label(build.label).image else None)
        if source:
            return Listed(_overlay(specs.texts(), (source,)), self.base, pinned.image)
        return Listed(specs.texts(), self.base, pinned.image, build.name)

    def _from_site(self, runs: list[_Judged], good: str, bad: str) -> list[Listed]:
        """Pick the range out of the first series that has it: the site's, or an earlier run's."""
        site, errors = self.site, []
        sources = (
            site.builds.workloads.get(self.scenario.workload.name, ()),
            site.builds.candidate,
            *(schedule.candidate for schedule in site.schedules.values()),
            *((run.build.pattern,) for run in runs if run.build.pattern),
        )
        for pattern, rest in map(self._split_pattern, dict.fromkeys(sources)):
            try:
                if pattern:
                    return self._list(pattern, site.root).pick(good, bad, rest)
            except InputError as error:
                errors.append(error)
        cause = f"no runs have judged {good} and {bad}, and gate.yaml has no pattern of builds"
        fix = f"give the pattern too, as in lib:builds/YYYYMMDD {good}..{bad}"
        raise errors[0] if errors else spec_error(cause, fix)


def _refuse_rivals(named: list[_Judged], chosen: _Judged, bad: str) -> None:
    """Raise InputError if another schedule was red on a build of that name from another series."""
    for result, build in named:
        is_red = result.schedule and result.verdict == Verdict.REGRESSION
        is_other = (
            result.schedule != chosen.result.schedule and build.pattern != chosen.build.pattern
        )
        if is_red and is_other:
            cause = f"{bad} is a build of {chosen.build.pattern} and of {build.pattern}"
            raise spec_error(cause, "give the pattern too, or end the range on its run's id")


def _nights_between(runs: list[_Judged], first: _Judged, last: _Judged) -> list[BuildSummary]:
    """List the other builds that the last run's schedule had between two runs, oldest first."""
    builds = {
        build.identity: build
        for result, build in reversed(runs)
        if result.schedule == last.result.schedule
        and first.result.created < result.created < last.result.created
        and build.identity not in (first.build.identity, last.build.identity)
    }
    return list(builds.values())


def _overlay(specs: Specs, over: Specs) -> Specs:
    """Return the specs with the library, the image and the variables that `over` replaces."""
    if not over:
        return specs
    old, new = combine_specs(specs), combine_specs(over)
    variables = old.variables | new.variables
    return BuildSpec(variables, new.library or old.library, new.image or old.image).texts()

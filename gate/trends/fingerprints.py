"""Where a workload's fingerprint changed, and what changed there."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gate.core.errors import GateError
from gate.core.text import list_some
from gate.store.home import Home
from gate.store.past_runs import PastRun
from gate.trends.alerts import group_by, iso_time
from gate.verdict.metrics import plural

if TYPE_CHECKING:
    from gate.plan.differences import Setup

_CHANGES_IN_A_SUMMARY = 6
_PLANS_TRIED = 3


@dataclass(frozen=True)
class FingerprintChange:
    workload: str
    cluster: str
    run: str  # the first with the new fingerprint
    since: str
    before: str  # of the run before it
    after: str
    summary: str
    changes: tuple[str, ...]  # in words; empty where the records do not show them
    compared_with: str  # the last run at the same scale, or else the run before it


class Setups:
    """The settings behind each fingerprint, read only when two are compared.

    Its methods import the planner themselves, so that most histories start without it.
    """

    def __init__(self, home: Home, runs: list[PastRun]) -> None:
        self._home = home
        self._runs = group_by((run for run in runs if not run.quick), _series_of)
        self._read: dict[tuple[str, ...], Setup | None] = {}

    def compare_scales(self, old: PastRun, new: PastRun) -> list[str]:
        """Say how the scale differs between two runs."""
        from gate.plan.differences import describe_scale, describe_setting

        if (before := self._find(old)) and (after := self._find(new)):
            return describe_scale(before.plan, after.plan)
        scales = {
            "nodes": (old.scale, new.scale),
            "GPUs per node": (old.gpus_per_node, new.gpus_per_node),
        }
        known = {name: pair for name, pair in scales.items() if all(pair)}
        return [text for name, pair in known.items() for text in describe_setting(name, *pair)]

    def compare(self, old: PastRun, new: PastRun, variant: str | None = None) -> list[str] | None:
        """Say what differs other than the scale, or return None if a plan is not there."""
        from gate.plan.differences import describe_differences

        before, after = self._find(old), self._find(new)
        return describe_differences(before, after, variant) if before and after else None

    def _find(self, run: PastRun) -> "Setup | None":
        if (series := _series_of(run)) not in self._read:
            self._read[series] = self._read_widest(self._runs[series])
        return self._read[series]

    def _read_widest(self, runs: list[PastRun]) -> "Setup | None":
        """Read the run with the most variants: one narrowed by --variant shows only a part."""
        from gate.plan.differences import read_setup

        for run in sorted(runs, key=lambda run: -len(run.variants))[:_PLANS_TRIED]:
            with suppress(OSError, GateError):
                return read_setup(self._home.folder(run.run))
        return None


def _series_of(run: PastRun) -> tuple[str, ...]:
    return run.workload, run.cluster, run.fingerprint


def find_changes(runs: list[PastRun], setups: Setups) -> list[FingerprintChange]:
    """List each fingerprint's first run only: two scales may take turns for years."""
    known = (run for run in runs if run.fingerprint and not run.quick)
    groups = group_by(known, lambda run: (run.workload, run.cluster)).values()
    changes = (change for group in groups for change in _find_in_group(group, setups))
    return sorted(changes, key=lambda change: change.since)


def _find_in_group(runs: list[PastRun], setups: Setups) -> Iterator[FingerprintChange]:
    previous, seen = runs[0], {runs[0].fingerprint}
    last_at_scale: dict[tuple[int | None, bool], PastRun] = {}
    for run in runs:
        if run.fingerprint not in seen:
            seen.add(run.fingerprint)
            nearest = last_at_scale.get((run.scale, run.imported), previous)
            is_one_of_several = len(last_at_scale) > 1 and nearest.scale == run.scale
            yield _describe_change(run, previous, nearest, setups, is_one_of_several)
        previous = last_at_scale[run.scale, run.imported] = run


def _describe_change(
    run: PastRun, previous: PastRun, nearest: PastRun, setups: Setups, names_scale: bool
) -> FingerprintChange:
    changes = setups.compare_scales(nearest, run) + (setups.compare(nearest, run) or [])
    if nearest.imported != run.imported:
        changes.append("imported runs begin" if run.imported else "the runs before were imported")
    old, new, since = previous.fingerprint, run.fingerprint, iso_time(run.created)
    scale = f" at {plural(run.scale, 'node')}" if run.scale and names_scale else ""
    words = list_some(changes, _CHANGES_IN_A_SUMMARY) or "the stored runs do not show why"
    summary = (
        f"On {since[:10]}, {run.workload} on {run.cluster} began a new series{scale}: {words}. "
        f"The fingerprint went from {nearest.fingerprint} to {new}."
    )
    return FingerprintChange(
        run.workload, run.cluster, run.run, since, old, new, summary, tuple(changes), nearest.run
    )

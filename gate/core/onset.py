"""The records that say since when a schedule is red. Their field names are JSON keys."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional


@dataclass(frozen=True)
class JudgedBuild:
    """A build, and the run that judged it."""

    label: str
    identity: str
    name: Optional[str] = None  # what its pattern matched
    commit: Optional[str] = None
    run: Optional[str] = None  # of a baseline: the run that was accepted, if any
    date: Optional[str] = None  # ISO, in UTC; None for a baseline that no night judged


@dataclass(frozen=True)
class Night:
    """What one run of a schedule found of its build."""

    build: JudgedBuild
    # By variant: one of the outcomes of `verdict/onset.py`. One that was left open has none.
    outcomes: dict[str, str] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    failing_tests: tuple[str, ...] = ()
    setting: dict[str, str] = field(default_factory=dict)  # all but the build, by what it is


@dataclass(frozen=True)
class Lookback:
    """What a scheduled run knows of the nights before it."""

    nights: tuple[Night, ...] = ()  # newest first
    delivered: tuple[str, ...] = ()  # the names of the builds in its series, oldest first
    baseline_run: Optional[str] = None  # the one that was accepted
    commits_url: Optional[str] = None  # the site's, with {good} and {bad}
    selection: tuple[str, ...] = ()  # the arguments that name its workload, cluster and scale
    has_rivals: bool = False  # another schedule's series may have the same names


@dataclass(frozen=True)
class Onset:
    """When some variants of a scheduled run went red."""

    variants: tuple[str, ...]  # the worst first
    symptom: str  # slowdown, failure or wrong_results
    new: bool  # no earlier run has reported it
    since: str  # the ISO date of the first run that did
    first_bad: JudgedBuild
    last_good: JudgedBuild
    between: tuple[str, ...] = ()  # the builds that no night has settled; any may be the first bad
    also_changed: tuple[str, ...] = ()  # between the two: workload, baseline, image, variables
    commits_url: Optional[str] = None
    bisect: Optional[str] = None  # the command that searches `between`

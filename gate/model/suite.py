"""Functional suites: what is expected of a test, and how it compares between the sides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional


@dataclass(frozen=True)
class Outcome:
    status: str  # passed, failed or skipped
    message: str = ""


@dataclass(frozen=True)
class Expectation:
    pattern: str  # a test's name, or a pattern with `*`
    status: str  # skipped, known_failure, flaky, backlog or unsupported
    reason: str
    ticket: Optional[str] = None
    expires: Optional[str] = None  # an ISO date


@dataclass(frozen=True)
class ComparedTest:
    name: str
    # passing, newly_failing, already_failing, fixed, flaky, gone or skipped
    change: str
    message: str = ""
    expectation: Optional[Expectation] = None

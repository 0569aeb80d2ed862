"""What the analysis of a launch script reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, order=True)
class Place:
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class DeadKnob:
    """A name that occurs, though its value from the environment cannot reach anything."""

    place: Place
    reason: str  # completes "NAME is ..."


@dataclass(frozen=True)
class Unfollowed:
    """A script that is sourced or run, and that could not be resolved or read."""

    place: Place
    text: str


@dataclass(frozen=True)
class Knobs:
    script: Path | None  # None: the command runs no shell code
    reads: Mapping[str, Place]
    dead: Mapping[str, DeadKnob]
    unfollowed: tuple[Unfollowed, ...]
    syntax_errors: tuple[Place, ...]
    crlf: tuple[Path, ...]  # read here as if they had plain line ends, but bash fails on them

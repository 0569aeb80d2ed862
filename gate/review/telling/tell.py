"""Tells everyone who asked. Nothing that fails here changes a verdict."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gate.config.site import Notification
from gate.model.folder import RunFolder
from gate.review.telling.formats import markdown
from gate.review.telling.junit import junit
from gate.review.telling.news import News
from gate.review.telling.sending import notify


@dataclass(frozen=True)
class Outlets:
    summary: Path | None = None
    junit: Path | None = None
    notifications: tuple[Notification, ...] = ()


def tell(news: News, outlets: Outlets, folders: Sequence[RunFolder]) -> Iterator[str]:
    """Yields warnings. `folders` are those of the runs in the news."""
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        yield from _written(Path(step_summary), markdown(news).encode(), "ab")
    if outlets.summary and str(outlets.summary) != step_summary:
        yield from _written(outlets.summary, markdown(news).encode(), "wb")
    if outlets.junit:
        yield from _written(outlets.junit, junit(news), "wb")
    yield from notify(news, outlets.notifications, folders)


def _written(file: Path, content: bytes, mode: str) -> Iterator[str]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open(mode) as stream:
            stream.write(content)
    except OSError as error:
        yield f"{file} is not written: {error.strerror}"

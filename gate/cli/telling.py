"""The options that say who is told of a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gate.cli.output import print_warnings

if TYPE_CHECKING:
    from gate.config.site import Notification
    from gate.model.folder import RunFolder
    from gate.review.telling.news import News

SummaryOption = Annotated[
    Path | None, Option("--summary", metavar="FILE", help="Write a Markdown summary.")
]
JunitOption = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write JUnit XML.")]
NoNotifyOption = Annotated[bool, Option("--no-notify", help="Send no message.")]


def tell_people(
    news: News,
    folders: Sequence[RunFolder],
    summary: Path | None,
    junit: Path | None,
    notifications: tuple[Notification, ...],
) -> None:
    from gate.review.telling.tell import Outlets, tell

    # All are told before anything is printed, since the log's disk may be full.
    print_warnings(list(tell(news, Outlets(summary, junit, notifications), folders)))

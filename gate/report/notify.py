"""Tells everyone who asked. Nothing that fails here changes a verdict."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gate.config.site import Notification
from gate.core.enums import Verdict
from gate.core.errors import InputError
from gate.core.rundir import RunFolder
from gate.plan.validate import notification_url
from gate.report.summary import Summary, chat_markdown, chat_text, junit, mail, markdown


@dataclass(frozen=True)
class Destinations:
    summary: Path | None = None
    junit: Path | None = None
    notifications: tuple[Notification, ...] = ()


def publish(news: Summary, outlets: Destinations, folders: Sequence[RunFolder]) -> Iterator[str]:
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


# Messages through Apprise, each sent once for a run.

_QUIET = "told-nobody"
_KINDS = {Verdict.REGRESSION: "failure", Verdict.ERROR: "failure", Verdict.INCONCLUSIVE: "warning"}


def mute_run(folder: RunFolder) -> None:
    """No message is ever sent for this run, whoever attaches to it."""
    with suppress(OSError):
        (folder.path / _QUIET).touch()


def notify(
    news: Summary, notifications: Sequence[Notification], folders: Sequence[RunFolder]
) -> Iterator[str]:
    """Yields a warning for each message that is not sent; the next call tries that one again."""
    if not news.is_schedule and any((folder.path / _QUIET).exists() for folder in folders):
        return
    verdicts = {news.verdict} | {r.verdict for r in news.results if r.verdict != Verdict.PASS}
    for number, notification in enumerate(notifications, 1):
        if notification.when and verdicts.isdisjoint(notification.when):
            continue
        markers = [folder.path / f"told-{number}" for folder in folders]
        claimed = [marker for marker in markers if _claimed(marker)]
        if (claimed or news.is_schedule) and (why := _failure(news, notification, claimed)):
            yield f"notification {number} is not sent: {why}"


def _claimed(marker: Path) -> bool:
    """Of two processes that follow one run, only one gets it."""
    try:
        marker.touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)  # a full disk is worth a message
    return True


def _failure(news: Summary, notification: Notification, markers: Sequence[Path]) -> str | None:
    why: str | None = "it was interrupted"
    try:
        why = _send(news, notification_url(notification))
    except InputError as error:
        why = error.findings[0].cause
    finally:
        for marker in markers if why else ():
            with suppress(OSError):
                marker.unlink()
    return why


def _send(news: Summary, url: str) -> str | None:
    """Apprise's own log stays unread, since it may quote the URL."""
    from apprise import Apprise, AppriseAsset, NotifyFormat

    sender = Apprise(url, AppriseAsset(app_id="gate", app_desc="gate", image_url_mask=""))
    service = sender[0]
    # In the order of preference: Slack has no way to escape its own markup.
    writers = {
        NotifyFormat.HTML: mail,
        NotifyFormat.TEXT: chat_text,
        NotifyFormat.MARKDOWN: chat_markdown,
    }
    form = next(form for form in writers if service.resolve_format(form) == form)
    # Mattermost takes what Apprise calls text, and shows it as Markdown.
    write = chat_markdown if service.service_name == "Mattermost" else writers[form]
    kind = _KINDS.get(news.verdict, "success")
    if sender.notify(write(news), news.title, kind, body_format=form):
        return None
    return f"the {service.service_name} server cannot be reached, or refuses it"

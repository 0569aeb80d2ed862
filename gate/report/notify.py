"""Write summaries and send notifications. Nothing that fails here changes a verdict."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gate.config.site import Notification
from gate.core.enums import Verdict
from gate.core.errors import InputError
from gate.core.rundir import RunFolder
from gate.core.team import share
from gate.core.text import printable
from gate.plan.validate import notification_url
from gate.report.summary import Summary, chat_markdown, chat_text, junit, mail, markdown, shorten

if TYPE_CHECKING:
    from apprise import NotifyBase, NotifyFormat

_QUIET = "told-nobody"
_KINDS = {Verdict.REGRESSION: "failure", Verdict.ERROR: "failure", Verdict.INCONCLUSIVE: "warning"}
_LONGEST_STEP_SUMMARY = 1 << 20  # bytes; GitHub drops a longer one
_LONGEST_COMMENT = 65_000  # GitHub refuses one of more than 65,536 characters
_LONGEST_CHAT = 12_000  # Teams refuses a card of more than 28 KB
_TITLE_MARKUP = 16  # characters that Apprise may put around a title that it joins to the text


def publish(
    summary: Summary,
    folders: Sequence[RunFolder],
    markdown_file: Path | None = None,
    junit_file: Path | None = None,
    notifications: Sequence[Notification] = (),
) -> Iterator[str]:
    """Deliver a summary to every destination, and yield warnings. `folders` are its runs'."""
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        yield from _write_file(Path(step_summary), _fit(summary, _LONGEST_STEP_SUMMARY), "ab")
    if markdown_file and not is_step_summary(markdown_file):
        is_comment = any(result.label or result.url for result in summary.results)
        content = _fit(summary, _LONGEST_COMMENT if is_comment else math.inf)
        yield from _write_file(markdown_file, content, "wb")
    if junit_file:
        yield from _write_file(junit_file, junit(summary), "wb")
    yield from _notify(replace(summary, brief=True), notifications, folders)


def _fit(summary: Summary, limit: float) -> bytes:
    """Return as much of the Markdown as fits in so many bytes."""
    return markdown(shorten(summary, lambda part: len(markdown(part).encode()) <= limit)).encode()


def _write_file(file: Path, content: bytes, mode: str) -> Iterator[str]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open(mode) as stream:
            stream.write(content)
        share(file.absolute())
    except OSError as error:
        yield f"{file} is not written: {error.strerror}"


def clear_file(file: Path) -> Iterator[str]:
    """Remove an earlier summary, or else empty it. Yield a warning if it stays."""
    is_log = any(_is_same_file(file, stream) for stream in ("/dev/stdout", "/dev/stderr"))
    if is_log or is_step_summary(file) or not os.path.isfile(file):  # noqa: PTH113  # never raises
        return
    try:
        if file.is_symlink():
            os.truncate(file, 0)
            return
        try:
            file.unlink(missing_ok=True)
        except OSError:  # its folder is closed, or it is mounted
            os.truncate(file, 0)
    except OSError as error:
        yield f"{file} still holds an earlier result: {error.strerror}"


def is_step_summary(file: Path) -> bool:
    """Tell whether this is GitHub's summary of the step, which may only be added to."""
    named = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(named and _is_same_file(file, named))


def _is_same_file(file: Path, other: str) -> bool:
    return os.path.realpath(file) == os.path.realpath(other)


# Messages through Apprise


def mute_run(folder: RunFolder) -> None:
    """Keep any message from being sent for this run, whoever attaches to it."""
    with suppress(OSError):
        (folder.path / _QUIET).touch()
        share(folder.path / _QUIET)


def _notify(
    summary: Summary, notifications: Sequence[Notification], folders: Sequence[RunFolder]
) -> Iterator[str]:
    """Send each message once. Yield a warning for one that fails; the next call tries it again."""
    if not summary.is_schedule and any((folder.path / _QUIET).exists() for folder in folders):
        return
    verdicts = {summary.verdict} | {r.verdict for r in summary.results if r.verdict != Verdict.PASS}
    for number, notification in enumerate(notifications, 1):
        if notification.when and verdicts.isdisjoint(notification.when):
            continue
        markers = [folder.path / f"told-{number}" for folder in folders]
        claimed = [marker for marker in markers if _claim(marker)]
        is_due = claimed or summary.is_schedule
        if is_due and (why := _try_sending(summary, notification, claimed)):
            yield f"notification {number} is not sent: {why}"


def _claim(marker: Path) -> bool:
    """Create a message's marker. Of two processes that follow one run, only one succeeds."""
    try:
        marker.touch(exist_ok=False)
        share(marker)
    except OSError as error:
        return not isinstance(error, FileExistsError)  # a full disk is worth a message
    return True


def _try_sending(summary: Summary, notification: Notification, markers: list[Path]) -> str | None:
    """Send a message. If that fails, give up the markers and return why."""
    why: str | None = "it was interrupted"
    try:
        why = _send(summary, notification_url(notification))
    except InputError as error:
        why = error.findings[0].cause
    finally:
        for marker in markers if why else ():
            with suppress(OSError):
                marker.unlink()
    return why


def _send(summary: Summary, url: str) -> str | None:
    """Send a message, or return why not. Apprise's own log stays unread: it may quote the URL."""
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
    title, body = _fit_message(summary, write, service, form, _set_limit(service, form, url))
    if sender.notify(body, title, _KINDS.get(summary.verdict, "success"), body_format=form):
        return None
    return f"the {service.service_name} server cannot be reached, or refuses it"


# The services' limits


def _set_limit(service: NotifyBase, form: NotifyFormat, url: str) -> float:
    """Return how long a message may be, and have Apprise enforce it unless the URL says not to."""
    from apprise import NotifyBase, NotifyFormat, OverflowMode
    from apprise.plugins.workflows import NotifyWorkflows

    own_limit = math.inf if form == NotifyFormat.HTML else _LONGEST_CHAT
    # `upstream` is also Apprise's default, so only the URL shows that the user chose it.
    chose_upstream = re.search(r"[?&;]overflow=upstream", url, re.IGNORECASE)
    if chose_upstream or service.overflow_mode == OverflowMode.SPLIT:
        return own_limit
    # Apprise's figure is a mere default for mail and plain webhooks, and far too low for Teams.
    is_nominal = service.body_maxlen == NotifyBase.body_maxlen or isinstance(
        service, NotifyWorkflows
    )
    if is_nominal and service.overflow_mode == OverflowMode.UPSTREAM:
        return own_limit
    service.overflow_mode = OverflowMode.TRUNCATE  # which also cuts a long title
    return min(own_limit, service.body_maxlen)


def _fit_message(
    summary: Summary,
    write: Callable[[Summary], str],
    service: NotifyBase,
    form: NotifyFormat,
    limit: float,
) -> tuple[str, str]:
    """Return a title and a text within `limit`. The verdict and the run's name are the last to go.

    Apprise's own cut would drop the end, which names the run.
    """
    title_counts = service.title_maxlen <= 0 or service.overflow_amalgamate_title

    def fits(title: str, body: str) -> bool:
        text, room = (f"{title}\n{body}", limit - _TITLE_MARKUP) if title_counts else (body, limit)
        # Apprise rewrites the text in the service's own markup, which may be longer.
        return _size(text) <= room and _size(service.dialect_convert(text, form)) <= room

    def fill(title: str) -> str:
        return write(shorten(summary, lambda part: fits(title, write(part))))

    for title in (summary.title, summary.verdict.upper()):
        if fits(title, body := fill(title)):
            return title, body
    # A pager has room for no more than a name.
    name = summary.results[0].run if len(summary.results) == 1 else summary.subject
    return title, printable(name)


def _size(text: str) -> int:
    """Measure a text as JSON, which is never less than its characters or bytes: services differ."""
    return len(json.dumps(text))

"""Write summaries and send notifications. Nothing that fails here changes a verdict."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gate.config.site import Notification
from gate.core.enums import Verdict
from gate.core.errors import InputError
from gate.core.rundir import RunFolder
from gate.plan.validate import notification_url
from gate.report.summary import Summary, chat_markdown, chat_text, junit, mail, markdown

_QUIET = "told-nobody"
_KINDS = {Verdict.REGRESSION: "failure", Verdict.ERROR: "failure", Verdict.INCONCLUSIVE: "warning"}


def publish(
    summary: Summary,
    folders: Sequence[RunFolder],
    markdown_file: Path | None = None,
    junit_file: Path | None = None,
    notifications: Sequence[Notification] = (),
) -> Iterator[str]:
    """Deliver a summary to every destination, and yield warnings. `folders` are its runs'."""
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        yield from _write_file(Path(step_summary), markdown(summary).encode(), "ab")
    if markdown_file and str(markdown_file) != step_summary:
        yield from _write_file(markdown_file, markdown(summary).encode(), "wb")
    if junit_file:
        yield from _write_file(junit_file, junit(summary), "wb")
    yield from _notify(summary, notifications, folders)


def _write_file(file: Path, content: bytes, mode: str) -> Iterator[str]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open(mode) as stream:
            stream.write(content)
    except OSError as error:
        yield f"{file} is not written: {error.strerror}"


# Messages through Apprise


def mute_run(folder: RunFolder) -> None:
    """Keep any message from being sent for this run, whoever attaches to it."""
    with suppress(OSError):
        (folder.path / _QUIET).touch()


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
    kind = _KINDS.get(summary.verdict, "success")
    if sender.notify(write(summary), summary.title, kind, body_format=form):
        return None
    return f"the {service.service_name} server cannot be reached, or refuses it"

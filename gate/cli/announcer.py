"""The process that `--detach` leaves behind: it supervises one run, announces it, and ends.

Unlike `gate attach`, it never cancels the job: a signal ends only this process.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gate.config.site import Notification, load_site
from gate.core.errors import GateError, InputError
from gate.core.records import Progress
from gate.core.rundir import RunFolder, decode, encode
from gate.core.team import share
from gate.core.tracing import hide_secrets
from gate.plan.validate import notification_url
from gate.report.notify import publish
from gate.report.standing import add_standing
from gate.report.summary import summarise_run
from gate.run.supervisor import attach_run
from gate.store.home import Home, gate_home

LOG_NAME = "announcer.log"
# Each belongs to one step of a CI job. Runners end the processes that carry the last three.
_OF_THE_CI_STEP = ("GITHUB_STEP_SUMMARY", "RUNNER_TRACKING_ID", "JENKINS_NODE_COOKIE", "BUILD_ID")
# The first process ends at once, so the second is no child of the caller's.
_START = (
    "import os, sys; os.fork() and os._exit(0); sys.path.append(sys.argv[1]); "
    "from gate.cli.announcer import main; main(sys.argv[2])"
)


@dataclass(frozen=True)
class Announcement:
    """Where a run's verdict goes."""

    notifications: tuple[Notification, ...] = ()
    summary: str | None = None  # absolute paths
    junit: str | None = None
    config: str | None = None  # gate.yaml, for its schedules


def start_announcer(folder: RunFolder, home: Home, announcement: Announcement) -> None:
    """Start the process, which shares no terminal, pipe or folder with this one."""
    env = {name: value for name, value in os.environ.items() if name not in _OF_THE_CI_STEP}
    env["GATE_HOME"] = str(home.path)
    if conf := env.get("SLURM_CONF"):
        env["SLURM_CONF"] = str(Path(conf).absolute())
    with (folder.path / LOG_NAME).open("ab") as log:
        share(folder.path / LOG_NAME)
        subprocess.run(
            [sys.executable, "-P", "-c", _START, Path(__file__).parents[2], folder.path],
            # Through a pipe, as the URLs are secrets, and gate.yaml may go with its checkout.
            input=json.dumps(encode(announcement)).encode(),
            stdout=log,
            stderr=log,
            cwd="/",
            env=env,
            start_new_session=True,
            check=False,
        )


def main(path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a KeyboardInterrupt would cancel the job
    folder, announcement = RunFolder(Path(path)), decode(Announcement, json.load(sys.stdin))

    def leave_if_removed(progress: Progress) -> None:
        with suppress(OSError):  # a file server may be away for a while
            if not folder.path.exists():
                sys.exit()

    # This loads Apprise now, so that the message follows the verdict at once.
    for notification in announcement.notifications:
        with suppress(InputError):  # sending reports it
            notification_url(notification)
    try:
        result = attach_run(folder, gate_home(), leave_if_removed)
    except (GateError, InputError, OSError) as error:
        sys.exit(hide_secrets(f"error: {error}"))
    summary, junit = (Path(f) if f else None for f in (announcement.summary, announcement.junit))
    notifications = () if result.bisection else announcement.notifications
    site = None
    with suppress(InputError, OSError):  # it may have gone with its checkout
        site = load_site(Path(announcement.config)) if announcement.config else None
    message = add_standing(summarise_run(result), gate_home(), site)
    for warning in publish(message, [folder], summary, junit, notifications):
        print(f"warning: {warning}")

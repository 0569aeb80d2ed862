"""Starts a run for a command, and follows it or leaves it to go on."""

from __future__ import annotations

from pathlib import Path

from gate.cli.announcer import Announcement, start_announcer
from gate.cli.display import live_display
from gate.cli.output import Done, print_json, print_warnings
from gate.config.site import Site
from gate.core.errors import as_gate_error
from gate.core.plan import Plan
from gate.core.records import Result
from gate.core.rundir import RunFolder
from gate.plan.request import Request
from gate.report.notify import mute_run
from gate.run import api
from gate.store.home import gate_home


def run_or_detach(
    site: Site,
    request: Request | api.Repeat,
    detach: bool,
    as_json: bool,
    mute: bool = False,
    summary: Path | None = None,
    junit: Path | None = None,
) -> Result:
    """Run with live progress and return the result.

    A detached run ends the command instead, and later sends its message and writes the two files.
    """
    home = gate_home()
    with live_display() as display:

        def planned(plan: Plan) -> None:
            if mute:  # before it is submitted, since anyone may attach from then on
                mute_run(home.folder(plan.run))
            display.planned(plan)

        callbacks = api.Callbacks(planned, display.progress)
        ended = (api.start if detach else api.run)(site, home, request, callbacks)
    if not isinstance(ended, Result):
        files = (str(file.absolute()) if file else None for file in (summary, junit))
        try:
            start_announcer(ended, home, Announcement(site.notifications, *files))
        except OSError as error:
            print_warnings([f"only `gate attach` will announce this run: {as_gate_error(error)}"])
        _print_detached(ended, as_json)
        raise Done(0)
    if mute:
        mute_run(home.folder(ended.run))
    return ended


def _print_detached(folder: RunFolder, as_json: bool) -> None:
    plan, job_id = folder.plan(), folder.submissions()[-1].job_id
    if as_json:
        names = {"run": plan.run, "workload": plan.workload, "cluster": plan.cluster}
        print_json({**names, "job_id": job_id, "folder": str(folder.path)})
    else:
        print(plan.run)

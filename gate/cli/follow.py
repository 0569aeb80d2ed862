"""Starts a run for a command, and follows it or leaves it to go on."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from gate.cli.announcer import Announcement, start_announcer
from gate.cli.display import live_display
from gate.cli.output import Done, print_json, print_warnings
from gate.config.site import Site
from gate.core.errors import as_gate_error, input_error
from gate.core.plan import Plan
from gate.core.records import Result
from gate.core.rundir import RunFolder
from gate.core.secrets import carries_secret, find_secrets, redact
from gate.plan.planner import load_scenario
from gate.plan.request import Request
from gate.report.notify import is_step_summary, mute_run
from gate.run import api
from gate.run.stored_run import read_pinned_plan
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
    home, request = gate_home(), _keep_out_secrets(site, request)
    with live_display() as display:

        def planned(plan: Plan) -> None:
            if mute:  # before it is submitted, since anyone may attach from then on
                mute_run(home.folder(plan.run))
            display.planned(plan)

        callbacks = api.Callbacks(planned, display.progress)
        ended = (api.start if detach else api.run)(site, home, request, callbacks)
    if not isinstance(ended, Result):
        # GitHub has read the step's summary by the time of the verdict.
        files = (
            str(file.absolute()) if file and not is_step_summary(file) else None
            for file in (summary, junit, site.file)
        )
        try:
            start_announcer(ended, home, Announcement(site.notifications, *files))
        except OSError as error:
            print_warnings([f"only `gate attach` will announce this run: {as_gate_error(error)}"])
        _print_detached(ended, as_json)
        raise Done(0)
    if mute:
        mute_run(home.folder(ended.run))
    return ended


def _keep_out_secrets(site: Site, request: Request | api.Repeat) -> Request | api.Repeat:
    """Blank the secrets in the label, and refuse a URL with one: both go into every message."""
    given = request.changes if isinstance(request, api.Repeat) else request
    if not (given.label or given.url):
        return request
    names = [*site.builds.tokens.values(), *filter(None, (n.url_env for n in site.notifications))]
    if isinstance(request, api.Repeat):
        names += read_pinned_plan(request.folder).site.secrets
    else:
        scenario = load_scenario(site, request)
        names += [*scenario.cluster.secrets, *scenario.workload.secrets]
    if carries_secret(given.url or "", names):
        cause = "--url holds a secret, and goes into every message"
        raise input_error("option", cause, "give the address without it")
    label = given.label and os.fsdecode(redact(os.fsencode(given.label), find_secrets(names)))
    if isinstance(request, api.Repeat):
        return replace(request, changes=replace(request.changes, label=label))
    return replace(request, label=label)


def _print_detached(folder: RunFolder, as_json: bool) -> None:
    plan, job_id = folder.plan(), folder.submissions()[-1].job_id
    if as_json:
        names = {"run": plan.run, "workload": plan.workload, "cluster": plan.cluster}
        print_json({**names, "job_id": job_id, "folder": str(folder.path)})
    else:
        print(plan.run)

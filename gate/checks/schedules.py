"""Rules about the schedules and the notifications of gate.yaml."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gate.checks.rules import cluster_fit
from gate.config.legs import assumed_cluster, cron_line, is_shipped, planned_legs
from gate.config.schema import nearest
from gate.config.site import Notification, Site
from gate.families.scenario import scenario_for
from gate.model.errors import Finding, InputError


def check_schedules(site: Site) -> Iterator[Finding]:
    """A shipped schedule that the site never mentions may be one that it does not use."""
    for name in site.schedules:
        for finding in check_schedule(site, name):
            cause = f"in the shipped schedule `{name}`, {finding.cause}"
            notice = replace(finding, cause=cause, severity="notice")
            yield notice if is_shipped(site, name) else finding


def check_schedule(site: Site, name: str) -> Iterator[Finding]:
    schedule, key = site.schedules[name], ("schedules", name)
    finding = site.document.finding
    try:
        if schedule.cron:
            cron_line(schedule.cron)
    except ValueError as error:
        cause = f"`{schedule.cron}` is no cron line: {error}"
        fix = 'write minute, hour, day, month and weekday, like "0 1 * * 6"'
        yield finding((*key, "cron"), "cron", cause, fix)
    if schedule.cluster and schedule.cluster not in site.clusters:
        cause, fix = f"no cluster is called `{schedule.cluster}`", "add it under `clusters`"
        fix = nearest(schedule.cluster, site.clusters) if site.clusters else fix
        yield finding((*key, "cluster"), "cluster", cause, fix)
    # Legs that break the schema are left out, and have their finding already.
    if not schedule.legs and not site.document.findings:
        yield finding(key, "schedule", f"`{name}` has no legs", "add `legs: [{workload: NAME}]`")
    cluster = assumed_cluster(site, schedule.cluster)
    for leg in planned_legs(site, name, cluster):
        yield from leg.findings
        if leg.workload and schedule.cluster == cluster.name:
            for unfit in cluster_fit(scenario_for(leg.workload, cluster)):
                yield finding((*key, "cluster"), unfit.rule, unfit.cause, unfit.fix)


def check_notifications(site: Site) -> Iterator[Finding]:
    for at, notification in enumerate(site.notifications):
        finding = partial(site.document.finding, ("notifications", at), "notification")
        try:
            notification_url(notification)
        except UnsetVariable as error:
            yield finding(error.findings[0].cause, error.findings[0].fix, severity="warning")
        except InputError as error:
            yield finding(error.findings[0].cause, error.findings[0].fix)


class UnsetVariable(InputError):
    """It may well be set where the schedule runs."""


def notification_url(notification: Notification) -> str:
    """One that Apprise understands. No error repeats it, since it is a secret."""
    variable = notification.url_env
    if bool(notification.url) == bool(variable):
        raise InputError(_wrong("a notification needs either `url` or `url_env`", "give just one"))
    if variable and not variable.isidentifier():
        fix = "write the name alone, like TEAMS_WEBHOOK; a URL goes under `url`"
        raise InputError(_wrong("`url_env` is not the name of a variable", fix))
    url = (notification.url or os.environ.get(variable or "", "")).strip()
    if variable and not url:
        raise UnsetVariable(_wrong(f"{variable} is not set", "export it where the gate runs"))

    from apprise import Apprise

    if Apprise.instantiate(url) is None:
        cause = f"Apprise does not understand the URL in {variable or '`url`'}"
        fix = "give the webhook's URL as Teams or Slack shows it, or one like mailtos://USER@HOST"
        raise InputError(_wrong(cause, fix))
    return url


def _wrong(cause: str, fix: str) -> Finding:
    return Finding("notification", cause, fix)

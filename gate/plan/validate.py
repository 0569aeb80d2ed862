"""Runs the checks: of one workload before a run, and of a whole site for `gate validate`."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gate.config.loader import suggest
from gate.config.schedule import assumed_cluster, cron_line, is_shipped, plan_legs
from gate.config.site import Cluster, Notification, Site
from gate.config.workload import (
    Workload,
    find_workload,
    load_workload,
    shipped_path,
)
from gate.core.errors import Finding, GateError, InputError
from gate.plan.checks import check_cluster, check_layout, check_rules, check_scripts, script_folder
from gate.plan.request import check_slurm_keys, node_site
from gate.plan.scenario import Scenario, scenario_for
from gate.plan.workload_image import warn_of_unused_image
from gate.store.home import gate_home, load_accepted

WAIVABLE_RULES = ("knobs", "layout", "time-limit", "weights")


def check(scenario: Scenario, folder: Path | None, more: Iterable[Finding] = ()) -> list[Finding]:
    """Run every rule, with the site's waivers. `folder` holds the launch script, if at hand."""
    findings = [*scenario.workload.document.findings, *more, *check_rules(scenario)]
    if folder:
        findings += check_scripts(scenario, folder)
    return [_apply_waiver(finding, scenario.cluster.waivers) for finding in dict.fromkeys(findings)]


def _apply_waiver(finding: Finding, waivers: Mapping[str, str]) -> Finding:
    if finding.rule not in waivers or finding.rule not in WAIVABLE_RULES:
        return finding
    cause = f"{finding.cause} (waived: {waivers[finding.rule]})"
    return replace(finding, cause=cause, severity="warning")


def raise_errors(findings: Sequence[Finding]) -> None:
    """Raise all the findings as an InputError if any of them is an error."""
    if any(finding.severity == "error" for finding in findings):
        raise InputError(*findings)


@dataclass(frozen=True)
class Report:
    """What `gate validate` checked, and what it found."""

    workloads: list[str]
    clusters: list[str]
    findings: list[Finding]


def validate_site(
    site: Site,
    references: Sequence[str],
    cluster_name: str | None,
    nodes: int | None,
    sources: Path,
    offline: bool,
) -> Report:
    """Check the workloads named, or else all of them with the schedules and notifications."""
    if cluster_name:
        clusters = [site.cluster(cluster_name)]
    else:
        clusters = site.own_clusters or [site.clusters["mi355x"]]
    findings = list(site.document.findings)
    findings += [found for cluster in clusters for found in check_slurm_keys(site, cluster)]
    names = list(references or site.workloads)
    for name in names:
        try:
            workload = load_workload(find_workload(name, site.root), site.root)
        except InputError as error:
            findings += error.findings
            continue
        for cluster in clusters if cluster_name else site.clusters.values():
            findings += _check_accepted_image(site, workload, cluster, offline)
        for cluster in clusters:
            found = _validate_workload(scenario_for(workload, cluster, nodes), sources, offline)
            findings += found if references else _soften_findings(workload, cluster, found)
    if not references:
        findings += (*check_schedules(site), *check_notifications(site), *_check_hidden(site))
    return Report(names, [cluster.name for cluster in clusters], list(dict.fromkeys(findings)))


def _check_hidden(site: Site) -> Iterator[Finding]:
    shipped = [file.stem for file in shipped_path("workloads").glob("*.yaml")]
    for pattern in site.hide_workloads:
        if not fnmatch.filter(shipped, pattern):
            cause, fix = f"no shipped workload is called `{pattern}`", suggest(pattern, shipped)
            yield site.document.finding(("hide_workloads",), "hide", cause, fix, severity="warning")


def _validate_workload(scenario: Scenario, sources: Path, offline: bool) -> list[Finding]:
    """Check a workload at each of its scales. A source that is not at hand is only a notice."""
    workload, reason = scenario.workload, "it is not in the cache"
    try:
        folder = script_folder(scenario, sources, offline)
    except GateError as error:
        folder, reason = None, str(error)
    more = []
    if folder is None:
        cause = f"the knobs of {workload.name} are not checked, as its script is missing: {reason}"
        fix = "a run fetches it and checks them"
        more.append(workload.document.finding(("source",), "knobs", cause, fix, severity="notice"))
    for nodes in set(workload.allowed_nodes) - {scenario.nodes}:
        found = check_layout(scenario_for(workload, scenario.cluster, nodes))
        known = set(check_layout(scenario))
        more += [replace(f, cause=f"on {nodes} nodes, {f.cause}") for f in found if f not in known]
    return check(scenario, folder, more)


def _check_accepted_image(
    site: Site, workload: Workload, cluster: Cluster, offline: bool
) -> list[Finding]:
    """Warn if the workload's image has changed since a baseline was accepted on this cluster."""
    finding = partial(workload.document.finding, ("image",), "baseline", severity="warning")
    try:
        accepted = load_accepted(site.root, workload.name, cluster.name)
        if accepted is None:
            return []
        home, as_run = gate_home(), scenario_for(workload, cluster).workload
        nodes = node_site(cluster, home)
        causes = warn_of_unused_image(site, home, as_run, accepted, nodes, offline)
    except (InputError, GateError) as error:
        causes = [f"the baseline on {cluster.name} cannot be read: {error}"]
    return [finding(cause, "") for cause in causes]


def _soften_findings(workload: Workload, cluster: Cluster, found: list[Finding]) -> list[Finding]:
    """Excuse a workload that nobody named: not every one is meant for every cluster."""
    if any(finding.rule == "cluster" for finding in found):
        return workload.document.findings
    shipped = workload.document.file.is_relative_to(shipped_path("workloads"))
    if not (shipped and cluster.configured):
        return found
    where = f"{workload.name} does not fit {cluster.name}"
    return [
        replace(f, cause=f"{where}: {f.cause}", severity="notice") if f.severity == "error" else f
        for f in found
    ]


def check_schedules(site: Site) -> Iterator[Finding]:
    """Check every schedule. A shipped one that the site never mentions gives only notices."""
    for name in site.schedules:
        for finding in check_schedule(site, name):
            cause = f"in the shipped schedule `{name}`, {finding.cause}"
            notice = replace(finding, cause=cause, severity="notice")
            yield notice if is_shipped(site, name) else finding


def check_schedule(site: Site, name: str) -> Iterator[Finding]:
    """Check one schedule's cron line, cluster and legs."""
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
        fix = suggest(schedule.cluster, site.clusters) if site.clusters else fix
        yield finding((*key, "cluster"), "cluster", cause, fix)
    # Legs that break the schema are left out, and have their finding already.
    if not schedule.legs and not site.document.findings:
        yield finding(key, "schedule", f"`{name}` has no legs", "add `legs: [{workload: NAME}]`")
    cluster = assumed_cluster(site, schedule.cluster)
    for leg in plan_legs(site, name, cluster):
        yield from leg.findings
        if leg.workload and schedule.cluster == cluster.name:
            for unfit in check_cluster(scenario_for(leg.workload, cluster)):
                yield finding((*key, "cluster"), unfit.rule, unfit.cause, unfit.fix)


def check_notifications(site: Site) -> Iterator[Finding]:
    """Check that each notification has a URL that can be used."""
    for at, notification in enumerate(site.notifications):
        finding = partial(site.document.finding, ("notifications", at), "notification")
        try:
            notification_url(notification)
        except UnsetVariable as error:
            yield finding(error.findings[0].cause, error.findings[0].fix, severity="warning")
        except InputError as error:
            yield finding(error.findings[0].cause, error.findings[0].fix)


class UnsetVariable(InputError):
    """A notification's variable is not set here, though it may be where the schedule runs."""


def notification_url(notification: Notification) -> str:
    """Return a URL that Apprise understands. No error repeats it, since it is a secret."""
    variable = notification.url_env
    if bool(notification.url) == bool(variable):
        raise InputError(
            _url_finding("a notification needs either `url` or `url_env`", "give just one")
        )
    if variable and not variable.isidentifier():
        fix = "write the name alone, like TEAMS_WEBHOOK; a URL goes under `url`"
        raise InputError(_url_finding("`url_env` is not the name of a variable", fix))
    url = (notification.url or os.environ.get(variable or "", "")).strip()
    if variable and not url:
        raise UnsetVariable(_url_finding(f"{variable} is not set", "export it where the gate runs"))

    from apprise import Apprise

    if Apprise.instantiate(url) is None:
        cause = f"Apprise does not understand the URL in {variable or '`url`'}"
        fix = "give the webhook's URL as Teams or Slack shows it, or one like mailtos://USER@HOST"
        raise InputError(_url_finding(cause, fix))
    return url


def _url_finding(cause: str, fix: str) -> Finding:
    return Finding("notification", cause, fix)

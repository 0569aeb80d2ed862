"""A schedule's legs with their workloads and budgets, and its cron line."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from gate.config.loader import Key, suggest
from gate.config.site import Cluster, Leg, Site
from gate.config.workload import Workload, find_workload, list_entries, load_workload
from gate.core.errors import Finding, InputError, input_error

RESERVE = 3600  # seconds of a budget that are kept for set-up and reporting
LEAST_QUEUE = 3600
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class PlannedLeg:
    """One workload of a leg; a tag gives several. With `findings`, it cannot run."""

    name: str
    workload: Workload | None = None
    nodes: int | None = None
    budget: float = 0
    findings: tuple[Finding, ...] = ()


def plan_legs(site: Site, name: str, cluster: Cluster) -> list[PlannedLeg]:
    """Expand the legs of the schedule `name` into workloads, each with its budget."""
    return [
        planned
        for at, leg in enumerate(site.schedules[name].legs)
        if not is_hidden(site, name, leg)
        for planned in _expand_leg(site, ("schedules", name, "legs", at), leg, cluster)
    ]


def is_hidden(site: Site, schedule: str, leg: Leg) -> bool:
    """Tell whether a shipped leg names a hidden workload. A leg that the site wrote always runs."""
    return is_shipped(site, schedule, "legs") and leg.workload not in (None, *site.workloads)


def require_schedule(site: Site, name: str) -> str:
    """Return `name`, or raise InputError if no schedule is called so."""
    if name not in site.schedules:
        cause = f"no schedule is called `{name}`"
        raise input_error("schedule", cause, suggest(name, site.schedules))
    return name


def is_shipped(site: Site, *key: str) -> bool:
    """Return whether this part of `schedules` is as it was shipped."""
    return site.document.place(("schedules", *key))[0] != site.document.file


def assumed_cluster(site: Site, name: str | None) -> Cluster:
    """Return the site's cluster, or a stand-in for listing and checking where none is chosen."""
    try:
        return site.cluster(name)
    except InputError:
        return site.clusters.get("mi355x") or Cluster("unknown")


def _expand_leg(site: Site, key: Key, leg: Leg, cluster: Cluster) -> list[PlannedLeg]:
    def refuse(field: str, cause: str, fix: str) -> list[PlannedLeg]:
        finding = site.document.finding((*key, field), "schedule", cause, fix)
        return [PlannedLeg(leg.workload or leg.tag or "unnamed", findings=(finding,))]

    if bool(leg.workload) == bool(leg.tag):
        return refuse("tag", "a leg needs either `workload` or `tag`", "give exactly one of them")
    try:
        if leg.workload:
            # A path starts beside gate.yaml, since cron starts anywhere.
            files = [site.root / find_workload(leg.workload, site.root)]
        else:
            files = _find_by_tag(site, leg.tag or "")
        workloads = [load_workload(file, site.root) for file in files]
    except InputError as error:
        first = error.findings[0]
        cause = f"{first.file}: {first.cause}" if first.file else first.cause
        return refuse("workload" if leg.workload else "tag", cause, first.fix)
    return [_plan_leg(site, key, leg, workload, cluster) for workload in workloads]


def _find_by_tag(site: Site, tag: str) -> list[Path]:
    entries = [each for each in list_entries(site.root)[0] if not site.hides(Path(each.file))]
    files = [Path(entry.file) for entry in entries if tag in entry.tags]
    if not files:
        known = {tag for entry in entries for tag in entry.tags}
        raise input_error("schedule", f"no workload has the tag `{tag}`", suggest(tag, known))
    return files


def _plan_leg(site: Site, key: Key, leg: Leg, workload: Workload, cluster: Cluster) -> PlannedLeg:
    least = workload.time_limit + RESERVE + LEAST_QUEUE
    budget = leg.budget or max(least, workload.time_limit + RESERVE + cluster.queue_budget)
    findings = []
    if leg.nodes and (cause := workload.explain_wrong_scale(leg.nodes)):
        fix = "leave `nodes` out, or add this scale to the workload's `allowed_nodes`"
        findings.append(site.document.finding((*key, "nodes"), "nodes", cause, fix))
    if budget < least:
        cause = (
            f"a budget of {budget / 60:g} minutes is too short for {workload.name}: it must cover "
            f"the time limit ({workload.time_limit / 60:g}), the reserve ({RESERVE // 60}) "
            f"and at least {LEAST_QUEUE // 60} minutes of queue"
        )
        fix = f"give it {least / 60:g} minutes or more, or leave `budget` out"
        findings.append(site.document.finding((*key, "budget"), "budget", cause, fix))
    planned = PlannedLeg(workload.name, workload, leg.nodes, budget, tuple(findings))
    if cluster.on_cpu and workload.has_local_form:
        small = workload.local_form()  # which has scales of its own
        nodes = leg.nodes if leg.nodes in small.allowed_nodes else None
        return replace(planned, workload=small, nodes=nodes)
    return planned


def cron_line(text: str) -> str:
    """Check a cron line and return its five fields, or raise ValueError."""
    line = " ".join(_CRON_WORDS.get(text.strip().lower(), text).split())
    if line.startswith("@"):
        raise ValueError(f"the words with `@` are {', '.join(_CRON_WORDS)}")
    if line.count(" ") != 4:
        raise ValueError(f"it has {line.count(' ') + 1} fields, not 5")
    if not re.fullmatch(r"(?:[0-9*,/ -]|[A-Za-z]{3})*", line):
        raise ValueError("it may hold only numbers, three-letter names and `* , - /`")
    next_start(line)
    return line


def next_start(line: str) -> datetime:
    """Return when a cron line is next due, or raise ValueError."""
    from cronsim import CronSim, CronSimError

    try:
        return next(CronSim(line, datetime.now()))
    except (CronSimError, StopIteration) as error:
        raise ValueError(str(error).lower() or "it never comes round") from error

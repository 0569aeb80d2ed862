"""What `gate schedule list` shows."""

from contextlib import suppress
from dataclasses import dataclass

from gate.config.schedule import PlannedLeg, assumed_cluster, cron_line, next_start, plan_legs
from gate.config.site import Site


@dataclass(frozen=True)
class ListedLeg:
    workload: str
    nodes: int | None
    budget_minutes: float
    valid: bool


@dataclass(frozen=True)
class ListedSchedule:
    name: str
    cron: str | None
    next: str | None  # in this machine's time zone
    cluster: str
    legs: list[ListedLeg]


def describe_schedules(site: Site) -> list[ListedSchedule]:
    """List the site's schedules, each with its next start and its legs."""
    return [_describe_schedule(site, name) for name in site.schedules]


def _describe_schedule(site: Site, name: str) -> ListedSchedule:
    schedule, upcoming = site.schedules[name], None
    with suppress(ValueError):
        upcoming = f"{next_start(cron_line(schedule.cron or '')):%Y-%m-%d %H:%M}"
    cluster = assumed_cluster(site, schedule.cluster)
    legs = [_describe_leg(leg) for leg in plan_legs(site, name, cluster)]
    return ListedSchedule(name, schedule.cron, upcoming, schedule.cluster or cluster.name, legs)


def _describe_leg(leg: PlannedLeg) -> ListedLeg:
    nodes = leg.nodes or (leg.workload.required_nodes if leg.workload else None)
    return ListedLeg(leg.name, nodes, leg.budget / 60, not leg.findings)

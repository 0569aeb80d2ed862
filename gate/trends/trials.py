"""Which runs with no schedule come from cron, and which are trials beside the regular ones."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import median

from gate.store.past_runs import PastRun, PendingRun
from gate.trends.alerts import DAY, HOUR, group_by, keep_one_a_day, name_source, split_sources
from gate.trends.state import BAD, TrackState

# On so many days at one hour, runs with no schedule are taken for cron's.
# Beside another job or a schedule it takes more, and most where both run on the same days.
_CRON_DAYS, _CRON_DAYS_BESIDE_SCHEDULE, _SECOND_JOB_DAYS = 3, 5, 7
# For so long after the last regular run, one by hand is a trial. A schedule may be monthly.
# Cron is only a guess, so it reaches for five of its usual gaps, within these bounds.
_SCHEDULE_REACH, _LEAST_CRON_REACH, _CRON_GAPS = 35 * DAY, 8 * DAY, 5
_CRON_SLACK = 2  # hours by which a clock change or a slow build may move cron's run


def mark_trials(runs: list[PastRun]) -> list[PastRun]:
    """Tell cron's runs from those by hand, which are trials where a workload has regular runs."""
    marked = {}
    whole = (run for run in runs if not (run.is_trial or run.imported))
    for own in group_by(whole, lambda run: (run.workload, run.cluster)).values():
        plain = [run for run in own if not run.schedule]
        from_cron = _find_cron_runs(own) if plain else {}
        ends = [run.created + _SCHEDULE_REACH for run in own if run.schedule]
        until = max([*ends, _end_of_cron([run.created for run in plain if run.run in from_cron])])
        for run in plain:
            if run.run in from_cron:
                marked[run.run] = replace(run, from_cron=True, cron_job=from_cron[run.run])
            elif run.created < until:
                marked[run.run] = replace(run, beside_nights=True)
    return [marked.get(run.run, run) for run in runs]


def mark_pending_trials(pending: list[PendingRun], states: list[TrackState]) -> list[PendingRun]:
    """Mark the runs in flight that were started by hand beside a schedule."""
    scheduled = {state.track[:2] for state in states if state.track.schedule and not state.retired}
    return [
        replace(run, trial=True)
        if not run.schedule and (run.workload, run.cluster) in scheduled
        else run
        for run in pending
    ]


def _end_of_cron(times: list[float]) -> float:
    """Return until when cron, which ran at these times, is taken to be in use."""
    if len(times) < 2:
        return 0
    reach = _CRON_GAPS * median(b - a for a, b in pairwise(times))
    return times[-1] + min(max(reach, _LEAST_CRON_REACH), _SCHEDULE_REACH)


def _drop_reruns(nights: list[PastRun], hours: set[float]) -> list[PastRun]:
    """Leave out a pass that follows a bad night far from cron's hours: someone ran it by hand."""
    near = {(hour + off) % 24 for hour in hours for off in range(-_CRON_SLACK, _CRON_SLACK + 1)}
    kept: list[PastRun] = []
    for run in nights:
        would_clear = kept and kept[-1].verdict in BAD and run.verdict.is_green
        if not would_clear or run.created // HOUR % 24 in near:
            kept.append(run)
    return kept


def _find_cron_runs(runs: list[PastRun]) -> dict[str, str]:
    """Return the runs with no schedule whose builds are named alike and that keep their hours.

    Each comes with its job's name, which only a second job beside the first has.
    """
    least = _CRON_DAYS_BESIDE_SCHEDULE if any(run.schedule for run in runs) else _CRON_DAYS
    plain = [run for run in runs if not run.schedule]
    by_source = group_by(plain, name_source)
    found: dict[str, str] = {}
    for alike in group_by(runs, lambda run: run.scale).values():
        own_days = {name_source(each[0]): each for each in split_sources(alike) if each}
        second_jobs: dict[str, str] = {}
        for source, own in group_by((r for r in alike if not r.schedule), name_source).items():
            nights, unshared = keep_one_a_day(own), own_days.get(source, [])
            if 2 * len(unshared) >= len(nights):
                found |= dict.fromkeys(_find_job(unshared, by_source[source], plain, least), "")
            else:  # most of its days have another job's run too
                job = _find_job(nights, by_source[source], [], _SECOND_JOB_DAYS)
                second_jobs |= dict.fromkeys(job, source.removeprefix("builds "))
        found |= second_jobs
    return found


def _find_job(
    nights: list[PastRun], named_alike: list[PastRun], others: list[PastRun], least: int
) -> list[str]:
    """Return the runs of the cron job that these nights show, or none if they keep no hour.

    `others` count in the hours that it left empty: cron may have got no build, or a new name.
    """
    if len(nights) < least:
        return []
    taken = {run.created // HOUR for run in named_alike}
    days = Counter(hour % 24 for hour in taken)
    hours = {hour for hour, count in days.items() if count >= max(least, len(nights) / 3)}
    if not hours:
        return []
    first, owners = nights[0], {run.owner for run in nights}
    timely = (
        run
        for run in (*named_alike, *(run for run in others if run.created // HOUR not in taken))
        if run.created // HOUR % 24 in hours and run.created >= first.created
        if run.scale in (None, first.scale) and run.owner in owners
    )
    known = {hour for hour, count in days.items() if count >= least}
    return [run.run for run in (*_drop_reruns(nights, known), *timely)]

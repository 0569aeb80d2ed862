"""Which runs with no schedule come from cron, and which are trials beside the regular ones."""

from collections import Counter
from dataclasses import replace

from gate.store.past_runs import PastRun
from gate.trends.alerts import DAY, HOUR, group_by, name_source, split_sources

# On so many days at one hour, runs with no schedule are taken for cron's.
_CRON_DAYS, _CRON_DAYS_BESIDE_SCHEDULE = 3, 5
# For so long after the last regular run, one by hand is a trial. A schedule may be monthly.
_SCHEDULE_REACH, _CRON_REACH = 35 * DAY, 8 * DAY


def mark_trials(runs: list[PastRun]) -> list[PastRun]:
    """Tell cron's runs from those by hand, which are trials where a workload has regular runs."""
    marked = {}
    whole = (run for run in runs if not (run.is_trial or run.imported))
    for own in group_by(whole, lambda run: (run.workload, run.cluster)).values():
        plain = [run for run in own if not run.schedule]
        from_cron = _find_cron_runs(own) if plain else set()
        ends = [run.created + _SCHEDULE_REACH for run in own if run.schedule]
        ends += [run.created + _CRON_REACH for run in plain if run.run in from_cron]
        until = max(ends, default=0)
        for run in plain:
            if run.run in from_cron:
                marked[run.run] = replace(run, from_cron=True)
            elif run.created < until:
                marked[run.run] = replace(run, beside_nights=True)
    return [marked.get(run.run, run) for run in runs]


def _find_cron_runs(runs: list[PastRun]) -> set[str]:
    """Return the runs with no schedule whose builds are named alike and that keep their hours."""
    least = _CRON_DAYS_BESIDE_SCHEDULE if any(run.schedule for run in runs) else _CRON_DAYS
    plain = [run for run in runs if not run.schedule]
    by_source = group_by(plain, name_source)
    found: set[str] = set()
    for alike in group_by(runs, lambda run: run.scale).values():
        for nights in split_sources(alike):
            if len(nights) < least or nights[0].schedule:
                continue
            named_alike = by_source[name_source(nights[0])]
            days = Counter(hour % 24 for hour in {run.created // HOUR for run in named_alike})
            hours = {hour for hour, count in days.items() if count >= max(least, len(nights) / 3)}
            if not hours:
                continue
            found.update(run.run for run in nights)
            # At those hours cron may also have failed before it had a build, or got a new name.
            found.update(
                run.run
                for run in plain
                if run.created // HOUR % 24 in hours
                and run.created >= nights[0].created
                and run.scale in (None, nights[0].scale)
            )
    return found

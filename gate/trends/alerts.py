"""Alerts: the shifts and drift in each series of nights, and whether they are still current."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from operator import attrgetter
from typing import NamedTuple, TypeVar

from gate.core.enums import Verdict
from gate.core.naming import describe_build
from gate.core.plan import UNNAMED
from gate.core.records import VariantResult
from gate.core.text import list_some
from gate.store.past_runs import PastRun
from gate.trends.drift import Episode, find_episodes
from gate.verdict.metrics import plural
from gate.verdict.wording import name_change

HOUR, DAY = 3600, 86400
# What changes in a build's name each night: a date, a number, a commit, the day of the week.
_CHANGING = re.compile(r"[^\W_]*\d[^\W_]*|(?:mon|tues|wednes|thurs|fri|satur|sun)day", re.I)
# Changes that begin within so many nights are one. Noise blurs the start of a drift far more.
_TOGETHER = {"step": 2, "drift": 10}

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Alert:
    """A lasting change in the ratios of one variant, or of several that moved together."""

    kind: str  # "step" (a shift) or "drift"
    variant: str  # the one that moved most; `since`, `change` and `run` are its own
    since: str  # an ISO date and time
    change: float  # -0.025 is 2.5% slower
    workload: str
    cluster: str
    fingerprint: str
    baseline: str  # its identity
    run: str  # the first that has it
    summary: str
    variants: dict[str, float] = field(default_factory=dict)  # the change of each that moved
    nodes: int | None = None
    schedule: str | None = None
    # Of one that has ended: the last run that had it, and the one that came back, if any did.
    until: str | None = None
    last_run: str | None = None
    ended_by: str | None = None


class _Move(NamedTuple):
    """One variant's episode, with its places in the series."""

    variant: str
    episode: Episode
    first: int
    last: int
    ended_by: int | None
    is_removed: bool  # the workload no longer has the variant


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def iso_day(seconds: float) -> str:
    return iso_time(seconds)[:10]


def collect_alerts(
    runs: list[PastRun], accepted: dict[str, float], retired: Collection[str] = ()
) -> tuple[list[Alert], list[Alert]]:
    """Return the current alerts, and those that have ended.

    `accepted` holds times by run. `retired` names the runs of legs that no longer run.
    """
    alerts: list[Alert] = []
    for group in group_by(runs, lambda run: (run.workload, run.cluster)).values():
        all_series = _nightly_series(group)
        acceptances = [accepted[run.run] for run in group if run.run in accepted]
        has_scales = len({series[0].scale for series in all_series}) > 1
        for series in all_series:
            for moves in _join_moves(_find_moves(series)):
                last = series[-1]
                is_replaced = last.run in retired or last.created < max(acceptances, default=0)
                is_replaced = is_replaced or _has_successor(last, all_series)
                alerts.append(_make_alert(moves, series, is_replaced, has_scales))
    alerts.sort(key=attrgetter("since", "workload", "cluster", "variant"))
    return [each for each in alerts if not each.until], [each for each in alerts if each.until]


def _has_successor(last: PastRun, all_series: list[list[PastRun]]) -> bool:
    """Return whether the nights went on in another series. Another scale is no successor."""
    return any(
        first.created > last.created
        and first.node_count == last.node_count
        and (name_source(first) == name_source(last) or (first.schedule and not last.schedule))
        for first in (series[0] for series in all_series)
    )


def _find_moves(series: list[PastRun]) -> Iterator[_Move]:
    # Among runs that judge a build, an A/A would look like a recovery.
    is_all_a_a = all(run.same_build for run in series)
    measured = (
        (variant, variant.ratio, place)
        for place, run in enumerate(series)
        if is_all_a_a or not run.same_build
        for variant in run.variants
        if variant.ratio and variant.ratio > 0 and variant.verdict != Verdict.ERROR
    )
    present = {*(variant.name for variant in series[-1].variants), *series[-1].left_out}
    for name, nights in group_by(measured, lambda night: night[0].name).items():
        variants, ratios, places = zip(*nights, strict=True)
        for found in find_episodes(ratios):
            each = _end_if_cleared(found, variants)
            ended_by = places[each.end] if each.end else None
            span = places[each.index], places[(each.end or 0) - 1]
            yield _Move(name, each, *span, ended_by, not each.end and name not in present)


def _end_if_cleared(episode: Episode, nights: Sequence[VariantResult]) -> Episode:
    """End a slowdown that was red once it passes again, though scatter may still hide the step."""
    if episode.end or not any(n.verdict == Verdict.REGRESSION for n in nights[episode.index :]):
        return episode
    tolerance, end = nights[-1].tolerance or 1, len(nights)
    while (
        nights[end - 1].verdict.is_green and (nights[end - 1].ratio or 0) > 1 + episode.change / 3
    ):
        end -= 1
    is_cleared = episode.change < -tolerance and end < len(nights)
    return replace(episode, end=end) if is_cleared else episode


def _join_moves(moves: Iterable[_Move]) -> list[list[_Move]]:
    """Group the variants that moved together. In each group the largest move comes first."""
    groups: list[list[_Move]] = []
    for move in sorted(moves, key=lambda move: -abs(move.episode.change)):
        for group in groups:
            if _is_together(group[0], move) and all(move.variant != m.variant for m in group):
                group.append(move)
                break
        else:
            groups.append([move])
    return groups


def _is_together(one: _Move, other: _Move) -> bool:
    nights = max(_TOGETHER[one.episode.kind], _TOGETHER[other.episode.kind])
    traits = {
        (move.episode.change < 0, move.episode.is_rest, move.ended_by is None, move.is_removed)
        for move in (one, other)
    }
    gaps = one.first - other.first, (one.ended_by or 0) - (other.ended_by or 0)
    return len(traits) == 1 and max(map(abs, gaps)) <= nights


def _make_alert(
    moves: list[_Move], series: list[PastRun], is_replaced: bool, has_scales: bool
) -> Alert:
    move = moves[0]
    run = series[move.first]
    last = series[move.last] if is_replaced or move.ended_by or move.is_removed else None
    return Alert(
        kind=move.episode.kind,
        variant=move.variant,
        since=iso_time(run.created),
        change=round(move.episode.change, 5),
        workload=run.workload,
        cluster=run.cluster,
        fingerprint=run.fingerprint,
        baseline=run.baseline_identity,
        run=run.run,
        summary=_describe_moves(moves, run, last, has_scales),
        variants={each.variant: round(each.episode.change, 5) for each in moves},
        nodes=run.scale,
        schedule=run.schedule,
        until=iso_time(last.created) if last else None,
        last_run=last.run if last else None,
        ended_by=series[move.ended_by].run if move.ended_by else None,
    )


def _describe_moves(
    moves: list[_Move], run: PastRun, last: PastRun | None, has_scales: bool
) -> str:
    episode, is_one = moves[0].episode, len(moves) == 1
    names = list_some([move.variant for move in moves])
    subject = run.workload if names == UNNAMED else f"{names} of {run.workload}"
    scale = f" at {plural(run.scale, 'node')}" if has_scales and run.scale else ""
    sizes = dict.fromkeys(f"{abs(move.episode.change):.1%}" for move in (moves[-1], moves[0]))
    unit = next(each.candidate.unit for each in run.variants if each.name == moves[0].variant)
    size = f"{' to '.join(sizes)} {name_change(episode.change > 0, unit)}"
    since = iso_day(run.created)
    if last:
        verb = "drifted" if episode.kind == "drift" else "was" if is_one else "were"
        what = f"{verb} {size} from {since} to {iso_day(last.created)}"
    else:
        verb = "drifted" if episode.kind == "drift" else "been"
        what = f"{'has' if is_one else 'have'} {verb} {size} since {since}"
    if episode.is_rest:
        what += ", after a partial return"
    elif run.candidate:
        what += f", from {describe_build(run.candidate)} on"
    return f"{subject} on {run.cluster}{scale} {what}."


# Series: the runs that follow one line of builds from night to night


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items by a key, keeping their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def comparison_key(run: PastRun) -> tuple[str, ...]:
    """Return a key that is equal for runs whose figures may be compared."""
    return run.workload, run.cluster, run.fingerprint, run.baseline_identity


def name_source(run: PastRun) -> str:
    """Name where a run's candidates come from."""
    if run.imported:
        return "imported"
    if run.schedule:
        return f"schedule {run.schedule}"
    typed = (run.candidate.given or run.candidate.label) if run.candidate else ""
    return "builds " + _CHANGING.sub("#", typed)


def _nightly_series(runs: Iterable[PastRun]) -> list[list[PastRun]]:
    """Split a workload's runs on a cluster into series of one fingerprint, baseline and source."""
    measured = (run for run in runs if any(variant.ratio for variant in run.variants))
    usable = (r for r in measured if r.baseline_identity and r.counts)
    return [
        series
        for group in group_by(usable, lambda run: run.fingerprint).values()
        for nights in split_sources(group)
        for series in group_by(nights, comparison_key).values()
    ]


def split_sources(runs: list[PastRun]) -> list[list[PastRun]]:
    """Group runs by source. An unscheduled day goes to its longest one; the rest are trials."""
    sources = group_by(runs, name_source).values()
    known = [nights for nights in sources if nights[0].schedule or nights[0].imported]
    others = [keep_one_a_day(t) for t in sources if not (t[0].schedule or t[0].imported)]
    taken = {run.created // DAY for nights in known for run in nights}
    for nights in sorted(others, key=lambda nights: (bool(nights[0].cron_job), -len(nights))):
        known.append([run for run in nights if run.cron_job or run.created // DAY not in taken])
        taken.update(run.created // DAY for run in nights)
    return known


def keep_one_a_day(runs: list[PastRun]) -> list[PastRun]:
    """Keep each day's run nearest the usual hour: repeats are one piece of evidence."""
    hours = Counter(hour % 24 for hour in sorted({run.created // HOUR for run in runs}))
    usual = (hours.most_common(1)[0][0] + 0.5) * HOUR
    days = group_by(runs, lambda run: round((run.created - usual) / DAY))
    return [
        min(same_day, key=lambda run: abs(run.created - usual - day * DAY))
        for day, same_day in days.items()
    ]

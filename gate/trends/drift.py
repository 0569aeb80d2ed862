"""Find lasting shifts and slow drift in the nightly ratios against one baseline."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from statistics import fmean, median
from typing import NamedTuple

from gate.verdict.samples import FLOOR, learn_noise, require_positive

EVERYDAY_NOISE = 0.008
NOISE_NIGHTS = 4  # the known noise weighs as much as this many nights of the history's own
LEAST_CHANGE = 0.01
LEAST_NIGHTS = 3
THRESHOLD = 3.8  # standard errors; strict, since every night is another chance of a false alert
GAIN_THRESHOLD = 4.5  # an alert of a speed-up can wait
SPANS = (5, 6, 8, 10, 13, 21, 34, 55)  # how many nights back a change is looked for
BASELINE_NIGHTS = 30  # the baseline's own ratio is 1, and stands as that many nights at the start
HINDSIGHT = 5  # nights after an alarm that help to place its start
RAMP_ROUNDS = 4
PARAMETER_COST = 4  # in variances: what one more parameter must add to a fit
RECENT_NIGHTS = 13  # in which a recovery is looked for that is too new to be a change point
LASTING_GAIN = 14  # nights; to lose a gain after so long is a slowdown of its own
LEVEL_MARGIN = 2.5  # standard errors within which two levels are the same


@dataclass(frozen=True)
class Change:
    kind: str  # "step" (a shift) or "drift"
    index: int  # the first night that has it
    change: float  # from the level before to the level after: -0.025 is 2.5% slower


@dataclass(frozen=True)
class Episode(Change):
    """A change, followed until the ratios come back."""

    end: int | None = None  # the first night that no longer has it
    is_rest: bool = False  # it is what a partial recovery left


class _Fit(NamedTuple):
    explained: float  # of the sum of squares
    first: int
    rise: float


class _Series:
    """Running sums, so that any mean or fit takes constant time. Ranges exclude their end."""

    def __init__(self, values: list[float]) -> None:
        self.length = len(values)
        self._sums = list(accumulate(values, initial=0.0))
        self._moments = list(accumulate((i * v for i, v in enumerate(values)), initial=0.0))

    def mean(self, start: int, end: int) -> float:
        return (self._sums[end] - self._sums[start]) / (end - start)

    def shift(self, start: int, first: int, end: int) -> _Fit:
        """Fit one level before the night `first`, and another from it on."""
        rise = self.mean(first, end) - self.mean(start, first)
        return _Fit(rise * rise * (first - start) * (end - first) / (end - start), first, rise)

    def ends_apart(self, start: int, earliest: int, end: int, scatter: float) -> bool:
        """Return whether a shift that began one of the `SPANS` ago passes its threshold."""
        sums, nights = self._sums, end - start
        slower_bar = (THRESHOLD * scatter) ** 2 / nights
        faster_bar = (GAIN_THRESHOLD * scatter) ** 2 / nights
        mean = self.mean(start, end)
        for span in SPANS:
            if end - span < earliest:
                break
            excess = sums[end] - sums[end - span] - span * mean
            bar = slower_bar if excess < 0 else faster_bar
            if excess * excess > bar * span * (nights - span):
                return True
        return False

    def ramp(self, start: int, first: int, last: int, end: int) -> _Fit:
        """Fit a level, a straight line from the night `first` to `last`, and a level again."""
        nights, after, sums = last - first, end - last, self._sums
        shape = (nights + 1) / 2 + after
        squares = (nights + 1) * (2 * nights + 1) / (6 * nights) + after
        moment = self._moments[last] - self._moments[first]
        product = (moment - (first - 1) * (sums[last] - sums[first])) / nights
        covariance = product + sums[end] - sums[last] - shape * self.mean(start, end)
        rise = covariance / (squares - shape**2 / (end - start))
        return _Fit(rise * covariance, first, rise)


def find_alerts(ratios: Sequence[float], noise: float | None = None) -> list[Change]:
    """Find lasting slowdowns and speed-ups, oldest first. `noise` is the CV between launches."""
    if len(ratios) < LEAST_NIGHTS:
        return []
    logs = [math.log(ratio) for ratio in require_positive(ratios, "ratio")]
    scatter = _scatter(ratios, logs, noise or EVERYDAY_NOISE)
    series = _Series([0.0] * BASELINE_NIGHTS + _without_spikes(logs, scatter))
    edges = [0, *_cuts(series, scatter), series.length]
    changes = [
        Change(kind, max(0, fit.first - BASELINE_NIGHTS), math.expm1(fit.rise))
        for kind, fit in _shapes(series, edges, scatter)
        if abs(fit.rise) >= LEAST_CHANGE
    ]
    # To have been faster than the baseline all along needs no alert; to have been slower is.
    return [c for c in changes if c.change < 0 or c.kind == "drift" or c.index >= LEAST_NIGHTS]


def _scatter(ratios: Sequence[float], logs: list[float], noise: float) -> float:
    """Estimate a night's scatter from the gaps between nights. Outliers count, up to a cap."""
    launch_noise = learn_noise([], noise, ratios=ratios) or noise
    squares = [min(abs(b - a), 5 * launch_noise) ** 2 / 2 for a, b in pairwise(logs)]
    return max(FLOOR, math.sqrt(fmean(squares + [2 * noise**2] * NOISE_NIGHTS)))


def _without_spikes(logs: list[float], scatter: float) -> list[float]:
    """Replace a night that is far from the median of the five around it by that median."""
    cleaned, far = [], max(2.5 * scatter, 2 * LEAST_CHANGE)
    padded = [0.0, 0.0, *logs]  # before the first night there is the baseline itself
    for night, value in enumerate(logs):
        start = min(night, len(padded) - 5)
        around = sorted(padded[start : start + 5])
        cleaned.append(around[2] if abs(value - around[2]) > far else value)
    return cleaned


def _cuts(series: _Series, scatter: float) -> Iterator[int]:
    """Yield the change points: each night, compare the latest with all since the last cut."""
    start = 0
    for end in range(BASELINE_NIGHTS + LEAST_NIGHTS, series.length + 1):
        earliest = max(start + LEAST_NIGHTS, BASELINE_NIGHTS)
        if series.ends_apart(start, earliest, end, scatter):
            seen = min(series.length, end + HINDSIGHT)
            firsts = range(max(earliest, end - 2 * SPANS[-1]), min(end, seen - LEAST_NIGHTS + 1))
            start = max(series.shift(start, first, seen) for first in firsts).first
            yield start


def _shapes(series: _Series, edges: list[int], scatter: float) -> Iterator[tuple[str, _Fit]]:
    """Name each cut a shift, or a run of cuts in one direction a drift where a ramp fits better."""
    shifts = [(a, series.shift(a, b, c), c) for (a, b), (_, c) in pairwise(pairwise(edges))]
    for _, group in groupby(shifts, key=lambda shift: shift[1].rise > 0):
        starts, fits, ends = zip(*group, strict=True)
        start, end = starts[0], ends[-1]
        mean = series.mean(start, end)
        levels = pairwise([*starts, fits[-1].first, end])
        explained = sum((b - a) * (series.mean(a, b) - mean) ** 2 for a, b in levels)
        ramp = _best_ramp(series, start, fits[0].first, end)
        extra_parameters = 2 * len(fits) - 3
        if ramp.explained > explained - extra_parameters * PARAMETER_COST * scatter**2:
            yield "drift", ramp
        else:
            # An alarm that the nights since have not borne out is dropped.
            bar = (THRESHOLD * scatter) ** 2
            yield from (("step", fit) for fit in fits if fit.explained > bar)


def _best_ramp(series: _Series, start: int, first: int, end: int) -> _Fit:
    """Fit a ramp by moving its corners in turn. It is longer than a shift over a night or two."""
    earliest, shortest = max(start + 1, BASELINE_NIGHTS), LEAST_NIGHTS + 1
    if end - earliest < shortest:
        return _Fit(-math.inf, first, 0.0)
    last = end

    def since(night: int) -> _Fit:
        return series.ramp(start, night, last, end)

    def until(night: int) -> _Fit:
        return series.ramp(start, first, night, end)

    for _ in range(RAMP_ROUNDS):
        first = _peak(since, range(earliest, last - shortest + 1))
        last = _peak(until, range(first + shortest, end + 1))
    return until(last)


def _peak(fit: Callable[[int], _Fit], nights: range) -> int:
    """Find the best corner, coarsely and then finely: a ramp's fit changes smoothly."""
    stride = math.isqrt(len(nights))
    near = nights.index(max(nights[::stride], key=fit))
    return max(nights[max(0, near - stride) : near + stride], key=fit)


# Episodes: a change and the one that takes it back are one thing


def find_episodes(ratios: Sequence[float]) -> list[Episode]:
    """Find the changes, and end each where the ratios come back. A recovery is no speed-up."""
    changes = find_alerts(ratios)
    if not changes:
        return []
    logs = [math.log(ratio) for ratio in ratios]
    scatter = _scatter(ratios, logs, EVERYDAY_NOISE)
    episodes = _follow_changes(changes, logs, scatter)
    is_slower = any(each.change < 0 and each.end is None for each in episodes)
    if is_slower and (recovery := _find_recent_recovery(logs, changes[-1].index, scatter)):
        episodes = _follow_changes(changes + recovery, logs, scatter)
        # So few nights can end an alert, but start none.
        episodes = [each for each in episodes if each.change < 0 or each.index < recovery[0].index]
    return sorted(episodes, key=lambda each: each.index)


def _follow_changes(changes: list[Change], logs: list[float], scatter: float) -> list[Episode]:
    edges = [0, *(change.index for change in changes), len(logs)]
    stretches = [logs[start:end] for start, end in pairwise(edges)]
    level = median(stretches[0]) if len(stretches[0]) >= LEAST_NIGHTS else 0.0
    ended: list[Episode] = []
    lasting: list[tuple[Episode, float]] = []  # all in one direction, each with the level before it
    for change, stretch in zip(changes, stretches[1:], strict=True):
        nights = (stretch[-LEAST_NIGHTS:] if change.kind == "drift" else stretch) or [level]
        before, level = level, median(nights)
        episode = Episode(change.kind, change.index, change.change)
        if not lasting or (change.change < 0) == (lasting[-1][0].change < 0):
            lasting.append((episode, before))
        elif change.change < 0 and change.index - lasting[-1][0].index >= LASTING_GAIN:
            ended += [replace(gain, end=change.index) for gain, _ in lasting]
            lasting = [(episode, before)]
        else:
            margin = max(LEAST_CHANGE, LEVEL_MARGIN * scatter / math.sqrt(len(nights)))
            kept = _count_kept([start for _, start in lasting], level, change.change, margin)
            first, start = lasting[kept]
            del lasting[kept:]
            ended.append(replace(first, change=math.expm1(before - start), end=change.index))
            if abs(level - start) > margin:
                rest = math.expm1(level - start)
                is_rest = (rest < 0) == (first.change < 0)
                lasting.append((Episode("step", change.index, rest, is_rest=is_rest), start))
    return [*ended, *(episode for episode, _ in lasting)]


def _count_kept(starts: list[float], level: float, direction: float, margin: float) -> int:
    """Count the earlier changes that a move back to `level` leaves whole. Each has its start."""
    ahead = sum(math.copysign(1, direction) * (start - level) > margin for start in starts)
    is_at_a_start = ahead < len(starts) and abs(starts[ahead] - level) <= margin
    return ahead if is_at_a_start else max(ahead - 1, 0)


def _find_recent_recovery(logs: list[float], since: int, scatter: float) -> list[Change]:
    """Return a step up in the latest nights, if any. One night shows that a large shift is over."""
    series, end = _Series(logs), len(logs)
    firsts = range(max(since + 1, end - RECENT_NIGHTS), end)
    fits = (series.shift(max(since, first - RECENT_NIGHTS), first, end) for first in firsts)
    best = max((fit for fit in fits if fit.rise > 0), default=None)
    if not best or best.explained <= (THRESHOLD * scatter) ** 2:
        return []
    return [Change("step", best.first, math.expm1(best.rise))]

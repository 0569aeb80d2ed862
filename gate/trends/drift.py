"""Find lasting shifts and slow drift in the nightly ratios against one baseline."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from statistics import fmean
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


@dataclass(frozen=True)
class Change:
    kind: str  # "step" (a shift) or "drift"
    index: int  # the first night that has it
    change: float  # from the level before to the level after: -0.025 is 2.5% slower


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
    for night, value in enumerate(logs):
        start = max(0, min(night - 2, len(logs) - 5))
        around = sorted([*logs[start : start + 5], 0.0, 0.0][:5])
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

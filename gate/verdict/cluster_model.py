"""Learns from earlier runs how launches vary on a cluster, and estimates a gain with that.

All values are logs of speeds. The model of launch i in one run is

    speed[i] = level + gain * (1 if it is the candidate's) + position_effect[i] + error[i]

The level is the baseline's speed on that run's nodes. It starts near the baseline's usual speed,
and between two launches it may jump. `learn_model` fits the position effects and the densities of
the level and the errors. `estimate_gain` integrates the level out, on a grid, under a flat prior.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from statistics import fmean, median, median_high
from typing import NamedTuple

from gate.verdict.samples import FLOOR

LEAST_RUNS = 8
JUMP_CHANCE = 0.02  # that the level jumps between two launches, by up to JUMP_SIZE either way
JUMP_SIZE = 0.3
NOISY_RUN_CHANCE = 0.03  # that a run's launches vary NOISY_RUN_FACTOR times as much as usual
NOISY_RUN_FACTOR = 3
UNSEEN_OUTLIERS = 2  # a density allows for this many outliers more than the history has shown
UNSEEN_SIZE = 0.06  # their median size
_OUTLIER_BEYOND = 3  # standard deviations
_CLEARLY_BETTER = 2  # in log likelihood: what a narrower core must gain
_SIGNIFICANT = 4  # standard errors of a mean, and so about 3 of a median
_NEIGHBOURS = 7  # runs on each side whose candidates are taken to be much alike
_REACH = 1.0  # a launch that lies further from its side's others counts as this far
_GRID_POINTS = 80  # for the gain, on each side of zero, at most
_MARGIN_CELLS = 7  # for the level, beyond the outermost launch


class Timing(NamedTuple):
    """One launch."""

    place: int  # how many launches came before it in the run
    is_candidate: bool
    speed: float


Run = Sequence[Timing]  # in the order in which they ran


@dataclass(frozen=True)
class Density:
    """A normal core at zero, a normal kernel at each outlier seen, and a Cauchy tail for others."""

    spread: float
    count: int  # of values, outliers included
    outliers: tuple[float, ...] = ()

    def __call__(self, x: float, leave_out: bool = False) -> float:
        """Return the density at x; with `leave_out`, as if this one value had not been seen."""
        z, scale = x / self.spread, max(UNSEEN_SIZE, _OUTLIER_BEYOND * self.spread)
        bells = sum([n * math.exp(-((z - at) ** 2) / 2) for at, n in self._kernels])
        if leave_out:
            bells -= math.exp(-((z - _kernel_of(z)) ** 2) / 2)
        tail = UNSEEN_OUTLIERS * scale / (math.pi * (scale**2 + x**2))
        return (bells / (self.spread * math.sqrt(math.tau)) + tail) / (self.count + UNSEEN_OUTLIERS)

    @cached_property
    def _kernels(self) -> list[tuple[int, int]]:
        """The centres, in whole standard deviations, each with the values that it stands for."""
        outliers = Counter(_kernel_of(x / self.spread) for x in self.outliers)
        return [(0, self.count - len(self.outliers)), *outliers.items()]


def _kernel_of(z: float) -> int:
    return round(z) if abs(z) > _OUTLIER_BEYOND else 0


@dataclass(frozen=True)
class ClusterModel:
    errors: Density
    levels: Density  # around `usual`
    usual: float
    first_launch: float = 0  # what being the run's first adds to a launch's speed
    trend: float = 0  # what each launch adds to the next one's

    def correct(self, run: Run) -> list[Timing]:
        """Return the launches without their position effects."""
        return _correct(run, self.first_launch, self.trend)


def pair_gains(run: Run) -> list[float]:
    """Return each pair's candidate speed less its baseline speed."""
    return [new.speed - old.speed for old, new in _pairs(run)]


def learn_model(history: Sequence[Run]) -> ClusterModel | None:
    """Fit the model to earlier runs against one baseline, oldest first; None with too few."""
    runs = [run for run in history if _pairs(run)]
    if len(runs) < LEAST_RUNS:
        return None
    first_launch, trend = _fit_position_effects(runs)
    runs = _remove_gains([_correct(run, first_launch, trend) for run in runs])
    # A pair's difference is free of the level, and has twice a launch's variance.
    differences = [sign * gain for run in runs for gain in pair_gains(run) for sign in (1, -1)]
    spread = _core_spread(differences) / math.sqrt(2)
    speeds = [[launch.speed for launch in run] for run in runs]
    usual = _mode([speed for run in speeds for speed in run], width=1.5 * spread)
    # The errors and each run's level are fitted in turn. Meanwhile levels are held near `usual`,
    # or a run with mostly slow launches would pass for one on slow nodes.
    errors = replace(_fit_density(differences, math.sqrt(2) * spread), spread=spread)
    levels = Density(1.5 * spread, count=len(runs))
    for _ in range(2):
        fitted = [_fit_level(run, errors, levels, usual) for run in speeds]
        usual = median(fitted)
        errors = _fit_density(
            [x - level for run, level in zip(speeds, fitted) for x in run], spread
        )
    offsets = [level - usual for level in fitted]
    levels = _fit_density(offsets, max(spread, _clipped_spread(offsets, _robust_spread(offsets))))
    return ClusterModel(errors, levels, usual, first_launch, trend)


def _pairs(run: Run) -> list[tuple[Timing, Timing]]:
    baseline = (launch for launch in run if not launch.is_candidate)
    return list(zip(baseline, (launch for launch in run if launch.is_candidate)))


def _correct(run: Run, first_launch: float, trend: float) -> list[Timing]:
    return [
        Timing(place, side, speed - trend * place - (first_launch if place == 0 else 0))
        for place, side, speed in run
    ]


def _fit_position_effects(runs: Sequence[Run]) -> tuple[float, float]:
    """Return the first launch's effect and the trend. At most one of them is not zero.

    A run goes on when its first pair looks odd, so later launches alone would show false effects.
    """
    by_start = [
        [pair_gains(run)[0] for run in runs if run[0].is_candidate == side]
        for side in (False, True)
    ]
    if min(map(len, by_start)) >= LEAST_RUNS // 2:
        # The first launch's lead over the second: it flips with the side, and the gain does not.
        gain = fmean(map(median, by_start))
        leads, span = [gain - x for x in by_start[0]] + [x - gain for x in by_start[1]], 1
    else:
        # With one side always first, its lead over that side's next launch.
        leads, span = [run[0].speed - run[3].speed for run in runs if len(run) > 3], 3
    if 2 * len(leads) < len(runs):
        return 0, 0
    lead = median(leads)
    if abs(lead) < _SIGNIFICANT * _robust_spread([x - lead for x in leads]) / len(leads) ** 0.5:
        return 0, 0
    neighbours = (pair for run in runs for pair in zip(run[1:], run[2:]))
    changes = [b.speed - a.speed for a, b in neighbours if a.is_candidate == b.is_candidate]
    trend = -lead / span
    return (0, trend) if changes and median(changes) / trend > 0.4 else (lead, 0)


def _remove_gains(runs: Sequence[Run]) -> list[Run]:
    """Take out each candidate's own gain, or a real slowdown would be learnt as noise.

    It is the median over the neighbouring runs, unless all of a run's pairs agree on another.
    """
    gains = [pair_gains(run) for run in runs]
    windows = (gains[max(0, i - _NEIGHBOURS) : i + _NEIGHBOURS + 1] for i in range(len(runs)))
    typical = [median(gain for run in window for gain in run) for window in windows]
    margin = 2 * _robust_spread([gain - mid for own, mid in zip(gains, typical) for gain in own])
    cleared: list[Run] = []
    for run, own, gain in zip(runs, gains, typical):
        if len(own) > 1 and (min(own) > gain + margin or max(own) < gain - margin):
            gain = median(own)
        cleared.append([x._replace(speed=x.speed - gain) if x.is_candidate else x for x in run])
    return cleared


def _core_spread(values: Sequence[float]) -> float:
    """Return the spread of the core of a `Density`, for values that come in pairs x and -x.

    Leave-one-out cross-validation chooses its rough size, and so which values are outliers.
    """

    def log_likelihood(spread: float) -> float:
        density = _fit_density(values, spread)
        return sum(math.log(density(x, leave_out=True)) for x in values[::2])

    largest = 1.3 * _robust_spread(values)
    fits = {size: log_likelihood(size) for size in (largest / 1.3**power for power in range(8))}
    rough = max(size for size, fit in fits.items() if fit > max(fits.values()) - _CLEARLY_BETTER)
    return min(_clipped_spread(values, rough), max(1.2 * rough, FLOOR))


def _clipped_spread(values: Sequence[float], rough: float) -> float:
    """Return the root mean square of the values that are no outliers; with few, a little more."""
    squares = [x * x for x in values if not _kernel_of(x / rough)] or [rough**2]
    return max(FLOOR, math.sqrt(fmean(squares))) * (1 + 3 / len(squares))


def _robust_spread(values: Sequence[float]) -> float:
    """Estimate the standard deviation around zero from the median absolute value."""
    return max(FLOOR, 1.48 * median(map(abs, values)))


def _mode(values: Sequence[float], width: float) -> float:
    """Return the middle of the window of this half-width that holds the most values."""
    ordered = sorted(values)
    windows = (ordered[i : bisect_left(ordered, x + 2 * width)] for i, x in enumerate(ordered))
    fullest = max(windows, key=len)
    return median(fullest)


def _fit_density(values: Sequence[float], spread: float) -> Density:
    return Density(spread, len(values), tuple(x for x in values if _kernel_of(x / spread)))


def _fit_level(speeds: Sequence[float], errors: Density, levels: Density, usual: float) -> float:
    """Return the mean of the launches around the run's likeliest level."""
    if not _kernel_of((max(*speeds, usual) - min(*speeds, usual)) / errors.spread):
        return fmean(speeds)
    likeliest = max(
        {usual, *(round(x / errors.spread) * errors.spread for x in speeds)},
        key=lambda level: levels(level - usual) * math.prod([errors(x - level) for x in speeds]),
    )
    return fmean(
        [x for x in speeds if not _kernel_of((x - likeliest) / errors.spread)] or [likeliest]
    )


class GridEstimate(NamedTuple):
    """The distribution of the gain: each cell's chance is spread evenly over its width."""

    start: float
    width: float
    cumulative: list[float]  # at each edge of the cells
    noise: float
    standard_error: float

    def chance_below(self, gain: float) -> float:
        cell, part = divmod(max(0.0, gain - self.start) / self.width, 1)
        if cell >= len(self.cumulative) - 1:
            return 1.0
        low, high = self.cumulative[int(cell) : int(cell) + 2]
        return low + part * (high - low)

    def odds_against_zero(self) -> float:
        """Return the likelihood ratio of the likeliest gain to no gain at all."""
        likeliest = max(high - low for low, high in zip(self.cumulative, self.cumulative[1:]))
        at_zero = self.chance_below(self.width / 2) - self.chance_below(-self.width / 2)
        return likeliest / at_zero if at_zero > 0 else math.inf

    def quantile(self, chance: float) -> float:
        cell = bisect_left(self.cumulative, chance) - 1
        low, high = self.cumulative[cell : cell + 2]
        return self.start + self.width * (cell + (chance - low) / (high - low))


def estimate_gain(run: Run, model: ClusterModel, floor: float) -> GridEstimate:
    """Return the gain's posterior, from launches that are corrected for their positions.

    `floor` is the noise that the launches show within themselves.
    """
    # The grid has the level as an offset from the baseline's middle launch, and the gain as an
    # offset from the difference of the two sides' middle launches.
    old, new = (median_high(x.speed for x in run if x.is_candidate == c) for c in (False, True))
    offsets = [max(-_REACH, min(x.speed - (new if x.is_candidate else old), _REACH)) for x in run]
    noise = max(model.errors.spread, floor)
    reach = max(*map(abs, offsets), min(abs(new - old), _REACH)) + 2 * UNSEEN_SIZE + 4 * noise
    width = max(noise / 2, reach / _GRID_POINTS)
    half = math.ceil(reach / width)
    cells = [round(offset / width) for offset in offsets]
    usual = max(-half, min(round((model.usual - old) / width), half))
    lowest, highest = min(*cells, usual) - _MARGIN_CELLS, max(*cells, usual) + _MARGIN_CELLS
    prior = [model.levels(old + cell * width - model.usual) for cell in range(lowest, highest + 1)]
    far = half + highest - lowest
    errors = replace(model.errors, spread=max(noise, width))
    noisy = replace(errors, spread=NOISY_RUN_FACTOR * errors.spread)
    usual_errors, noisy_errors = (
        [density(-cell * width) for cell in range(-far, far + 1)] for density in (errors, noisy)
    )
    jump = JUMP_CHANCE / (1 - JUMP_CHANCE) * width / (2 * JUMP_SIZE)

    def log_likelihood(gain: int, error_at: list[float]) -> float:
        """Sum over every course of the level, by the forward algorithm."""
        weights, jumped, total, result = prior, 0.0, 1.0, 0.0
        for launch, cell in zip(run, cells):
            start = far + lowest - cell + (gain if launch.is_candidate else 0)
            chances = error_at[start : start + len(prior)]
            # Scaled to a sum of 1 after each launch, or a long run would overflow.
            weights = [(w / total + jumped) * chance for w, chance in zip(weights, chances)]
            jumped, total = jump, sum(weights)
            result += math.log(total)
        return result

    fits = [
        (log_likelihood(gain, usual_errors), log_likelihood(gain, noisy_errors))
        for gain in range(-half, half + 1)
    ]
    best = max(map(max, fits))
    chances = (math.exp(a - best) + NOISY_RUN_CHANCE * math.exp(b - best) for a, b in fits)
    sums = list(accumulate(chances, initial=0.0))
    standard_error = noise * math.sqrt(4 / len(run))
    start = new - old - (half + 0.5) * width
    return GridEstimate(start, width, [x / sums[-1] for x in sums], noise, standard_error)

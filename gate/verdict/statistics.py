"""Decides from the launches so far whether the candidate is slower. docs/method.md has the method.

Each launch is one sample (`verdict/samples.py`): the log of its steady speed. Stalls, single steps
far slower than the rest, are counted apart (`verdict/stalls.py`). The gain is the candidate's log
speed less the baseline's. Its distribution comes from `verdict/cluster_model.py` where earlier runs
show how launches vary, and otherwise from `verdict/student_mixture.py`.
`_decide` holds that against the tolerance: a regression must be beyond it and surely below zero,
a pass must rule out a slowdown beyond it, and anything else asks for another pair.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, median_high, median_low
from typing import Optional

from gate.core.enums import Side, Verdict
from gate.core.plan import PastLaunches
from gate.verdict.cluster_model import (
    ClusterModel,
    GridEstimate,
    Timing,
    estimate_gain,
    learn_model,
    pair_gains,
)
from gate.verdict.samples import Sample, from_steps, learn_noise, require_positive, shared_warmup
from gate.verdict.stalls import binomial_tail, keeps_stalling, suspected_cost
from gate.verdict.student_mixture import SLOW_CHANCE, Estimate, estimate, usual_slowness
from gate.verdict.wording import MOST_PAIRS, SLOW_UNSURE, describe_comparison

ALPHA = 0.005  # for "surely" slower or faster: strict, since it is asked after each pair
ALPHA_WITHOUT_SLOWEST = 0.1
SLOW_LAUNCHES_ALPHA = 0.1  # for "too many slow launches to pass"
OUTLIER_BEYOND = 3.5  # standard deviations, from which a launch is said to be discounted
# In usual slow launches: a slowdown that two launches can show. A history allows more caution.
LARGE, LARGE_WITH_MODEL = 1.4, 3
LEAST_NOISE = 0.001
_STALLS_UNSURE = "the candidate also stalled, which may or may not be chance"
_SLOW_BASELINE = "a slow baseline launch could be hiding a slowdown"

Launches = Iterable[Iterable[float]]  # each as its step seconds, warm-up included
Samples = tuple[Sample, ...]  # one side's


@dataclass(frozen=True)
class Comparison:
    verdict: str  # pass, improved, regression or inconclusive
    ratio: float  # above 1 is better
    interval: tuple[float, float]  # 90%
    sentence: str
    more_pairs: int | None = None  # for inconclusive: about how many would settle it
    discounted: tuple[str, ...] = ()  # a line for each launch that lay far from the others


def compare(
    baseline: Launches,
    candidate: Launches,
    tolerance: float = 0.03,
    noise: float | None = None,
    *,
    first: str = "baseline",
    history: Iterable[tuple[Launches, Launches, str]] = (),
) -> Comparison:
    """Judge launches, each given as its step seconds, warm-up included.

    The pairs ran in alternating order, and `first` is the side of the very first launch. `noise` is
    the coefficient of variation between launches, or None where it is not known. `history` holds
    earlier runs against the same baseline, oldest first, each as (baseline, candidate, first); the
    noise is then learnt from it. `inconclusive` means: measure another pair.
    """
    old, new = _samples(baseline, candidate)
    _check_arguments(old, new, tolerance, noise)
    past = tuple(_past_launches(number, run) for number, run in enumerate(history, 1))
    model = model_of(past)
    if past and not model:
        groups = [side for run in past for side in (run.baseline, run.candidate)]
        ratios = [run.candidate[0] / run.baseline[0] for run in past if all(run.sides)]
        noise = learn_noise(groups, noise, ratios=ratios)
    order = _alternate(_side(first), len(old), len(new))
    return judge(old, new, tolerance, noise, order, model)


@lru_cache(maxsize=256)  # a run asks after each launch, for each variant
def model_of(history: tuple[PastLaunches, ...]) -> ClusterModel | None:
    """Learn how launches vary from earlier runs, if there are enough."""
    runs = []
    for run in history:
        old, new = ([math.log(score) for score in side] for side in run.sides)
        runs.append(_in_order(old, new, _alternate(run.first, len(old), len(new))))
    return learn_model(runs)


@lru_cache(maxsize=1024)
def judge(
    baseline: Samples,
    candidate: Samples,
    tolerance: float = 0.03,
    noise: float | None = None,
    order: tuple[Optional[Side], ...] = (),
    model: ClusterModel | None = None,
    questions: int = 1,
    shared: bool = False,
    same_build: bool = False,
    unit: str | None = None,
) -> Comparison:
    """Judge launches, each given as a sample. The error rates allow for asking after each pair.

    `order` has the side of each launch as they ran, with None for one that failed. `questions` is
    how many figures these launches are judged by: they share one chance of a false red. `shared`
    says that the baseline's launches lie around the candidate's, as in a sweep, and form no pairs.
    `same_build` and `unit` change only the words.
    """
    order = order or _alternate(Side.BASELINE, len(baseline), len(candidate))
    seen = _Evidence(baseline, candidate, noise, order, model, ALPHA / questions, shared)
    verdict, reason, more_pairs = _decide(seen, tolerance)
    low = seen.low
    if reason == _STALLS_UNSURE:
        low -= seen.suspected_stall_cost
    elif reason == SLOW_UNSURE:
        low += sum(seen.slow_launches(Side.CANDIDATE, tolerance).values()) / len(candidate)
    ratio, low, high = (round(math.exp(gain), 6) for gain in (seen.best, low, seen.high))
    discounted = _name_outliers(seen, tolerance)
    sentence = describe_comparison(ratio, (low, high), reason, more_pairs, same_build, unit)
    sentence += "".join(f" {line.capitalize()}." for line in discounted)
    return Comparison(verdict.value, ratio, (low, high), sentence, more_pairs, discounted)


def _decide(seen: _Evidence, tolerance: float) -> tuple[Verdict, str, int | None]:
    """Return the verdict, its reason, and the pairs that are still needed."""
    limit, allowed = math.log1p(-tolerance), f"the {100 * tolerance:g}% tolerance"
    if seen.best < limit:
        if (missing := seen.launches_for_regression() - seen.count(Side.CANDIDATE)) > 0:
            return Verdict.INCONCLUSIVE, "slow launches could explain that", missing
        if not seen.pairs_agree(limit):
            return Verdict.INCONCLUSIVE, "the pairs do not yet agree on it", 1
        if seen.surely_slower():
            because = " as it keeps stalling" if seen.stalling else ""
            return Verdict.REGRESSION, f"which is beyond {allowed}{because}", None
    if seen.low < limit:
        reason = f"the noise hides whether it is within {allowed}"
        return Verdict.INCONCLUSIVE, reason, _more_pairs(seen, limit)
    if doubt := _doubt_about_passing(seen, tolerance):
        return Verdict.INCONCLUSIVE, doubt, 1
    if seen.best > math.log1p(tolerance) and seen.surely_faster():
        return Verdict.IMPROVED, f"which is a gain beyond {allowed}", None
    return Verdict.PASS, f"which rules out a slowdown beyond {allowed}", None


def _doubt_about_passing(seen: _Evidence, tolerance: float) -> str | None:
    """Say what the interval leaves out, if that needs another pair."""
    if seen.best - seen.suspected_stall_cost < math.log1p(-tolerance):
        return _STALLS_UNSURE
    if not seen.slow_launches_are_chance(tolerance):
        return SLOW_UNSURE
    if seen.count(Side.BASELINE) < 2 and seen.best > math.log1p(tolerance):
        return "one baseline launch cannot show a gain"
    if seen.shared and seen.pairs < 2 and seen.best > math.log1p(tolerance):
        return "one launch cannot show a gain"
    if seen.model:
        # A second launch tells slow nodes from a slow launch. If the sides differ too, a third.
        launches = 3 if seen.best > math.log1p(tolerance) else 2
        unsure = seen.baseline_shortfall(tolerance) and seen.count(Side.BASELINE) < launches
        return _SLOW_BASELINE if unsure else None
    if seen.noise is None and seen.pairs < 2:
        return "the noise between launches is not known yet"
    if seen.count(Side.BASELINE) < 2 and seen.best > max(seen.gain.standard_error, tolerance / 3):
        return _SLOW_BASELINE
    return None


class _Evidence:
    """What the launches say of the gain."""

    def __init__(
        self,
        baseline: Sequence[Sample],
        candidate: Sequence[Sample],
        noise: float | None,
        order: Sequence[Optional[Side]],
        model: ClusterModel | None,
        alpha: float,
        shared: bool,
    ) -> None:
        self.alpha, self.shared = alpha, shared
        self.stalling = keeps_stalling(candidate, baseline)
        count_stalls = self.stalling or keeps_stalling(baseline, candidate)
        self.suspected_stall_cost = 0.0 if count_stalls else suspected_cost(baseline, candidate)
        run = _in_order(_speeds(baseline, count_stalls), _speeds(candidate, count_stalls), order)
        self.run = model.correct(run) if model else run
        self.pairs = min(len(baseline), len(candidate))
        self.noise, self.model = model.errors.spread if model else noise, model
        self.floor = _noise_floor([*baseline, *candidate], count_stalls)
        self.gain = self._estimate(self.run)
        self.low, self.best, self.high = map(self.gain.quantile, (0.05, 0.5, 0.95))

    def count(self, side: Side) -> int:
        return len(_of_side(self.run, side))

    def launches_for_regression(self) -> int:
        """Return how many of the candidate's it takes: two slow launches in a row do happen."""
        size = (LARGE_WITH_MODEL if self.model else LARGE) * usual_slowness(self.noise, self.floor)
        return 2 if -self.best > size else 3

    def pairs_agree(self, limit: float) -> bool:
        """Tell whether the slowdown shows in the last pair, in half of all, and in enough."""
        gains = _gains_over_neighbours(self.run) if self.shared else pair_gains(self.run)
        shown = [gain < max(limit, self.best / 2) for gain in gains]
        # The model can explain away a pair that disagrees, so it takes one more that agrees.
        enough = min(3 if self.model else 2, len(shown))
        return shown[-1] and sum(shown) >= max(enough, len(shown) / 2)

    def surely_slower(self) -> bool:
        # Where it keeps stalling, the count of stalls has already removed the doubt.
        sure = self.high < 0 if self.stalling else self._surely_differs()
        return sure and self._chance_slower_without(Side.CANDIDATE) > 1 - ALPHA_WITHOUT_SLOWEST

    def surely_faster(self) -> bool:
        sure = self.count(Side.BASELINE) > 1 and self._surely_differs()
        return sure and self._chance_slower_without(Side.BASELINE) < ALPHA_WITHOUT_SLOWEST

    def outliers(self, side: Side) -> dict[int, float]:
        """Return how far off each discounted launch is, by its number among the side's."""
        levels = {x: x.speed - (self.best if x.is_candidate else 0) for x in self.run}
        usual, margin = median_high(levels.values()), OUTLIER_BEYOND * self.gain.noise
        own = [levels[launch] - usual for launch in _of_side(self.run, side)]
        return {n: off for n, off in enumerate(own, 1) if abs(off) > margin and len(self.run) > 2}

    def baseline_shortfall(self, tolerance: float) -> float:
        """Return how far the baseline's best launch is below its usual speed, or 0 if near."""
        if not self.model:
            return 0
        off = max(x.speed for x in _of_side(self.run, Side.BASELINE)) - self.model.usual
        margin = OUTLIER_BEYOND * math.hypot(self.model.levels.spread, self.gain.noise)
        return -math.expm1(off) if off < min(-margin, math.log1p(-tolerance)) else 0

    def slow_launches(self, side: Side, tolerance: float) -> dict[int, float]:
        return {n: off for n, off in self.outliers(side).items() if off < math.log1p(-tolerance)}

    def slow_launches_are_chance(self, tolerance: float) -> bool:
        """Tell whether enough launches put the candidate's slow ones down to the cluster."""
        slow, launches = self.slow_launches(Side.CANDIDATE, tolerance), self.count(Side.CANDIDATE)
        if not slow:
            return True
        if launches < min(max(slow) + 2, 4):  # two more after it, or four in all
            return False
        rates = [SLOW_CHANCE, len(self.slow_launches(Side.BASELINE, tolerance)) / (launches + 1)]
        if self.model:
            rates.append(sum(x < 0 for x in self.model.errors.outliers) / self.model.errors.count)
        chance = binomial_tail(len(slow), launches, min(max(rates), 0.5))
        return len(slow) == 1 or chance > SLOW_LAUNCHES_ALPHA

    def _surely_differs(self) -> bool:
        if isinstance(self.gain, GridEstimate):
            # It may have a second peak at zero, half of which lies on each side.
            return self.gain.odds_against_zero() > 1 / self.alpha
        return not self.alpha <= self.gain.chance_below(0) <= 1 - self.alpha

    def _chance_slower_without(self, side: Side) -> float:
        """Return the chance that the candidate is slower, without this side's slowest launch."""
        slowest = min(_of_side(self.run, side), key=lambda launch: launch.speed)
        return self._estimate([x for x in self.run if x is not slowest]).chance_below(0)

    def _estimate(self, run: Sequence[Timing]) -> Estimate | GridEstimate:
        if self.model:
            return estimate_gain(run, self.model, self.floor)
        old, new = ([launch.speed for launch in _of_side(run, side)] for side in Side)
        return estimate(old, new, self.noise, self.floor)


def _alternate(first: Side, baselines: int, candidates: int) -> tuple[Side, ...]:
    """Return the order AB, BA, AB and so on, for as long as each side has launches."""
    counts = {Side.BASELINE: baselines, Side.CANDIDATE: candidates}
    orders = [(first, first.other), (first.other, first)]
    pairs = range(max(baselines, candidates))
    return tuple(side for pair in pairs for side in orders[pair % 2] if pair < counts[side])


def _in_order(
    baseline: Sequence[float], candidate: Sequence[float], order: Sequence[Optional[Side]]
) -> list[Timing]:
    speeds = {Side.BASELINE: iter(baseline), Side.CANDIDATE: iter(candidate)}
    places = ((place, side) for place, side in enumerate(order) if side)
    return [Timing(place, side == Side.CANDIDATE, next(speeds[side])) for place, side in places]


def _gains_over_neighbours(run: Sequence[Timing]) -> list[float]:
    """Hold each launch of the candidate against the slower of the baseline's two around it.

    One that the baseline has yet to follow shows nothing: the cluster may have slowed.
    """
    baseline, gains = _of_side(run, Side.BASELINE), []
    for launch in _of_side(run, Side.CANDIDATE):
        after = sum(each.place < launch.place for each in baseline)
        around = baseline[max(0, after - 1) : after + 1]
        is_followed = after < len(baseline)
        gains.append(launch.speed - min(each.speed for each in around) if is_followed else 0)
    return gains


def _of_side(run: Sequence[Timing], side: Side) -> list[Timing]:
    return [launch for launch in run if launch.is_candidate == (side == Side.CANDIDATE)]


def _speeds(side: Sequence[Sample], count_stalls: bool) -> list[float]:
    return [math.log(each.score) - (each.stall_cost if count_stalls else 0) for each in side]


def _noise_floor(samples: Sequence[Sample], count_stalls: bool) -> float:
    """Return the noise that the launches' own steps imply, which no stated noise can undercut."""
    floor = max(LEAST_NOISE, median_low(sample.error for sample in samples))
    if not count_stalls:
        return floor
    # A launch's count of stalls varies by its square root.
    variance = median_low(s.stall_cost**2 / s.stalls for s in samples if s.stalls)
    return math.sqrt(floor**2 + variance * fmean(s.stalls > 0 for s in samples) / 2)


def _more_pairs(seen: _Evidence, limit: float) -> int:
    """Estimate the pairs still needed, if the error falls with the root of their number."""
    distance, errors = (-seen.best, 2.6) if seen.best < limit else (seen.best - limit, 1.7)
    needed = seen.pairs * (errors * seen.gain.standard_error / max(distance, 1e-9)) ** 2
    return min(MOST_PAIRS, max(1, math.ceil(needed) - seen.pairs))


def _name_outliers(seen: _Evidence, tolerance: float) -> tuple[str, ...]:
    """Return a line for each side with launches far from the others, or from earlier runs'."""
    lines = []
    if shortfall := seen.baseline_shortfall(tolerance):
        lines.append(f"the baseline is {shortfall:.0%} slower than it usually is")
    for side in Side:
        if outliers := seen.outliers(side):
            sizes = ", ".join(f"{math.expm1(off):+.0%}" for off in outliers.values())
            lines.append(
                f"the {side} has {len(outliers)} of {seen.count(side)} launches far from the usual "
                f"speed ({sizes}), which count for little"
            )
    return tuple(lines)


def _samples(baseline: Launches, candidate: Launches) -> tuple[Samples, ...]:
    return _sample_sides(_step_times(baseline, "baseline"), _step_times(candidate, "candidate"))


@lru_cache(maxsize=1024)  # a caller gives the same history again after each pair
def _sample_sides(*sides: tuple[tuple[float, ...], ...]) -> tuple[Samples, ...]:
    warmup = shared_warmup(*sides)
    return tuple(tuple(from_steps(seconds, warmup) for seconds in side) for side in sides)


def _step_times(launches: Launches, side: str) -> tuple[tuple[float, ...], ...]:
    times = []
    for number, seconds in enumerate(launches, 1):
        try:
            times.append(tuple(require_positive(seconds, "step time")))
        except ValueError as error:
            raise ValueError(f"{side} launch {number}: {error}") from None
    return tuple(times)


def _past_launches(number: int, run: tuple[Launches, Launches, str]) -> PastLaunches:
    try:
        baseline, candidate, first = run
        old, new = (tuple(x.score for x in side) for side in _samples(baseline, candidate))
        return PastLaunches(old, new, _side(first))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"history run {number}, as (baseline, candidate, first): {error}"
        ) from None


def _side(first: str) -> Side:
    if first not in list(Side):
        raise ValueError(f"`first` is {first!r}: it must be 'baseline' or 'candidate'")
    return Side(first)


def _check_arguments(
    baseline: Sequence[Sample], candidate: Sequence[Sample], tolerance: float, noise: float | None
) -> None:
    if not baseline or not candidate:
        raise ValueError(f"the {'candidate' if baseline else 'baseline'} is empty: no launches")
    if not 0 <= tolerance < 1:
        raise ValueError(f"the tolerance is {tolerance}: it must be a fraction, such as 0.03")
    if noise is not None and not 0 <= noise < 1:
        raise ValueError(f"the noise is {noise}: it must be a fraction, such as 0.008, or None")

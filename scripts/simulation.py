"""Simulated nights for the benchmarks. No figure from here was measured on hardware."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

from gate.verdict.statistics import Comparison, compare

WARMUP = (8.0, 2.0, 1.2)  # times a steady step
STEP_SECONDS = 30.0
START_SECONDS = 300.0
TODAY_STEPS = 50
TODAY_MINUTES = 60.0
MOST_PAIRS = 5
SIDES = ("baseline", "candidate")

# Draws one night's disturbance: for each of so many launches, a factor on the step time.
Pattern = Callable[[random.Random, range], list[float]]
PLACES = range(2 * MOST_PAIRS)


def by_place(factor: Callable[[int], float]) -> Pattern:
    return lambda rng, places: [factor(place) for place in places]


def at_random(chance: float, factor: float) -> Pattern:
    return lambda rng, places: [factor if rng.random() < chance else 1 for _ in places]


def neighbour(factor: float, at_first: float, comes: float, stays: float) -> Pattern:
    def draw(rng: random.Random, places: range) -> list[float]:
        there = [rng.random() < at_first]
        while len(there) < len(places):
            there.append(rng.random() < (stays if there[-1] else comes))
        return [factor if each else 1 for each in there]

    return draw


def shift(before: float, after: float) -> Pattern:
    """The cluster changes its speed after launch 1, 2, 3 or 4."""

    def draw(rng: random.Random, places: range) -> list[float]:
        launches = rng.randint(1, 4)
        return [before if place < launches else after for place in places]

    return draw


CALM = by_place(lambda place: 1)


@dataclass(frozen=True)
class World:
    """Everyday noise, unless changed."""

    launch_cv: float = 0.008
    known_noise: float | None = 0.008
    slow_chance: float = 0.03
    slow_by: tuple[float, float] = (0.04, 0.08)
    step_cv: float = 0.01
    lag_one: float = 0.35
    stall_chance: float = 0.01
    drift_per_hour: float = 0.005
    steps: int = 12
    tolerance: float = 0.03
    student_dof: int | None = None  # launches then have Student's tails, with `launch_cv` as scale
    node_cv: float = 0.0  # between the nights' sets of nodes
    always: Pattern = CALM
    tonight: Pattern = CALM  # not in the history


@dataclass(frozen=True)
class Candidate:
    loss: float = 0.0  # of throughput
    stall_chance: float | None = None


HEALTHY = Candidate()
HISTORY = 30
# Each as its changes to the everyday world.
WORLDS = {
    "Everyday": {},
    "Quiet, 0.2%": {"launch_cv": 0.002},
    "Noisy, 1.5%": {"launch_cv": 0.015},
    "Student tails, 2 degrees": {"student_dof": 2},
    "Half of the launches are 6% slow": {"slow_chance": 0.5, "slow_by": (0.06, 0.06)},
    "One launch in ten is 6% fast": {"always": at_random(0.1, 1 / 1.06)},
    "A neighbour costs 10%": {"always": neighbour(1.1, at_first=0.2, comes=0.1, stays=0.6)},
    "Tonight only, the cluster slows by 10%": {"tonight": shift(1, 1.1)},
    "Tonight only, it recovers by 10%": {"tonight": shift(1.1, 1)},
    "The first launch is 5% slow": {"always": by_place(lambda place: 1 if place else 1.05)},
    "The first launch is 5% fast": {"always": by_place(lambda place: 1 if place else 0.95)},
    "Each launch is 2% slower than the last": {"always": by_place(lambda place: 1.02**place)},
}


@dataclass(frozen=True)
class Night:
    result: Comparison
    baseline: list[list[float]]
    candidate: list[list[float]]
    first: str

    @property
    def minutes(self) -> float:
        return sum(launch_seconds(len(steps)) for steps in self.baseline + self.candidate) / 60


def launch_seconds(steps: int) -> float:
    return START_SECONDS + steps * STEP_SECONDS


def launch(
    rng: random.Random, world: World, build: Candidate, place: int, steps: int, factor: float = 1
) -> list[float]:
    """Return the step times of the night's launch number `place`."""
    hours = place * launch_seconds(steps) / 3600
    spread = world.launch_cv
    if dof := world.student_dof:
        spread = min(spread / math.sqrt(rng.gammavariate(dof / 2, 2) / dof), 1)
    level = factor * STEP_SECONDS * math.exp(rng.gauss(world.drift_per_hour * hours, spread))
    level /= 1 - build.loss
    if rng.random() < world.slow_chance:
        level *= 1 + rng.uniform(*world.slow_by)
    stall_chance = world.stall_chance if build.stall_chance is None else build.stall_chance
    times = [level * factor for factor in WARMUP]
    wobble = rng.gauss(0, world.step_cv)
    while len(times) < steps:
        stall = rng.uniform(1.2, 3) if rng.random() < stall_chance else 1
        times.append(level * math.exp(wobble) * stall)
        fresh = rng.gauss(0, world.step_cv * math.sqrt(1 - world.lag_one**2))
        wobble = world.lag_one * wobble + fresh
    return times


def night(
    rng: random.Random,
    world: World,
    build: Candidate = HEALTHY,
    first: str = "baseline",
    earlier: tuple[Night, ...] | list[Night] = (),
    is_tonight: bool = True,
) -> Night:
    """Run pairs in alternating order until `compare` has an answer, as the gate does."""
    nodes = math.exp(rng.gauss(0, world.node_cv)) if world.node_cv else 1
    unusual = world.tonight if is_tonight else CALM
    drawn = zip(world.always(rng, PLACES), unusual(rng, PLACES), strict=True)
    factors = [nodes * a * b for a, b in drawn]
    history = [(each.baseline, each.candidate, each.first) for each in earlier]
    baseline, candidate = [], []
    for pair in range(MOST_PAIRS):
        swapped = (pair + SIDES.index(first)) % 2
        for launches, own, place in (
            (baseline, HEALTHY, 2 * pair + swapped),
            (candidate, build, 2 * pair + 1 - swapped),
        ):
            launches.append(launch(rng, world, own, place, world.steps, factors[place]))
        options = {"first": first, "history": history}
        result = compare(baseline, candidate, world.tolerance, world.known_noise, **options)
        if result.verdict != "inconclusive":
            break
    return Night(result, baseline, candidate, first)


def nights(rng: random.Random, world: World, count: int) -> Iterator[Callable[..., Night]]:
    """Yield for each night a function that runs a candidate, with the nights before as history.

    The history is the gate's own: it grows from nothing, with a healthy candidate each night.
    """
    history: deque[Night] = deque(maxlen=HISTORY)
    for number in range(HISTORY + count):
        run = partial(night, rng, world, first=SIDES[number % 2], earlier=list(history))
        history.append(run(HEALTHY, is_tonight=False))
        if number >= HISTORY:
            yield run


def todays_rule(baseline: list[float], candidate: list[float], tolerance: float = 0.03) -> str:
    """One launch a side, and the ratio of the medians."""
    return "regression" if median(baseline) / median(candidate) < 1 - tolerance else "pass"


def todays_night(rng: random.Random, world: World, build: Candidate = HEALTHY) -> str:
    baseline = launch(rng, world, HEALTHY, 0, TODAY_STEPS)
    return todays_rule(baseline, launch(rng, world, build, 1, TODAY_STEPS), world.tolerance)

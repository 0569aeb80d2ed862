"""Simulated nights for the benchmarks. No figure from here was measured on hardware."""

import math
import random
from dataclasses import dataclass
from statistics import median

from gate.verdict.statistics import Comparison, compare

WARMUP = (8.0, 2.0, 1.2)  # times a steady step
STEP_SECONDS = 30.0
START_SECONDS = 300.0
TODAY_STEPS = 50
TODAY_MINUTES = 60.0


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


@dataclass(frozen=True)
class Candidate:
    loss: float = 0.0  # of throughput
    stall_chance: float | None = None


HEALTHY = Candidate()


@dataclass(frozen=True)
class Night:
    result: Comparison
    baseline: list[list[float]]
    candidate: list[list[float]]

    @property
    def minutes(self) -> float:
        return sum(launch_seconds(len(steps)) for steps in self.baseline + self.candidate) / 60


def launch_seconds(steps: int) -> float:
    return START_SECONDS + steps * STEP_SECONDS


def launch(
    rng: random.Random, world: World, build: Candidate, place: int, steps: int
) -> list[float]:
    """The step times of the night's launch number `place`."""
    hours = place * launch_seconds(steps) / 3600
    level = STEP_SECONDS * math.exp(rng.gauss(world.drift_per_hour * hours, world.launch_cv))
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


def night(rng: random.Random, world: World, build: Candidate = HEALTHY, pairs: int = 5) -> Night:
    """The gate's night: pairs in alternating order until `compare` has an answer."""
    baseline, candidate = [], []
    for pair in range(pairs):
        swapped = pair % 2
        baseline.append(launch(rng, world, HEALTHY, 2 * pair + swapped, world.steps))
        candidate.append(launch(rng, world, build, 2 * pair + 1 - swapped, world.steps))
        result = compare(baseline, candidate, world.tolerance, world.known_noise)
        if result.verdict != "inconclusive":
            break
    return Night(result, baseline, candidate)


def todays_rule(baseline: list[float], candidate: list[float], tolerance: float = 0.03) -> str:
    """One launch a side, and the ratio of the medians."""
    return "regression" if median(baseline) / median(candidate) < 1 - tolerance else "pass"


def todays_night(rng: random.Random, world: World, build: Candidate = HEALTHY) -> str:
    baseline = launch(rng, world, HEALTHY, 0, TODAY_STEPS)
    return todays_rule(baseline, launch(rng, world, build, 1, TODAY_STEPS), world.tolerance)

"""A sweep's cost, false reds and ranking, against as many runs, on simulated clusters.

Both go through the product's own loop. Only the step times are made up, by `simulation.py`.
"""

import argparse
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import fmean

from simulated_runs import plan_of
from simulation import HEALTHY, HISTORY, SIDES, WORLDS, Candidate, World, launch, night

from gate.core.enums import Side
from gate.core.plan import Build, PastLaunches, Rules
from gate.core.records import Allocation, Launch, Step
from gate.verdict.result import conclude
from gate.verdict.samples import from_steps
from gate.verdict.sweep import order_launches
from gate.verdict.variants import RunState

# What the gate knows of the noise: the stated one, and how many earlier nights.
KNOWLEDGE = {"30 nights": (None, HISTORY), "Stated noise": (0.008, 0), "Nothing": (None, 0)}
_SWEEPS_PER_HISTORY = 20
_PLACES = range(100)  # more launches than any of these sweeps takes


def sweep(rng, world, candidates, earlier=()):
    """Run one sweep, and return its result and the number of its launches."""
    names = ["stock", *(f"env:BUILD={n}" for n in range(len(candidates)))]
    history = tuple(
        PastLaunches(scores(each.baseline), scores(each.candidate), Side(each.first))
        for each in earlier
    )
    plan = plan_of(
        builds=tuple(Build((name,), (name,), {"NAME": name}) for name in names),
        rules=Rules(default_noise=world.known_noise, history={"default": history}),
        sweep=True,
        schedule=None,
    )
    state, [recipe] = RunState(plan, [Allocation(1)], []), plan.recipes
    nodes = rng.lognormvariate(0, world.node_cv)
    usual, tonight = world.always(rng, _PLACES), world.tonight(rng, _PLACES)
    for build in order_launches(state, recipe):
        place = len(state.launches)
        factor = nodes * usual[place] * tonight[place]
        times = launch(rng, world, [HEALTHY, *candidates][build], place, world.steps, factor)
        side = Side.CANDIDATE if build else Side.BASELINE
        steps = tuple(Step(number, took) for number, took in enumerate(times, 1))
        state.launches.append(Launch(1, place + 1, recipe.name, side, build, 0, 1, steps=steps))
    return conclude(state), len(state.launches)


def scores(launches):
    return tuple(from_steps(times).score for times in launches)


def measure(case: tuple[str, str], seed: int, count: int) -> str:
    """Simulate so many sweeps of each kind, and return the row of this world and knowledge."""
    name, knowledge = case
    noise, nights = KNOWLEDGE[knowledge]
    world = replace(World(known_noise=noise, node_cv=0.01), **WORLDS[name])
    rng = random.Random(f"{seed} {name} {knowledge}")
    healthy, in_runs, firsts, tuning, caught = [], [], [], [], []
    for number in range(count):
        if number % _SWEEPS_PER_HISTORY == 0:
            earlier = []
            for at in range(nights):
                earlier.append(night(rng, world, HEALTHY, SIDES[at % 2], earlier, False))
        healthy.append(sweep(rng, world, [HEALTHY] * 5, earlier))
        runs = [night(rng, world, HEALTHY, SIDES[at % 2], earlier) for at in range(5)]
        in_runs.append(sum(len(run.baseline) + len(run.candidate) for run in runs))
        settings = [HEALTHY] * 6
        settings[number % 6] = Candidate(loss=-0.03)
        result, launches = sweep(rng, world, settings, earlier)
        firsts.append(result.candidates[0].build == f"env:BUILD={number % 6}")
        tuning.append(launches)
        builds = [HEALTHY] * 5
        builds[number % 5] = Candidate(loss=0.05)
        verdicts = {c.build: c.verdict for c in sweep(rng, world, builds, earlier)[0].candidates}
        caught.append(verdicts[f"env:BUILD={number % 5}"])
    cost = fmean(launches for _, launches in healthy)
    red = fmean(any(c.verdict == "regression" for c in r.candidates) for r, _ in healthy)
    cells = (
        f"{cost:.1f} of {fmean(in_runs):.1f}: {cost / fmean(in_runs):.2f}",
        f"{red:.2%}",
        f"{fmean(firsts):.1%}",
        f"{fmean(tuning):.1f}",
        f"{fmean(verdict == 'regression' for verdict in caught):.1%}",
        f"{fmean(verdict.is_green for verdict in caught):.1%}",
    )
    return f"| {name} | {knowledge} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="the worlds whose names have one of these")
    parser.add_argument("--sweeps", type=int, default=1000, help="of each kind, in each row")
    parser.add_argument("--known", nargs="*", choices=KNOWLEDGE, default=list(KNOWLEDGE))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    names = [name for name in WORLDS if any(word in name for word in options.words or ["Everyday"])]
    cases = [(name, knowledge) for name in names for knowledge in options.known]
    print(
        "| World | Known | Five healthy: launches, of five runs' | Any red "
        "| Six settings: the better is first | Launches | A 5% slowdown among five: red | green |"
    )
    print("|---" * 8 + "|")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(measure, seed=options.seed, count=options.sweeps), cases):
            print(row, flush=True)


if __name__ == "__main__":
    main()

"""The verdict's error rates and cost with a history, on simulated clusters of many kinds.

Each night has the 30 nights before it as its history, node sets that differ by 1%, no stated noise,
and five pairs at most.
"""

import argparse
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import fmean

from simulation import HEALTHY, TODAY_MINUTES, WORLDS, Candidate, World, nights

EVERYDAY = World(known_noise=None, node_cv=0.01)


def measure(name: str, seed: int, count: int) -> str:
    """Simulate so many healthy nights, and half as many slower ones, and return the world's row."""
    world, rng = replace(EVERYDAY, **WORLDS[name]), random.Random(f"{seed} {name}")
    healthy, slower = [], []
    for number, run in enumerate(nights(rng, world, count)):
        healthy.append(run(HEALTHY))
        if number % 4 < 2:
            slower.append(run(Candidate(loss=0.05)))

    def share(runs, *verdicts):
        return fmean(each.result.verdict in verdicts for each in runs)

    covered = [each.result.interval[0] <= 1 <= each.result.interval[1] for each in healthy]
    cells = (
        f"{share(healthy, 'regression'):.2%}",
        f"{share(healthy, 'inconclusive'):.1%}",
        f"{share(slower, 'pass', 'improved'):.1%}",
        f"{share(slower, 'regression'):.1%}",
        f"{fmean(each.minutes for each in healthy) / TODAY_MINUTES:.2f}",
        f"{fmean(covered):.0%}",
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the worlds whose names have one of these")
    parser.add_argument("--nights", type=int, default=4000, help="healthy ones in each world")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    names = [name for name in WORLDS if any(word in name for word in options.words or [""])]
    print(
        "| World | Red, no change | Inconclusive, no change | 5% slowdown is green | is red ",
        end="",
    )
    print("| Node time | Interval covers |\n" + "|---" * 7 + "|")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(measure, seed=options.seed, count=options.nights), names):
            print(row, flush=True)


if __name__ == "__main__":
    main()

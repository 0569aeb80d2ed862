"""The verdict's error rates and cost on simulated nights, beside today's rule.

Today's rule is one launch of 50 steps a side, red where the ratio of the medians is below 0.97.
With GATE_CORPUS set, both rules also judge real repeated launches of one configuration.
"""

import argparse
import csv
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from simulation import HEALTHY, TODAY_MINUTES, Candidate, World, night, todays_night, todays_rule

from gate.verdict.samples import from_steps, learn_noise
from gate.verdict.statistics import compare

WORLDS = {
    "Everyday": World(),
    "Quiet": World(launch_cv=0.002, known_noise=0.002),
    "Noisy": World(launch_cv=0.015, known_noise=0.015),
    "No history": World(known_noise=None),
    "Stated 0.2%, true 1.5%": World(launch_cv=0.015, known_noise=0.002),
}
CPU = World(0.08, 0.08, slow_by=(0.2, 1.0), step_cv=0.2, stall_chance=0.1, tolerance=0.25)
VERDICTS = ("pass", "improved", "inconclusive", "regression")
EVERYDAY_GROUPS = ("rocm-megatron", "torchtitan", "primus")


@dataclass(frozen=True)
class Tally:
    ours: dict[str, float]  # the share of each verdict
    today_red: float
    cost: float  # node time, where today's rule costs 1
    one_pair: float
    coverage: float


def tally(seed: int, world: World, build: Candidate, count: int) -> Tally:
    rng = random.Random(f"{seed} {world} {build}")
    rows = []
    for _ in range(count):
        run = night(rng, world, build)
        low, high = run.result.interval
        red = todays_night(rng, world, build) == "regression"
        rows.append(
            (
                *(run.result.verdict == verdict for verdict in VERDICTS),
                red,
                run.minutes / TODAY_MINUTES,
                len(run.baseline) == 1,
                low <= 1 - build.loss <= high,
            )
        )
    means = [fmean(column) for column in zip(*rows, strict=True)]
    return Tally(dict(zip(VERDICTS, means, strict=False)), *means[len(VERDICTS) :])


def learnt_noise(seed: int, nights: int = 300) -> float | None:
    """What the gate makes of everyday noise from its own runs."""
    rng = random.Random(seed)
    runs = [night(rng, World()) for _ in range(nights)]
    sides = [side for run in runs for side in (run.baseline, run.candidate)]
    groups = [[from_steps(steps).score for steps in side] for side in sides]
    ratios = [new[0] / old[0] for old, new in zip(groups[::2], groups[1::2], strict=True)]
    return learn_noise(groups, ratios=ratios)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def report_targets(seed: int, nights: int) -> None:
    print("Simulated. Today's rule is in brackets.")
    heading(
        *("Noise", "Red, no change", "Inconclusive, no change", "5% loss is red"),
        *("30% stalls pass", "Node time", "Ends after one pair", "Interval covers"),
    )
    row("Target", "0.2%", "1%", "98%", "20%", "0.6", "", "90%")
    learnt = learnt_noise(seed)
    worlds = WORLDS | {f"Everyday, learnt as {learnt:.2%}": World(known_noise=learnt)}
    for name, world in worlds.items():
        count = nights if world == World() else nights // 5
        healthy = tally(seed, world, HEALTHY, count)
        slower = tally(seed, world, Candidate(0.05), count)
        stalling = tally(seed, world, Candidate(stall_chance=0.3), count // 5)
        row(
            name,
            f"{healthy.ours['regression']:.2%} ({healthy.today_red:.1%})",
            f"{healthy.ours['inconclusive']:.2%}",
            f"{slower.ours['regression']:.1%} ({slower.today_red:.1%})",
            f"{stalling.ours['pass'] + stalling.ours['improved']:.1%} "
            f"({1 - stalling.today_red:.0%})",
            f"{healthy.cost:.3f}",
            f"{healthy.one_pair:.0%}",
            f"{healthy.coverage:.0%}",
        )


def report_outcomes(seed: int, nights: int) -> None:
    heading("Candidate", *VERDICTS, "Red today", "Node time", "Interval covers")
    cases = [(f"Loss of {n}%", World(), Candidate(n / 100)) for n in range(1, 6)]
    cases += [("Gain of 5%", World(), Candidate(-0.05))]
    cases += [("CPU, no change", CPU, HEALTHY), ("CPU, loss of 40%", CPU, Candidate(0.4))]
    for name, world, build in cases:
        found = tally(seed, world, build, nights)
        shares = (f"{share:.1%}" for share in (*found.ours.values(), found.today_red))
        row(name, *shares, f"{found.cost:.2f}", f"{found.coverage:.0%}")


def read_groups(corpus: Path) -> dict[str, list[list[float]]]:
    groups = defaultdict(lambda: defaultdict(list))
    with (corpus / "noise" / "steps.csv").open() as file:
        for record in csv.DictReader(file):
            groups[record["group"]][record["launch"]].append(float(record["step_seconds"]))
    return {name: list(launches.values()) for name, launches in groups.items()}


def replay(launches: list[list[float]], noise: float | None) -> str:
    """Deal the launches to the two sides, 12 steps of each, until there is an answer."""
    short = [launch[: World().steps] for launch in launches]
    for pairs in range(1, min(5, len(short) // 2) + 1):
        verdict = compare(short[0 : 2 * pairs : 2], short[1 : 2 * pairs : 2], noise=noise).verdict
        if verdict != "inconclusive":
            break
    return verdict


def report_corpus(seed: int, corpus: Path, deals: int = 200) -> None:
    print("\nReal launches of one configuration, dealt at random. Every red is a false alarm.")
    heading("Groups", "Noise", "Deals", *VERDICTS, "Red today")
    rng = random.Random(seed)
    dealt = defaultdict(list)
    for name, launches in read_groups(corpus).items():
        if len(launches) >= 6:  # enough for three pairs, so that red is possible
            kind = name if name.startswith(EVERYDAY_GROUPS) else "MLPerf"
            dealt[kind] += [rng.sample(launches, len(launches)) for _ in range(deals)]
    for kind, orders in dealt.items():
        today = fmean(todays_rule(*order[:2]) == "regression" for order in orders)
        for noise in (World().known_noise, None):
            verdicts = Counter(replay(order, noise) for order in orders)
            shares = (f"{verdicts[verdict] / len(orders):.2%}" for verdict in VERDICTS)
            row(kind, noise, len(orders), *shares, f"{today:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=10_000, help="for the everyday targets")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    report_targets(options.seed, options.nights)
    report_outcomes(options.seed, options.nights // 10)
    if corpus := os.environ.get("GATE_CORPUS"):
        report_corpus(options.seed, Path(corpus))


if __name__ == "__main__":
    main()

"""How soon the history's alerts find a leak or a shift, and how often they are false.

Each night's ratio and verdict come from `compare` on simulated launches with everyday noise.
With GATE_CORPUS set, it also shows the alerts in a real benchmark history.
"""

import argparse
import csv
import math
import os
import random
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

from simulation import Candidate, World, night

from gate.trends.drift import find_alerts

FLAT_NIGHTS = 60
LEAD_IN = 20
FOLLOWED = 30

# The slowdown on each night of the change, counted from 1, and the target for its median delay.
CHANGES: dict[str, tuple[Callable[[int], float], str]] = {
    "Leak of 0.6% a night": (lambda nights: 1 - 0.994**nights, "7"),
    "Leak of 0.2% a night": (lambda nights: 1 - 0.998**nights, ""),
    "Shift of 2%": (lambda nights: 0.02, "8"),
}


def healthy_ratios(rng: random.Random, nights: int) -> list[float]:
    return [night(rng, World()).result.ratio for _ in range(nights)]


def ever_alerts(ratios: list[float], noise: float | None) -> bool:
    return any(find_alerts(ratios[:nights], noise) for nights in range(1, len(ratios) + 1))


def follow(rng: random.Random, before: list[float], slowdown: Callable[[int], float], noise):
    """Return the nights until red, those until an alert, and the alert's kind at the end."""
    results = [night(rng, World(), Candidate(slowdown(n + 1))).result for n in range(FOLLOWED)]
    ratios = before + [result.ratio for result in results]
    nights = range(1, FOLLOWED + 1)
    red = (n for n in nights if results[n - 1].verdict == "regression")
    alerted = (
        n
        for n in nights
        if any(a.change < 0 for a in find_alerts(ratios[: len(before) + n], noise))
    )
    kinds = "+".join(alert.kind for alert in find_alerts(ratios, noise))
    return next(red, math.inf), next(alerted, math.inf), kinds


def report_changes(rng: random.Random, flat: list[list[float]], noise: float | None) -> None:
    print(
        "\n| Change | Flat nights before | Alerted | Red or alerted | Target | Named at the end |"
    )
    print("|---|---|---|---|---|---|")
    for name, (slowdown, target) in CHANGES.items():
        for lead_in in (LEAD_IN, 0):
            runs = [follow(rng, ratios[:lead_in], slowdown, noise) for ratios in flat]
            alerted = median(alert for _, alert, _ in runs)
            either = median(min(red, alert) for red, alert, _ in runs)
            kind, count = Counter(kind for _, _, kind in runs).most_common(1)[0]
            named = f"{kind}, {count / len(runs):.0%}"
            print(f"| {name} | {lead_in} | {alerted:g} | {either:g} | {target} | {named} |")


def report_speed(rng: random.Random) -> None:
    print()
    for points in (1_000, 10_000, 100_000):
        ratios = [rng.gauss(1 - 0.03 * (n // 100 % 2), 0.01) for n in range(points)]
        started = time.process_time()
        find_alerts(ratios)
        print(f"{points:,} nights with a shift every 100: {time.process_time() - started:.3f} s")


def report_corpus(corpus: Path) -> None:
    with (corpus / "history" / "tigerbeetle.csv").open() as file:
        values = [float(row["value"]) for row in csv.DictReader(file)]
    baseline = median(values[:5])
    print(f"\nTigerBeetle's history ({len(values)} points), against the median of its first five:")
    for alert in find_alerts([value / baseline for value in values]):
        print(f"  {alert.kind} of {alert.change:+.1%} since point {alert.index}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=500, help="flat ones; a tenth get changes")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    flat = [healthy_ratios(rng, FLAT_NIGHTS) for _ in range(options.histories)]
    for noise in (World().known_noise, None):
        share = sum(ever_alerts(ratios, noise) for ratios in flat) / len(flat)
        print(f"Flat histories with an alert on any night, noise={noise}: {share:.1%} (target 5%)")
    report_changes(rng, flat[: max(1, len(flat) // 10)], World().known_noise)
    report_speed(rng)
    if corpus := os.environ.get("GATE_CORPUS"):
        report_corpus(Path(corpus))


if __name__ == "__main__":
    main()

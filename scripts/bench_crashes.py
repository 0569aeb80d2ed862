"""The chance of each verdict where launches crash at random, summed over every sequence."""

import sys
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).parents[1]))

from gate.core.enums import Side
from tests.support.crashes import outcomes

VERDICTS = ("regression", "error", "inconclusive", "pass")
ON_BOTH_SIDES = [(rate, rate) for rate in (0.05, 0.1, 0.15, 0.2, 0.3)]
ON_THE_CANDIDATE = [(0, rate) for rate in (0.1, 0.3, 0.5, 0.8, 1)]


def main() -> None:
    print("| Baseline crashes | Candidate crashes | Red | Error | Inconclusive | Pass |")
    print("|---" * 6 + "|")
    for rates in ON_BOTH_SIDES + ON_THE_CANDIDATE:
        nights = [outcomes(dict(zip(Side, rates, strict=True)), first) for first in Side]
        shares = [f"{fmean(night[verdict] for night in nights):.2%}" for verdict in VERDICTS]
        print(f"| {' | '.join([f'{rate:.0%}' for rate in rates] + shares)} |")


if __name__ == "__main__":
    main()

"""The local cluster's targets: an A/A of PP4 passes, and a real slowdown of FSDP2 is red.

Each run has an empty GATE_HOME, as a new user's first one does. Use an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from statistics import median

CASES = {
    "A/A of PP4": ["llama-3.1-70b-pp4-training"],
    "FSDP2 with TORCH_DISTRIBUTED_DEBUG=DETAIL": [
        "llama-3.1-70b-training",
        "--candidate=env:TORCH_DISTRIBUTED_DEBUG=DETAIL",
    ],
}


def run_once(arguments: list[str]) -> tuple[str, float, float]:
    """The verdict, the ratio and the seconds that the whole command took."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "gate", "run", *arguments, "--cluster=local", "--json"]
        began = time.monotonic()
        done = subprocess.run(
            command, cwd=home, env=os.environ | {"GATE_HOME": home}, capture_output=True
        )
        result = json.loads(done.stdout)
        return result["verdict"], result["variants"][0]["ratio"] or 0, time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    for name, arguments in CASES.items():
        verdicts, ratios, seconds = zip(*(run_once(arguments) for _ in range(runs)), strict=True)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).items())
        print(
            f"{name}: {tally}; ratio {min(ratios):.2f} to {max(ratios):.2f}; "
            f"median {median(seconds):.0f} s, longest {max(seconds):.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()

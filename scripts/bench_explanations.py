"""How often the traces of a real run on the local cluster give the right explanation.

Each run has an empty GATE_HOME. Use an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SLEEPY = Path(__file__).resolve().parents[1] / "tests/support/sleepy"
FSDP2, PP4 = "llama-3.1-70b-training", "llama-3.1-70b-pp4-training"


def sleeping(rank: int) -> list[str]:
    return [f"--candidate=env:PYTHONPATH={SLEEPY}", f"--candidate=env:SLEEP={rank},0.1,0"]


def cases(number: int) -> dict[str, tuple[list[str], str | None]]:
    """Each case's arguments in its n-th run, and how its first explanation must begin."""
    workload, rank = (FSDP2, PP4)[number // 4 % 2], number % 4
    return {
        "DETAIL": ([FSDP2, "--candidate=env:TORCH_DISTRIBUTED_DEBUG=DETAIL"], "collective:"),
        "sleeping": (
            [workload, *sleeping(rank)],
            f"straggler: The other ranks wait for rank {rank} on n{1 + rank // 2},",
        ),
        "A/A": ([workload, "--trace"], None),
    }


def run_once(arguments: list[str], home: Path) -> dict:
    home.mkdir(parents=True)
    command = [sys.executable, "-m", "gate", "run", *arguments, "--cluster=local", "--json"]
    env = os.environ | {"GATE_HOME": str(home)}
    return json.loads(subprocess.run(command, cwd=home, env=env, capture_output=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--case", action="append", choices=list(cases(0)))
    parser.add_argument("--keep", type=Path, help="a new folder for the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for at, name in enumerate(options.case or cases(0)):
            right = 0
            for number in range(options.runs):
                arguments, wanted = cases(number)[name]
                result = run_once(arguments, (options.keep or Path(scratch)) / f"{at}-{number}")
                found = [f"{each['kind']}: {each['summary']}" for each in result["explanation"]]
                is_traced = len(result["diagnosis"]) == 2
                right += is_traced and (found[0].startswith(wanted or "-") if found else not wanted)
                print(f"  {result['verdict']}: {found[0] if found else 'no cause'}", flush=True)
            print(f"{name}: right in {right} of {options.runs}", flush=True)


if __name__ == "__main__":
    main()

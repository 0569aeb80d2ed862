"""How long `gate report` takes as the runs grow. The target is 10 s for 10,000 runs."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from simulated_runs import launches_of, plan_of, store

from gate.store.home import Home

TARGET_RUNS, TARGET_SECONDS = 10_000, 10


def time_report(home, out):
    """Write a report, and return the seconds on the clock and of the CPU."""
    command = [sys.executable, "-m", "gate", "report", "--out", out]
    before = os.times()
    subprocess.run(
        command, env=os.environ | {"GATE_HOME": str(home.path)}, check=True, capture_output=True
    )
    after = os.times()
    return after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[2500, 5000, TARGET_RUNS])
    parser.add_argument("--workloads", type=int, default=10)
    options, made, missed = parser.parse_args(), 0, False
    with tempfile.TemporaryDirectory() as scratch:
        home = Home(Path(scratch, "home"))
        for runs in sorted(options.runs):
            for number in range(made, runs):
                night, workload = divmod(number, options.workloads)
                plan = plan_of(f"workload-{workload}", night, ("BF16", "FP8"))
                store(home, plan, launches_of(plan))
            made, out = runs, Path(scratch, f"report-{runs}")
            seconds, cpu = time_report(home, out)
            sizes = [page.stat().st_size for page in out.iterdir()]
            written = f"{len(sizes)} pages, {sum(sizes) / 1e6:.0f} MB"
            print(f"{runs:6} runs: {seconds:4.1f} s ({cpu:.1f} s of CPU), {written}")
            missed |= runs <= TARGET_RUNS and seconds >= TARGET_SECONDS
    sys.exit(f"the target of {TARGET_SECONDS} s is missed" if missed else 0)


if __name__ == "__main__":
    main()

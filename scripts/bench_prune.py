"""Time `gate prune` as a user starts it, over more and more runs, half of which are old."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gate.store.home import Home, new_run_id

SIZES = (1_000, 10_000)
TARGET_SECONDS = 10.0
FILES = (
    *("plan.json", "result.json", "loop.pyz", "attempt-1/slurm.log"),
    *("attempt-1/01-BF16-baseline/launch.json", "attempt-1/01-BF16-baseline/n1.log"),
)


def add_run(home, number, is_old):
    created = 1.6e9 + number * 3600
    folder = home.folder(new_run_id("bench", created))
    (folder.path / FILES[-1]).parent.mkdir(parents=True)
    for name in FILES:
        (folder.path / name).touch()
    if is_old:
        os.utime(folder.result_file, (created, created))


def time_prune(home, *options):
    command = [sys.executable, "-m", "gate", "prune", *options]
    env = os.environ | {"GATE_HOME": str(home.path)}
    started = time.perf_counter()
    subprocess.run(command, env=env, cwd=home.path, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main():
    print("runs   --dry-run    prune   (seconds)")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            home = Home(Path(folder))
            for number in range(size):
                add_run(home, number, is_old=number < size // 2)
            times = time_prune(home, "--dry-run"), time_prune(home)
            print(f"{size:<8}" + " ".join(f"{each:8.2f}" for each in times))
    met = max(times) < TARGET_SECONDS
    print(f"Target, {TARGET_SECONDS:g} s for {SIZES[-1]} runs: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

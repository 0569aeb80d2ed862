"""Time `gate history` as a user starts it, over more and more runs of one workload."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gate.core.enums import Verdict
from gate.core.records import BuildSummary, Result, Score, VariantResult
from gate.core.rundir import to_document
from gate.store.home import Home, new_run_id

SIZES = (1_000, 10_000, 20_000)
FORMS = ((), ("--json",), ("--csv",))
TARGET_RUNS, TARGET_SECONDS = 10_000, 5.0


def score(speed):
    figures = {"tokens_per_s_per_gpu": speed, "tflops_per_gpu": speed * 0.45, "mfu": 0.27}
    return Score(1, figures | {"step_seconds": 65536 / speed}, scores=(speed,))


def variant(name, chance):
    sides = [chance.gauss(1500, 12) for _ in range(2)]
    scores = [score(speed) for speed in sides]
    ratio = sides[1] / sides[0]
    return VariantResult(
        name, Verdict.PASS, ratio, (ratio - 0.02, ratio + 0.02), *scores, 0.03, "Fine."
    )


def build(number):
    digest = f"sha256:{number:064x}"
    pinned = (f"image:rocm/primus@{digest}", f"lib:{digest}")
    return BuildSummary(f"lib:builds/{number}", " ".join(pinned), pinned, "rocm/primus", digest)


def add_run(home, number, chance):
    """Store a run. All are in one series, which is the most work for the drift detector."""
    created = 1.6e9 + number * 3600
    result = Result(
        run=new_run_id("bench", created),
        workload="bench",
        cluster="local",
        job_id=str(number),
        nodes=tuple(f"n{node}" for node in chance.sample(range(64), 2)),
        verdict=Verdict.PASS,
        variants=(variant("BF16", chance), variant("FP8", chance)),
        created=created,
        fingerprint="f",
        schedule="nightly",
        baseline=build(0),
        candidate=build(number),
    )
    folder = home.folder(result.run)
    folder.path.mkdir(parents=True)
    folder.result_file.write_text(json.dumps(to_document(result), indent=1))


def time_history(home, form):
    command = [sys.executable, "-m", "gate", "history", "bench", *form]
    started = time.perf_counter()
    env = os.environ | {"GATE_HOME": str(home.path)}
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main():
    chance, made, met = random.Random(0), 0, True
    print("runs      text   --json    --csv   (seconds, best of 3)")
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        for size in SIZES:
            for number in range(made, size):
                add_run(home, number, chance)
            made = size
            times = [min(time_history(home, form) for _ in range(3)) for form in FORMS]
            print(f"{size:<6}" + " ".join(f"{each:8.2f}" for each in times))
            met &= size != TARGET_RUNS or max(times) < TARGET_SECONDS
    print(f"Target, {TARGET_SECONDS:g} s for {TARGET_RUNS} runs: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

"""What a launch's output costs the loop (target: under 3 CPU s and 100 MB) and the trainer.

    python scripts/bench_output.py [--nodes 44] [SCENE ...]

The loop's code and the agents are the product's. The trainers are scripts, and a stand-in for srun
starts the agents, all on this machine. Each scene has a process of its own, which is the loop: its
CPU time is that of one launch with its judging, and its memory is the process's peak so far, the
benchmark's own imports included.
"""

import argparse
import os
import random
import resource
import string
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import redirect_stderr
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from gate.core.enums import Side
from tests.support.many_nodes import Job, stand_in_srun

CPU_SECONDS, MEGABYTES = 3, 100
HELD_SECONDS = 1  # a trainer that takes longer to print its burst has been held up
BURST_MEGABYTES, STALL_SECONDS = 10, 15
STEPS = "for n in {1..12}; do step $n; done"
# The pause lets a stall begin.
BURST = (
    'step 1; touch "$STATE/started"; sleep 1; began=$EPOCHREALTIME; cat "$STATE/text-0"; '
    'echo $began $EPOCHREALTIME >"$STATE/times"; for n in {2..12}; do step $n; done'
)


def write_distinct_lines(file, megabytes):
    """Writes lines that differ in their words, so that none can be folded."""
    rng = random.Random(file.name)
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(5000)]
    with file.open("w") as text:
        while text.tell() < megabytes * 1_000_000:
            text.writelines(f"INFO {' '.join(rng.choices(words, k=10))}\n" for _ in range(100))


def launch(job, side=Side.BASELINE):
    """Runs a launch, and returns the loop's CPU seconds and peak megabytes."""
    began = time.process_time()
    done = job.launch(side)
    assert done.counts, done.failure
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.process_time() - began, peak


def show(what, figures, met=True):
    print(f"{what:52}{figures}{'' if met else '  MISSED'}", flush=True)
    return met


def many_nodes(root, nodes):
    for rank in range(nodes):
        write_distinct_lines(root / f"state/text-{rank}", 1)
    job = Job(root, nodes, f'cat "$STATE/text-$NODE_RANK"; {STEPS}')
    met = []
    for number, side in enumerate(Side, 1):
        seconds, peak = launch(job, side)
        assert job.log(f"n{nodes}").stat().st_size > 1_000_000
        what = f"{nodes} nodes print 1 MB each, launch {number}"
        figures = f"loop {seconds:.2f} s, {peak:.0f} MB"
        met.append(show(what, figures, seconds < CPU_SECONDS and peak < MEGABYTES))
    return all(met)


def burst(root, nodes, what="nothing stalls"):
    write_distinct_lines(root / "state/text-0", BURST_MEGABYTES)
    job = Job(root, 1, BURST)
    seconds, peak = launch(job)
    assert job.log("n1").stat().st_size > BURST_MEGABYTES * 1_000_000
    began, ended = map(float, (job.state / "times").read_text().replace(",", ".").split())
    figures = f"loop {seconds:.2f} s, {peak:.0f} MB; printed in {ended - began:.2f} s"
    return show(f"a burst of {BURST_MEGABYTES} MB, {what}", figures, ended - began < HELD_SECONDS)


def stalled_srun(root, nodes):
    def stall():
        while not (root / "state/started").exists():
            time.sleep(0.01)
        (root / "state/stall").touch()
        time.sleep(STALL_SECONDS)
        (root / "state/stall").unlink()

    threading.Thread(target=stall, daemon=True).start()
    return burst(root, nodes, f"srun stalls for {STALL_SECONDS} s")


def stalled_storage(root, nodes):
    stalls = [STALL_SECONDS]

    def stall(descriptor):
        if stalls and (root / "state/started").exists():
            time.sleep(stalls.pop())

    os.fsync = stall  # the loop calls it for the first step's progress
    return burst(root, nodes, f"a write of the loop's takes {STALL_SECONDS} s")


def long_run(root, nodes):
    for steps in (2000, 8000):
        script = f"for n in {{1..{steps}}}; do step $n {steps}; ((n % 40)) || sleep 0.1; done"
        job = Job(root / str(steps), 4, script, launcher={"steps": steps})
        seconds, peak = launch(job)
        show(f"4 nodes print {steps} steps each", f"loop {seconds:.2f} s, {peak:.0f} MB")
    return True


SCENES = {f.__name__: f for f in (many_nodes, burst, stalled_srun, stalled_storage, long_run)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="*", metavar="SCENE", help=", ".join(SCENES))
    parser.add_argument("--nodes", type=int, default=44)
    options = parser.parse_args()
    if unknown := set(options.scenes) - set(SCENES):
        parser.error(f"no scene {', '.join(sorted(unknown))}")
    if len(options.scenes) != 1:
        command = [sys.executable, __file__, f"--nodes={options.nodes}"]
        statuses = [subprocess.call([*command, scene]) for scene in options.scenes or SCENES]
        return any(statuses)
    with tempfile.TemporaryDirectory() as folder, stand_in_srun(Path(folder)):
        root = Path(folder)
        with (root / "job.log").open("w") as calls, redirect_stderr(calls):
            return not SCENES[options.scenes[0]](root, options.nodes)


if __name__ == "__main__":
    sys.exit(main())

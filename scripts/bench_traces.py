"""Time and memory of `gate explain` on one large trace, start-up included.

    python scripts/bench_traces.py [--megabytes 500] [--like TRACE]

The trace repeats the events of a real one, or else made-up ones in Kineto's form and usual mix.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def made_up_step() -> list[dict]:
    """For each kernel: four operators, its launch, and the two ends of the arrow between them."""
    place = {"ph": "X", "cat": "", "name": "", "pid": 7, "tid": 7}
    events = [{**place, "cat": "user_annotation", "name": "ProfilerStep#", "ts": 0, "dur": 3e5}]
    for number in range(3000):
        start, ids = number * 100.125, {"External id": number, "correlation": number + 1}
        shapes = {"Input Dims": [[8192, 8192], [8192, 28672], []], "Input type": ["float"] * 3}
        args = {"External id": number, "Ev Idx": number, "Input Strides": [[1]] * 3, **shapes}
        for depth, name in enumerate(("linear", "matmul", "mm", "empty")):
            times = {"ts": start + depth, "dur": 50.5 - 2 * depth}
            events.append(
                {**place, "cat": "cpu_op", "name": f"aten::{name}", **times, "args": args}
            )
        times = {"ts": start + 9, "dur": 80.25}
        events.append({**place, "cat": "cuda_runtime", "name": "hipLaunch", **times, "args": ids})
        name = f"Cijk_Alik_Bljk_MT{number % 40}" + "_SN_LDSB1" * 30
        if number % 50 == 0:
            name, ids = "ncclDevKernel_Generic", {**ids, "Collective name": "allreduce"}
        events.append({**place, "pid": 0, "cat": "kernel", "name": name, **times, "args": ids})
        events += [{**place, "ph": end, "cat": "ac2g", "id": number, "ts": start} for end in "sf"]
    return events


def write_trace(file: Path, events: list[dict], megabytes: int) -> None:
    """Write the events again and again, each time later and with new ids."""
    times = [event["ts"] for event in events if "dur" in event]
    period, count = max(times) - min(times) + 1e3, 0
    with file.open("w") as trace:
        trace.write('{"schemaVersion": 1, "traceEvents": [\n')
        while trace.tell() < megabytes * 1e6:
            for event in events:
                event["ts"] = round(event.get("ts", 0) + period, 3)
                if event.get("name", "").startswith("ProfilerStep#"):
                    event["name"] = f"ProfilerStep#{(count := count + 1)}"
                if "correlation" in event.get("args", ()):
                    event["args"] = {
                        **event["args"],
                        "correlation": event["args"]["correlation"] + 10**6,
                    }
                trace.write(json.dumps(event) + ",\n")
        trace.write('{"ph": "i", "name": "Record Window End", "ts": 0}]}\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--like", type=Path, help="a gzipped trace of PyTorch's")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        like = options.like and json.loads(gzip.decompress(options.like.read_bytes()))
        write_trace(
            options.write, like["traceEvents"] if like else made_up_step(), options.megabytes
        )
        return
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "trace.json")
        # By another process: a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, *sys.argv, f"--write={file}"], check=True)
        command = [sys.executable, "-m", "gate", "explain", f"--candidate={file}", "--json"]
        began = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            (rank,) = json.load(child.stdout)["candidate"]["ranks"]
            usage = os.wait4(child.pid, 0)[2]
        print(
            f"{file.stat().st_size / 1e6:.0f} MB, {rank['steps']} steps: "
            f"{time.monotonic() - began:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
            f"{usage.ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    main()

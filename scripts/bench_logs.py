"""Time and memory of reading a log flooded with warnings, beside a plain loop of three patterns.

    python scripts/bench_logs.py [--megabytes 400] [--flood NAME ...]

Each measurement is a process of its own. Times are CPU seconds, start-up included.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS = 20
STEP = (
    " iteration {:8}/      20 | consumed samples: 8 | elapsed time per iteration (ms): 450.8 |"
    " throughput per GPU (TFLOP/s/GPU): 682.3 | global batch size: 8 | lm loss: 8.7E+00 |\n"
)
STAMP = "[rank{rank}]:[W822 10:{minute:02}:{second:02}.{fraction:09} comm.cpp:412] "
FLOODS = {
    "identical": ["UserWarning: this call is deprecated and goes away in the next release\n"],
    "stamped": [STAMP + "Warning: the stream of this node does not match its producer's\n"],
    "alarming": [
        STAMP + "Warning: error 11 on iteration {fraction}, timeout raised, loss may be nan\n",
        "n1:{fraction}:77 [{rank}] NCCL WARN retry after error at 0x{fraction:x}, step: {second}\n",
        STAMP + "WARNING /opt/megatron/core/amax.py: RuntimeError: out of memory, falling back\n",
    ],
    "failing": [STAMP + "Watchdog caught collective operation timeout: SeqNum={fraction}\n"],
    "one-line": ["Warning: this one never ends its line. "],
}


def megabyte(flood: str) -> bytes:
    rng = random.Random(0)
    lines, size = [], 0
    while size < 1_000_000:
        line = rng.choice(FLOODS[flood]).format(
            rank=rng.randrange(16),
            minute=rng.randrange(60),
            second=rng.randrange(60),
            fraction=rng.randrange(10**9),
        )
        lines.append(line)
        size += len(line)
    return "".join(lines).encode()


def write_log(file, flood: str, megabytes: int) -> None:
    block = megabyte(flood)
    for step in range(1, STEPS + 1):
        for _ in range(megabytes // STEPS):
            file.write(block)
        file.write(STEP.format(step).encode())


def run_plain_loop(path: Path) -> int:
    step = re.compile(r"iteration +(\d+)/ *\d+")
    memory = re.compile(r"out of memory")
    timeout = re.compile(r"Watchdog caught")
    steps = 0
    with path.open(errors="replace") as file:
        for line in file:
            steps += len(step.findall(line)) if step.search(line) else 0
            memory.search(line)
            timeout.search(line)
    return steps


def read(path: Path) -> int:
    from gate.logs.reader import read_logs

    reading = read_logs([path])
    assert reading.failure is None, reading.failure
    return len(reading.steps)


def deduplicate(path: Path) -> int:
    from gate.logs.base import read_chunks
    from gate.logs.dedup import DedupedLog

    saved = path.with_suffix(".saved")
    log = DedupedLog(saved, cap_bytes=64 << 20)
    for chunk in read_chunks(path):
        log.write(chunk)
    log.close()
    return read(saved)


TASKS = {"plain": run_plain_loop, "read": read, "deduplicate": deduplicate}


def start(task: str, path: str, **options) -> subprocess.Popen:
    return subprocess.Popen([sys.executable, __file__, "--task", task, path], **options)


def wait_for_cost(process: subprocess.Popen) -> str:
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args} failed")
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss / 1024:.0f} MB"


def measure(flood: str, megabytes: int, folder: Path) -> list[str]:
    path = folder / "flood.log"
    with path.open("wb") as file:
        write_log(file, flood, megabytes)
    cells = [wait_for_cost(start(task, str(path))) for task in TASKS]
    cells.append(f"{path.with_suffix('.saved').stat().st_size / 1000:.0f} kB")
    tenfold = start("read", "/dev/stdin", stdin=subprocess.PIPE)  # a pipe spares the disk
    with tenfold.stdin:
        write_log(tenfold.stdin, flood, 10 * megabytes)
    return [flood, *cells, wait_for_cost(tenfold)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400)
    parser.add_argument("--flood", nargs="+", choices=FLOODS, default=list(FLOODS))
    parser.add_argument("--task", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task:
        task, path = arguments.task
        steps = TASKS[task](Path(path))
        sys.exit(0 if steps == STEPS else f"{task} found {steps} of {STEPS} steps")
    print(
        "| Flood | Plain loop | Reader | De-duplication | Saved size | Reader, ten times the size |"
    )
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for flood in arguments.flood:
            print(
                "|", " | ".join(measure(flood, arguments.megabytes, Path(folder))), "|", flush=True
            )


if __name__ == "__main__":
    main()

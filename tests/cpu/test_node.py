import subprocess
import sys

PROGRAM = """
import signal, sys
from gate.cpu.node import run_ranks
sys.exit(run_ranks(range(2), lambda rank: {train}))
"""


def node(train):
    command = [sys.executable, "-c", PROGRAM.format(train=train)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_failing_rank_ends_the_node():
    process = node("sys.exit(7) if rank else signal.pause()")
    output, _ = process.communicate(timeout=30)
    assert (process.returncode, output) == (1, "rank 1 failed with exitcode 7\n")


def test_ranks_do_not_outlive_a_killed_node():
    process = node("(print(rank, end='\\n', flush=True), signal.pause())")
    assert process.stdout.readline()
    process.kill()
    process.communicate(timeout=30)  # The pipe ends only when no rank holds it.
    assert process.returncode == -9

"""The gate's own time between two launches (target: under 1 s), and `gate list` (under 0.4 s).

    python scripts/bench_overhead.py [--pairs 5] [--python /usr/bin/python3]

A gap runs from the last node's last output in one launch to the last node's start in the next, by
the scripted trainer's own clock, on the local cluster. All its nodes share this machine's cores.
"""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.workspace import Workspace

STAMPS = (
    'echo $EPOCHREALTIME >>"$STATE/start-$NODE_RANK"; '
    """trap 'echo $EPOCHREALTIME >>"$STATE/end-$NODE_RANK"' EXIT"""
)


def latest(space, event):
    """For each launch, when that event came on the last node."""
    by_node = [map(float, file.read_text().split()) for file in space.state.glob(f"{event}-*")]
    return [max(times) for times in zip(*by_node, strict=True)]


def gaps(space, nodes, options):
    space.site({"python": options.python})
    env = {"AT_START": STAMPS, "LC_ALL": "C"}
    space.workload(required_nodes=nodes, noise=0.5, max_pairs=options.pairs, env=env)
    done = space.run()
    assert done.json["verdict"] == "inconclusive", done.text
    ends, starts = latest(space, "end")[:-1], latest(space, "start")[1:]
    return [start - end for end, start in zip(ends, starts, strict=True)]


def listing(space):
    began = time.perf_counter()
    assert space.gate("list").status == 0
    return time.perf_counter() - began


def report(what, target, measure):
    with tempfile.TemporaryDirectory() as folder, closing(Workspace(Path(folder))) as space:
        seconds = measure(space)
    met = median(seconds) < target
    figures = f"median {median(seconds):.2f} s, worst {max(seconds):.2f} s of {len(seconds)}"
    print(f"{what:28}{figures}; target {target:g} s {'met' if met else 'MISSED'}")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--python", default=sys.executable, help="the nodes' Python")
    options = parser.parse_args()
    met = [
        report("between launches, 2 nodes", 1, lambda space: gaps(space, 2, options)),
        report("between launches, 4 nodes", 1, lambda space: gaps(space, 4, options)),
        report("gate list", 0.4, lambda space: [listing(space) for _ in range(9)]),
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())

"""One node's place in a launch, and the processes of its ranks."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess


@dataclass(frozen=True)
class Node:
    index: int
    count: int
    ranks_per_node: int
    master_address: str
    master_port: int

    @property
    def world_size(self) -> int:
        return self.count * self.ranks_per_node

    @property
    def ranks(self) -> range:
        return range(self.index * self.ranks_per_node, (self.index + 1) * self.ranks_per_node)


def this_node() -> Node:
    """Read this node's place in the launch from the environment."""
    return Node(
        index=int(os.environ["NODE_RANK"]),
        count=int(os.environ["NNODES"]),
        ranks_per_node=int(os.environ["GPUS_PER_NODE"]),
        master_address=os.environ["MASTER_ADDR"],
        master_port=int(os.environ["MASTER_PORT"]),
    )


def share_cores() -> None:
    """Prepare for more ranks than cores. Call it before the first thread starts."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    # Gloo's socket thread spins on a lock; it must not preempt the thread that holds it.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def run_ranks(ranks: range, train: Callable[[int], None]) -> int:
    """Fork a process for each rank, and return 0, or 1 as soon as one of them fails."""

    def run_rank(rank: int) -> None:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        train(rank)

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run_rank, args=(rank,), name=f"rank {rank}") for rank in ranks]
    try:
        for process in processes:
            process.start()
        running: dict[object, BaseProcess] = {process.sentinel: process for process in processes}
        while running:
            ended = running.pop(wait([process.sentinel for process in running.values()])[0])
            ended.join()
            if ended.exitcode:
                print(f"{ended.name} failed with exitcode {ended.exitcode}", file=sys.stderr)
                return 1
        return 0
    finally:
        for survivor in fork.active_children():
            survivor.kill()
            survivor.join()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

"""With this folder on PYTHONPATH, SLEEP=RANK,SECONDS,STEP makes a rank of a CPU trainer sleep.

It does so before that step, counted from 0, and before each later one.
"""

import multiprocessing
import os
import time

from gate.cpu import recipe

rank, seconds, first_step = os.environ["SLEEP"].split(",")
mock_batch = recipe.mock_batch


def sleepy_batch(shape, step, rows):
    if multiprocessing.current_process().name == f"rank {rank}" and step >= int(first_step):
        time.sleep(float(seconds))
    return mock_batch(shape, step, rows)


recipe.mock_batch = sleepy_batch

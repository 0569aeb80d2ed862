"""The start of `loop.pyz`: `job RUN_FOLDER ATTEMPT` in the batch script, `node` under srun.

`gate doctor` has the same two roles: `doctor FOLDER` and `doctor-node FOLDER`.
"""

import sys
from pathlib import Path


def main() -> None:
    # Each role imports only its own code: an agent starts for every launch.
    if sys.argv[1] == "node":
        from gate.job.agent import serve

        serve()
    elif sys.argv[1] == "doctor":
        from gate.job.doctor import run_job

        run_job(Path(sys.argv[2]))
    elif sys.argv[1] == "doctor-node":
        from gate.job.doctor import examine

        examine(Path(sys.argv[2]))
    else:
        from gate.core.rundir import RunFolder
        from gate.job.loop import run_attempt

        run_attempt(RunFolder(Path(sys.argv[2])), int(sys.argv[3]))

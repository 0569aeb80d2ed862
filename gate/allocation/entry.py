"""The start of `loop.pyz`: `job RUN_FOLDER ATTEMPT` in the batch script, `node` under srun."""

import sys
from pathlib import Path


def main() -> None:
    # Each role imports only its own code: an agent starts for every launch.
    if sys.argv[1] == "node":
        from gate.allocation.node.agent import serve

        serve()
    else:
        from gate.allocation.loop import run_attempt
        from gate.model.folder import RunFolder

        run_attempt(RunFolder(Path(sys.argv[2])), int(sys.argv[3]))

"""The start of `loop.pyz`, whose first argument is the process's role.

    job RUN_FOLDER ATTEMPT    the batch script of a run
    doctor FOLDER             the batch script of `gate doctor`
    node                      an agent, under srun

Each role imports only its own code, since an agent starts for every launch.
"""

import sys
from importlib import import_module

_MODULES = {"job": "main", "doctor": "doctor", "node": "agent"}

if __name__ == "__main__":
    import_module(f"gate.job.{_MODULES[sys.argv[1]]}").main(*sys.argv[2:])

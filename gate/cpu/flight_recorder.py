"""Gives gloo the pipe through which PyTorch's flight recorder is asked for a dump.

PyTorch makes that pipe only for NCCL and RCCL. This one has the same name, and the same effect.
"""

import os
import threading
from pathlib import Path

from torch._C import _distributed_c10d as c10d


def serve_dumps(rank: int) -> None:
    """Start a thread that writes this rank's dump whenever a byte comes through its pipe."""
    pipe, dump = map(os.environ.get, ("TORCH_NCCL_DEBUG_INFO_PIPE_FILE", "TORCH_FR_DUMP_TEMP_FILE"))
    if not pipe or not dump:
        return
    os.mkfifo(f"{pipe}{rank}.pipe")
    requests = os.open(f"{pipe}{rank}.pipe", os.O_RDWR)  # so that it never reads as ended

    def serve() -> None:
        while os.read(requests, 1024):
            # Stack traces would take seconds.
            content = c10d._dump_fr_trace(includeStackTraces=False)  # type: ignore[attr-defined]
            Path(f"{dump}{rank}").write_bytes(content)

    threading.Thread(target=serve, daemon=True).start()

"""Time that stands still while Slurm has the job suspended, so that no deadline passes then."""

import time

_LONGEST_TICK = 2.0


class WorkingClock:
    """It must be read at least once a second."""

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._seconds = 0.0

    def now(self) -> float:
        read_at = time.monotonic()
        self._seconds += min(read_at - self._read_at, _LONGEST_TICK)
        self._read_at = read_at
        return self._seconds

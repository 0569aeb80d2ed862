"""Time that stands still while Slurm has the job suspended, so that no deadline passes then."""

import time

_LONGEST_TICK = 2.0


class WorkingClock:
    """It must be read at least once a second."""

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._seconds = 0.0
        self.longest_gap = 0.0  # between two readings

    def now(self) -> float:
        read_at = time.monotonic()
        self._seconds += min(read_at - self._read_at, _LONGEST_TICK)
        self.longest_gap = max(self.longest_gap, read_at - self._read_at)
        self._read_at = read_at
        return self._seconds

"""Unions of time intervals. Streams overlap, so the time that they take is never a sum."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, chain
from operator import sub


class Intervals:
    """Many intervals in little memory, in any order."""

    def __init__(self) -> None:
        self.starts, self.ends = array("d"), array("d")

    def add(self, start: float, end: float) -> None:
        self.starts.append(start)
        self.ends.append(end)


class Union:
    """The time that any of some intervals covers."""

    def __init__(self, parts: Iterable[Intervals]) -> None:
        parts = list(parts)
        # Sorted apart, the starts and the ends still cover the same time.
        starts = array("d", sorted(chain.from_iterable(part.starts for part in parts)))
        ends = array("d", sorted(chain.from_iterable(part.ends for part in parts)))
        self.merged = merged = Intervals()
        for start, end in zip(starts, ends):
            if merged.ends and start <= merged.ends[-1]:
                merged.ends[-1] = end
            else:
                merged.add(start, end)
        self._before = array("d", accumulate(map(sub, merged.ends, merged.starts), initial=0))

    @property
    def length(self) -> float:
        return float(self._before[-1])

    @property
    def span(self) -> float:
        """The time from the first start to the last end."""
        return self.merged.ends[-1] - self.merged.starts[0] if self.merged.ends else 0

    def uncovered(self, start: float, end: float) -> float:
        """Return how much of an interval lies outside the union."""
        return max(0, end - start - self._covered_until(end) + self._covered_until(start))

    def _covered_until(self, time: float) -> float:
        count = bisect_right(self.merged.starts, time)
        return self._before[count] - max(0, self.merged.ends[count - 1] - time) if count else 0

"""Decides when a launch is hung."""

from __future__ import annotations

import math
from collections import deque
from statistics import median

from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.plan import Plan
from gate.core.records import Cause, Reading
from gate.verdict.launch_check import has_steps, last_step

_STALL_STEPS = 10  # a launch is hung after this many usual step times with no step
_WARM_STEPS = 3  # with fewer, the median is that of compiling
_RECENT_GAPS = 100


class Watchdog:
    """Times a launch's progress. It goes by steps, not by output: a hung job can be chatty.

    A log has either steps (training) or points (a bandwidth, a serving figure). Times are seconds
    since the launch started on all nodes.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._records = 0
        self._progress_at = 0.0
        self._gaps: deque[float] = deque(maxlen=_RECENT_GAPS)

    def find_hang(
        self, reading: Reading, now: float, all_printed: bool = False, records: int = 0
    ) -> Cause | None:
        """Note any progress in the log, and return a cause if there has been none for too long.

        With `all_printed`, the figures are complete, and the nodes that gave them have exited.
        Where the reading has only the recent steps and points, `records` counts them all.
        """
        records = records or len(reading.steps) + len(reading.points)
        if records > self._records:
            if self._records:
                self._gaps.append(now - self._progress_at)
            self._records, self._progress_at = records, now
        if has_steps(self._plan.launcher.log_format):
            limit, where = self._step_limit(reading)
        elif all_printed:
            limit, where = self._teardown_limit()
        else:
            limit, where = self._point_limit(reading, now)
        return Cause(CauseKind.HANG, f"hung {where}") if now - self._progress_at > limit else None

    # Each of these returns the seconds allowed with no progress, and the words for passing them.

    def _step_limit(self, reading: Reading) -> tuple[float, str]:
        deadlines = self._plan.deadlines
        if not reading.steps:
            startup = deadlines.startup
            return startup, f"at start-up: no step in {format_duration(startup)}"
        reached = reading.steps[-1].step
        last = max(last_step(self._plan.launcher, reading) or 0, reading.final_step or 0)
        if last and reached >= last:
            return self._teardown_limit()
        # A log need not print every step, so the time between its records counts too.
        printed = [step.seconds for step in reading.steps if step.seconds]
        allowed = _STALL_STEPS * max(median(printed or [0]), median(self._gaps or [0]))
        if len(reading.steps) < _WARM_STEPS:
            allowed = min(allowed, deadlines.startup)
        limit = deadlines.stall or max(allowed, deadlines.stall_floor)
        return limit, f"after step {reached}: no further step in {format_duration(limit)}"

    def _teardown_limit(self) -> tuple[float, str]:
        teardown = self._plan.deadlines.teardown
        return teardown, f"at teardown, for {format_duration(teardown)}"

    def _point_limit(self, reading: Reading, now: float) -> tuple[float, str]:
        deadlines, launcher = self._plan.deadlines, self._plan.launcher
        if deadlines.launch and now > deadlines.launch:
            return -1, f"and had not ended after {format_duration(deadlines.launch)}"
        if not reading.points and any(metric.watched for metric in launcher.metrics):
            return (
                deadlines.startup,
                f"at start-up: no figure in {format_duration(deadlines.startup)}",
            )
        # With `steps`, an own metric must keep coming until the last. Others may have long pauses.
        reached = max((point.step or 0 for point in reading.points), default=0)
        if not deadlines.stall and _WARM_STEPS <= reached < (launcher.steps or 0):
            limit = max(_STALL_STEPS * median(self._gaps or [0]), deadlines.stall_floor)
            return limit, f"after step {reached}: no further figure in {format_duration(limit)}"
        if reading.points and deadlines.stall:
            return deadlines.stall, f"with no further figure in {format_duration(deadlines.stall)}"
        return math.inf, ""

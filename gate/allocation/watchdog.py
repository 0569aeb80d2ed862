"""Decides when a launch is hung. It goes by steps, not by output: a hung job can be chatty."""

from __future__ import annotations

import math
from statistics import median

from gate.judging.assessment import has_steps, last_step
from gate.model.durations import spoken
from gate.model.launch import Cause
from gate.model.plan import Plan
from gate.model.reading import Reading

_STALL_STEPS = 10
_WARM_STEPS = 3  # with fewer, the median is that of compiling


class Watchdog:
    """Times are seconds since the launch started on all nodes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._records = 0
        self._progress_at = 0.0
        self._gaps: list[float] = []

    def hang(self, reading: Reading, now: float, all_printed: bool = False) -> Cause | None:
        """`all_printed`: the figures are complete, and the nodes that gave them have exited."""
        records = len(reading.steps) + len(reading.points)
        if records > self._records:
            self._gaps += [now - self._progress_at] if self._records else []
            self._records, self._progress_at = records, now
        if has_steps(self._plan.launcher.log_format):
            limit, doing = self._step_limit(reading)
        else:
            limit, doing = (
                self._teardown_limit() if all_printed else self._point_limit(reading, now)
            )
        if now - self._progress_at <= limit:
            return None
        return Cause("hang", f"hung {doing}")

    def _step_limit(self, reading: Reading) -> tuple[float, str]:
        deadlines = self._plan.deadlines
        if not reading.steps:
            return deadlines.startup, f"at start-up: no step in {spoken(deadlines.startup)}"
        # A log need not print every step, so the time between its records counts too.
        printed = [step.seconds for step in reading.steps if step.seconds]
        usual = max(median(printed or [0]), median(self._gaps or [0]))
        allowed = _STALL_STEPS * usual
        if len(reading.steps) < _WARM_STEPS:
            allowed = min(allowed, deadlines.startup)
        limit = deadlines.stall or max(allowed, deadlines.stall_floor)
        reached = reading.steps[-1].step
        last = max(last_step(self._plan.launcher, reading) or 0, reading.final_step or 0)
        if last and reached >= last:
            return self._teardown_limit()
        return limit, f"after step {reached}: no further step in {spoken(limit)}"

    def _teardown_limit(self) -> tuple[float, str]:
        teardown = self._plan.deadlines.teardown
        return teardown, f"at teardown, for {spoken(teardown)}"

    def _point_limit(self, reading: Reading, now: float) -> tuple[float, str]:
        deadlines = self._plan.deadlines
        if deadlines.launch and now > deadlines.launch:
            return -1, f"and had not ended after {spoken(deadlines.launch)}"
        if reading.points and deadlines.stall:
            return deadlines.stall, f"with no further figure in {spoken(deadlines.stall)}"
        return math.inf, ""

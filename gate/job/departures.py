"""Judges the nodes whose command exits with status 0 while the work is not done.

Some scripts exit 0 whatever happens, and the other nodes then wait for the one that left. In other
scripts one node does all the work, perhaps after a long silence, and the rest rightly leave at
once. Nothing in the exit tells the two apart, so the more else is known, the shorter the wait.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from gate.core.durations import format_duration
from gate.core.enums import CauseKind
from gate.core.plan import DEFAULT_STEPS, Plan
from gate.core.records import Cause, Launch, Reading
from gate.logs.failures import COMPLAINT
from gate.verdict.launch_check import has_steps, last_step

_MOMENT = 2.0  # seconds; the nodes' reports come in no strict order
_SURE_SECONDS, _SURE_SHARE = 30, 0.1  # the wait for a first step without a node that is needed
_DOUBTFUL_SHARE = 0.25  # of the limit


@dataclass
class Roles:
    """What this job's earlier launches of one recipe have shown of its nodes."""

    needed: set[str] = field(default_factory=set)  # they printed figures, or stayed for them all
    spare: set[str] = field(default_factory=set)  # the work went on without them
    # With the index of a build: once they had left, its launch sat out the whole limit.
    awaited: set[tuple[int, str]] = field(default_factory=set)


class Departures:
    """The nodes that have left one launch. Times are seconds since it started on all nodes."""

    def __init__(self, plan: Plan, launch: Launch, roles: Roles) -> None:
        self._plan, self._build, self._roles = plan, launch.build, roles
        self._has_steps = has_steps(plan.launcher.log_format)
        # A framework's layout spans all the nodes, and this proof wants each on the fabric.
        layout = plan.recipe_named(launch.recipe).layout
        self._needs_all = bool(layout) or "transport" in plan.rules.proofs
        self._left_at: dict[str, float] = {}
        self._last_lines: dict[str, tuple[str, ...]] = {}
        self._first_progress_at = math.inf
        self._progress_at = -math.inf

    def note_exit(self, node: str, now: float) -> None:
        """Note that the node's command has exited with status 0."""
        self._left_at.setdefault(node, now)

    def note_last_lines(self, node: str, lines: tuple[str, ...]) -> None:
        """Note that the node's output has been read to its end, which may hold the figures."""
        self._last_lines[node] = lines

    def note_rendezvous(self) -> None:
        """Note that a node runs a launcher which waits for all the others."""
        self._needs_all = True

    def is_in_doubt(self, reading: Reading) -> bool:
        """Tell whether a node has left before any figure, and nothing says that it is needed."""
        started = reading.steps or reading.points
        return not started and not all(map(self._is_needed, self._suspects(reading)))

    def note_progress(self, now: float) -> None:
        self._first_progress_at, self._progress_at = min(self._first_progress_at, now), now

    def find_desertion(self, reading: Reading, now: float) -> Cause | None:
        """Return a cause once it is clear that the figures will not come without a node."""
        for node in self._suspects(reading):
            patience = self._patience(node, reading)
            if now - max(self._left_at[node], self._progress_at) > patience:
                message = (
                    f"exited with status 0 on {node} {self._when(reading)}, "
                    f"and the other nodes gave none in the next {format_duration(patience)}"
                )
                return Cause(CauseKind.STOPPED_EARLY, message, node, self._last_lines[node])
        return None

    def explain_hang(self, hang: Cause, reading: Reading, waiting: Sequence[str]) -> Cause:
        """Name a node in the hang: the one that left, or else the only one that waits."""
        suspects = self._suspects(reading)
        # Where most nodes leave with nothing against them, that is how the script works.
        if suspects and (len(suspects) <= len(waiting) or self._weight(suspects[0])):
            self._roles.awaited.update((self._build, node) for node in suspects)
            node = suspects[0]
            message = f"{hang.message}, after {node} had left with status 0"
            return Cause(hang.kind, message, node, self._last_lines[node])
        return replace(hang, node=waiting[0] if len(waiting) == 1 else None)

    def learn(self, nodes: Sequence[str], printing: Collection[str]) -> None:
        """Note each node's role in this launch, which has reached its end."""
        took_a_while = self._progress_at - self._first_progress_at > _MOMENT
        for node in nodes:
            stayed = self._left_at.get(node, math.inf) >= self._progress_at
            if self._was_spared(node):
                self._roles.spare.add(node)
            elif node in printing or (took_a_while and stayed):
                self._roles.needed.add(node)
        self._roles.awaited -= {(self._build, node) for node in nodes}

    @property
    def spared(self) -> tuple[str, ...]:
        """The nodes that have left, and that the work has gone on without, now or before."""
        return tuple(n for n in self._left_at if n in self._roles.spare or self._was_spared(n))

    def _suspects(self, reading: Reading) -> list[str]:
        """Return the nodes that the work may be waiting for, the likeliest first."""
        if is_finished(self._plan, reading):
            return []
        left = (node for node in self._left_at if node in self._last_lines)
        missed = [n for n in left if n not in self.spared]
        return sorted(missed, key=self._weight, reverse=True)

    def _was_spared(self, node: str) -> bool:
        return self._progress_at > self._left_at.get(node, math.inf) + _MOMENT

    def _weight(self, node: str) -> int:
        return 2 * self._is_needed(node) + self._complains(node)

    def _is_needed(self, node: str) -> bool:
        return self._needs_all or node in self._roles.needed

    def _complains(self, node: str) -> bool:
        return any(map(COMPLAINT.search, self._last_lines[node]))

    def _patience(self, node: str, reading: Reading) -> float:
        """Return how long the others may go without a figure, once this node has left."""
        deadlines = self._plan.deadlines
        if reading.steps:
            return math.inf  # the watchdog's own limit is short by now
        if self._is_needed(node) and self._has_steps:
            return max(min(_SURE_SECONDS, _SURE_SHARE * deadlines.startup), _MOMENT)
        if self._is_needed(node):
            return deadlines.teardown  # a sweep's figures may come only as its last node ends
        if self._complains(node) or (self._build, node) in self._roles.awaited:
            limit = deadlines.startup if self._has_steps else deadlines.launch or math.inf
            return max(_DOUBTFUL_SHARE * limit, _MOMENT)
        return math.inf

    def _when(self, reading: Reading) -> str:
        if self._has_steps:
            return "before any step"
        return "before the last figure" if reading.points else "before any figure"


def is_finished(plan: Plan, reading: Reading) -> bool:
    """Tell whether the log shows all the work done, as far as anything says how much that is."""
    if not reading.steps:
        return reading.complete
    last = last_step(plan.launcher, reading)
    if last is None:
        return reading.complete or len(reading.steps) >= DEFAULT_STEPS
    return reading.steps[-1].step >= last

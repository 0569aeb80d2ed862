"""Finds what went wrong in a launch that still reached its end, and weighs it between the sides.

Healthy builds crash at exit too, some always and some at random. So such a launch counts, and its
mishap is evidence: the candidate is to blame if it has it every time, and the baseline never.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gate.core.enums import CauseKind, Fault, Side, Verdict
from gate.core.records import Cause, Failure, Launch, Reading, VariantResult
from gate.logs.causes import is_hardware_fault
from gate.logs.quoting import describe_exit
from gate.verdict.metrics import plural, sentence

FAILURE_WORDS = {
    CauseKind.CRASH: "crashed",
    CauseKind.OUT_OF_MEMORY: "ran out of memory",
    CauseKind.COLLECTIVE_TIMEOUT: "timed out in a collective",
    CauseKind.NAN_LOSS: "gave a loss that is not finite",
}
# What strikes both sides at random singles out the candidate in at most one pair of four, and so in
# this many pairs on under 0.4% of nights.
FAILING_PAIRS = 4
_NAMES = ("restart", "crash", "hang")
_TRACEBACK = "traceback"  # caught, or a restart that leaves no other trace: only ever a warning
_CLUSTER = "cluster"  # a hardware fault or a preemption: only ever a warning too


def describe_cluster_fault(stated: Failure) -> str:
    """Say what the cluster did to a launch, by its log."""
    if stated.kind == CauseKind.PREEMPTED:
        return "was preempted or requeued"
    return "met a hardware fault" if is_hardware_fault(stated.kind, stated.lines) else "lost a node"


def find_mishaps(launch: Launch, readings: Mapping[str, Reading]) -> dict[str, Cause]:
    """Return the mishaps of a launch that reached its end."""
    mishaps: dict[str, Cause] = {}
    end = "although it reached its end"
    for node, reading in readings.items():
        for name, stated in (("restart", reading.restart), ("crash", reading.last_crash)):
            if stated and stated.kind in FAILURE_WORDS:
                rest = " and was restarted" if name == "restart" else f", {end}"
                message = FAILURE_WORDS[stated.kind] + rest if stated.lines else "was restarted"
                mishaps.setdefault(name, Cause(stated.kind, message, node or None, stated.lines))
            elif stated and stated.kind.fault is Fault.CLUSTER:
                message = f"{describe_cluster_fault(stated)}, {end}"
                mishaps.setdefault(
                    _CLUSTER, Cause(stated.kind, message, node or None, stated.lines)
                )
        if (caught := reading.survived) and not reading.restart:
            message = f"printed a traceback and went on: {caught.lines[-1]}"
            mishaps.setdefault(_TRACEBACK, Cause(caught.kind, message, node or None, caught.lines))
    for node, status in launch.exits.items():
        if status:
            message = f"{describe_exit(status)}, {end}"
            mishaps.setdefault("crash", Cause(CauseKind.CRASH, message, node or None))
    if stopped := launch.stopped:
        mishaps.pop("crash", None)  # what a launch does while it is being killed is no cause
        if stopped.kind.fault is Fault.BUILD:
            mishaps["hang" if stopped.kind == CauseKind.HANG else "crash"] = stopped
    # One node's fault crashes, hangs or restarts the others too.
    return {_CLUSTER: mishaps[_CLUSTER]} if _CLUSTER in mishaps else mishaps


def warn_of_mishaps(launches: Sequence[Launch]) -> Iterator[str]:
    """Yield a warning for each mishap of a launch that counts."""
    valid = [launch for launch in launches if launch.counts]
    # Many healthy programs print a traceback that they have caught, on both sides.
    usual = any(_TRACEBACK in x.mishaps for x in valid if x.side == Side.BASELINE)
    for launch in valid:
        for name, cause in launch.mishaps.items():
            if name != _TRACEBACK or not usual:
                yield f"the {launch.side} {cause.message}"


def weigh_mishaps(
    result: VariantResult, baseline: Sequence[Launch], candidate: Sequence[Launch], for_red: int
) -> VariantResult:
    """Hold back a pass while most of the candidate's launches have a mishap that is its own.

    It is a regression once all have it, `for_red` at least, and none of the baseline's.
    """
    if not baseline or result.verdict in (Verdict.REGRESSION, Verdict.ERROR):
        return result
    # Each by itself, and then all as one: a launch may crash one time, and hang the next.
    for names in (*([name] for name in _NAMES), _NAMES):
        old, new = _causes(baseline, names), _causes(candidate, names)
        # In a run, one launch does not show that the baseline usually has it.
        usual = 2 * len(old) > len(baseline) >= for_red // 2
        if usual or 2 * len(new) <= len(candidate):
            continue
        where = f" (node {new[-1].node})" if new[-1].node else ""
        message = (
            f"in {len(new)} of {plural(len(candidate), 'launch', 'launches')} the candidate "
            f"{new[-1].message}{where}; the baseline did in {len(old)} of {len(baseline)}"
        )
        result = replace(result, summary=sentence(message))
        if not old and len(new) == len(candidate) >= for_red:
            cause = replace(new[-1], message=message)
            return replace(result, verdict=Verdict.REGRESSION, cause=cause, more_pairs=None)
        more_pairs = 1 if old else max(1, for_red - len(candidate))
        result = replace(result, verdict=Verdict.INCONCLUSIVE, more_pairs=more_pairs)
    return result


def _causes(launches: Sequence[Launch], names: Collection[str]) -> list[Cause]:
    """Return one cause for each launch that has any of these mishaps."""
    found = ([x.mishaps[name] for name in names if name in x.mishaps] for x in launches)
    return [causes[0] for causes in found if causes]

"""Fails the launches that reached their end, but did less than the baseline does.

The candidate may launch first, and a later launch may show what the baseline really does. So
these failures are never stored: they are worked out anew from all the launches so far.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from gate.core.enums import CauseKind, Side
from gate.core.records import Cause, Launch
from gate.logs.units import is_same_unit
from gate.verdict.metrics import measured, point_sample
from gate.verdict.mishaps import FAILURE_WORDS
from gate.verdict.units import find_other_prompts, speed_fields

_LOST_LINES = 0.05  # the share of its steps' lines, or one, that a log may lose to splices
_LOST_MATCHES = 0.1  # likewise, for a pattern's matches, whose number may vary
_MOST_LEEWAY = 0.1  # for work that varies between the baseline's own launches


def hold_against_baseline(launches: Sequence[Launch]) -> list[Launch]:
    """Return one recipe's launches of one attempt, with a failure on each that falls short."""
    sound = _valid_baseline(launches)
    # A baseline that falls short now and then has failed, and does not lower the mark.
    launches = _fail(launches, Side.BASELINE, lambda x: _falls_behind_any(x, sound))
    sound = _valid_baseline(launches)
    return _fail(launches, Side.CANDIDATE, lambda x: _shortfalls(x, sound) if sound else iter(()))


def missing_output(launch: Launch, others: Sequence[Launch]) -> Iterator[Cause]:
    """Yield a cause wherever the launch printed fewer steps or passes than each of the others."""
    if launch.steps:
        reached, last = launch.steps[-1].step, min(x.steps[-1].step for x in others)
        if reached < last:
            yield Cause(CauseKind.STOPPED_EARLY, f"stopped at step {reached} of {last}")
        count, least = len(launch.steps), min(len(other.steps) for other in others)
        if least - count > max(1, _LOST_LINES * least):
            yield Cause(CauseKind.STOPPED_EARLY, f"printed only {count} of {least} steps")
        if (still := _count_standstills(launch)) > 1 + max(map(_count_standstills, others)):
            yield Cause(CauseKind.STOPPED_EARLY, f"gave a throughput of 0 at {still} steps")
    own, *passes = (Counter(point.name for point in measured(x.points)) for x in (launch, *others))
    for name in passes[0]:
        if own[name] and all(each[name] for each in passes) and _has_steps(others, name):
            yield from _missing_matches(launch, others, name)
        elif own[name] < (least := min(each[name] for each in passes)):
            given = f"only {own[name]} of {least} passes" if own[name] else "no figure"
            yield Cause(CauseKind.STOPPED_EARLY, f"gave {given} for {name}")
    sources, *usual = ({p.name: p.sources for p in reversed(x.points)} for x in (launch, *others))
    for name, count in sources.items():
        if count < (least := min(each.get(name, 0) for each in usual)):
            message = f"gave {name} from only {count} of {least} nodes, ranks or files"
            yield Cause(CauseKind.STOPPED_EARLY, message)


def _has_steps(launches: Sequence[Launch], name: str) -> bool:
    return any(point.step for launch in launches for point in launch.points if point.name == name)


def _missing_matches(launch: Launch, others: Sequence[Launch], name: str) -> Iterator[Cause]:
    """Find fewer steps of an own metric. A faster run may rightly draw fewer progress bars."""
    count, *counts = (
        sum(p.sources for p in measured(x.points) if p.name == name) for x in (launch, *others)
    )
    speed, *speeds = (point_sample(x.points, name).score for x in (launch, *others))
    least = min(each * min(1, usual / speed) for each, usual in zip(counts, speeds))
    if least - count > max(1, _LOST_MATCHES * least):
        yield Cause(CauseKind.STOPPED_EARLY, f"gave only {count} of {min(counts)} values of {name}")


def _count_standstills(launch: Launch) -> int:
    """Count the steps whose only speed is a throughput of 0, which no score can include."""
    return sum(step.tokens_per_s_per_gpu == 0 and not step.seconds for step in launch.steps)


def _valid_baseline(launches: Sequence[Launch]) -> list[Launch]:
    return [launch for launch in launches if launch.side == Side.BASELINE and launch.counts]


def _fail(
    launches: Sequence[Launch], side: Side, find: Callable[[Launch], Iterator[Cause]]
) -> list[Launch]:
    return [
        replace(x, failure=_add_crash(x, next(find(x), None))) if x.side == side and x.counts else x
        for x in launches
    ]


def _add_crash(launch: Launch, shortfall: Cause | None) -> Cause | None:
    """Name the crash that cut a launch short: until now it looked like one at the exit."""
    crash = launch.mishaps.get("crash")
    if not shortfall or shortfall.kind == CauseKind.PROOF or not crash:
        return shortfall
    words = FAILURE_WORDS.get(crash.kind, "failed")
    return replace(crash, message=f"{words} and {shortfall.message}")


def _falls_behind_any(launch: Launch, others: Sequence[Launch]) -> Iterator[Cause]:
    for other in others:
        yield from missing_output(launch, [other])
        yield from _missing_reports(launch, [other])


def _shortfalls(launch: Launch, baseline: Sequence[Launch]) -> Iterator[Cause]:
    yield from missing_output(launch, baseline)
    yield from _missing_reports(launch, baseline)
    yield from _other_work(launch, baseline)
    yield from _other_units(launch, baseline)
    if speed_fields(baseline) and not speed_fields([launch, *baseline]):
        # It may be as fast as ever, so this blames no build.
        message = "cannot be compared: the sides' logs share neither step times nor throughput"
        yield Cause(CauseKind.PROOF, message)


def _other_units(launch: Launch, baseline: Sequence[Launch]) -> Iterator[Cause]:
    """Find a figure whose unit is the output's own choice, and differs from the baseline's."""
    usual = dict.fromkeys((p.name, p.unit) for other in baseline for p in other.points if p.unit)
    own = {point.name: point.unit for point in launch.points}
    for name, unit in usual:
        if own.get(name) and not is_same_unit(own[name], unit):
            cause = f"it gave {name} in {own[name]}, and the baseline in {unit}"
            yield Cause(CauseKind.PROOF, f"cannot be compared: {cause} (print one unit)")


def _missing_reports(launch: Launch, baseline: Sequence[Launch]) -> Iterator[Cause]:
    """Count a suite's files, whose names may vary. A test that all lack is the suite's to judge."""
    fewest = min((other.reports for other in baseline), key=lambda names: (len(names), names))
    if len(launch.reports) < len(fewest):
        absent = next(name for name in fewest if name not in launch.reports)
        node = next((node for node in launch.exits if absent.startswith(f"{node}/")), None)
        message = f"wrote only {len(launch.reports)} of {len(fewest)} result files, and no {absent}"
        yield Cause(CauseKind.NO_RESULTS, message, node)
    for test, count in launch.times_reported.items():
        if count < (least := min(other.times_reported.get(test, 0) for other in baseline)):
            message = f"reported {test} in only {count} of {least} result files"
            yield Cause(CauseKind.STOPPED_EARLY, message)


def _other_work(launch: Launch, baseline: Sequence[Launch]) -> Iterator[Cause]:
    """Find fewer requests served. The proof `work` also covers steps, and forbids more work."""
    proof = next((proof for proof in launch.proofs if proof.name == "work"), None)
    if proof and proof.waived is not None:
        return
    for difference in find_other_prompts(launch, baseline):
        yield Cause(CauseKind.PROOF, f"cannot be compared: {difference}")
    own, *others = (_work(x, with_steps=proof is not None) for x in (launch, *baseline))
    for what, done in own.items():
        usual = [other[what] for other in others if what in other] or [done]
        least, most = min(usual), max(usual)
        if done < least - min(2 * (most - least), _MOST_LEEWAY * least):
            yield Cause(CauseKind.STOPPED_EARLY, f"completed only {done:g} of {least:g} {what}")
        elif proof and done > most:
            message = f"failed the proof `work` (contradicted): {done:g}, not {most:g}, {what}"
            yield Cause(CauseKind.PROOF, message)


def _work(launch: Launch, with_steps: bool) -> dict[str, float]:
    """Return the work of each point's mean pass, and of each step, by the words for it."""
    amounts = defaultdict(list)
    for point in launch.points:
        if point.work:
            unit = "bytes" if point.unit == "GB/s" else "requests"
            amounts[f"{unit} for {point.name}"].append(point.work)
    for step in launch.steps if with_steps else ():
        if step.work:
            amounts[f"units of work in step {step.step}"].append(step.work)
    return {what: fmean(each) for what, each in amounts.items()}

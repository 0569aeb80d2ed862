"""Reads a launch's logs, live or saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from gate.core.errors import input_error
from gate.core.own_metrics import OwnMetric
from gate.core.records import Failure, Reading, Step
from gate.logs.base import LineBuffer, plain_text, read_chunks, without_note
from gate.logs.causes import is_hardware_fault, outlasts_progress, root_cause
from gate.logs.dedup import Role, Sieve, role_of
from gate.logs.failures import RESTART_CUE, read_sign
from gate.logs.formats import FORMATS, format_for
from gate.logs.formats.base import Format, Tally, peak_memory
from gate.logs.formats.megatron import fill_in_tflops

GLANCED = 4  # steps or points


def read_logs(
    paths: Sequence[Path], log_format: str | None = None, metrics: Sequence[OwnMetric] = ()
) -> Reading:
    """Read the parts of one launch: its .out and .err, or a log for each node."""
    readings = []
    for path in paths:
        reader = LogReader(log_format, metrics)
        for chunk in read_chunks(path):
            reader.feed(chunk)
        reader.close()
        readings.append(reader.reading())
    return merge_readings(readings)


class LogReader:
    """Follows one log. How it is cut into chunks makes no difference to the reading."""

    def __init__(self, log_format: str | None = None, metrics: Sequence[OwnMetric] = ()) -> None:
        if log_format is not None and log_format not in FORMATS:
            cause = f"no log format is named {log_format!r}"
            raise input_error("log-format", cause, f"use {', '.join(FORMATS)}")
        self._tallies = {name: Tally() for name in ([log_format] if log_format else FORMATS)}
        formats = [format_for(name, metrics) for name in self._tallies]
        self._parsers = [
            (each.wants or each.cue.search, each.parser(self._tallies[each.name]))
            for each in formats
        ]
        self._wants = formats[0].wants
        self._mentions: Counter[str] = Counter()
        self._buffer = LineBuffer()
        self.sieve = Sieve(self._classify, self._wants)
        self._reading: Reading | None = None

    def feed(self, chunk: bytes) -> None:
        for line in self.sieve.sift(self._buffer.take_whole_lines(chunk)):
            self._parse(line)

    def close(self) -> None:
        line = plain_text(self._buffer.take_last_line())
        if self._wants or self._classify(line) is not Role.NOISE:
            self._parse(line)

    def reading(self) -> Reading:
        """Return the log so far. A failure can still go away, if further steps follow it."""
        if self._reading is None:
            self._reading = self._read()
        return self._reading

    def glance(self) -> tuple[Reading, int]:
        """Return the reading with only its latest steps and points, and the number of all points.

        Unlike `reading`, this takes no longer as the log grows.
        """
        glance = self._read(latest=GLANCED)
        return glance, len(self._tallies[glance.log_format].points) if glance.log_format else 0

    def _classify(self, line: str) -> Role:
        """Return a line's role, and count the formats that it mentions."""
        lowered = without_note(line).lower()
        for name in self._tallies:
            if any(word in lowered for word in FORMATS[name].mentions):
                self._mentions[name] += 1
                self._reading = None
        return role_of(line)

    def _parse(self, line: str) -> None:
        self._reading = None
        line = without_note(line)
        for is_cued, parse in self._parsers:
            if is_cued(line):
                parse(line)
        if sign := read_sign(line):
            for tally in self._tallies.values():
                tally.signs.add(sign, line)
        if RESTART_CUE.search(line):
            for tally in self._tallies.values():
                tally.note_restarting()

    def _read(self, latest: int | None = None) -> Reading:
        name = max(self._tallies, key=self._rank_format)
        tally, log_format = self._tallies[name], FORMATS[name]
        failure = _ending(log_format, tally.defect, [tally.signs.failure()], tally.complete)
        memory = peak_memory(each.memory for each in self._tallies.values())
        if not tally.recognised:
            # A mere mention names the format of a failed log, but does not make any text a log.
            named = failure and (self._mentions[name] or len(self._tallies) == 1)
            crash = tally.last_crash()
            return Reading(name if named else None, failure, last_crash=crash, memory=memory)
        numbers = sorted(islice(reversed(tally.steps), latest))
        return Reading(
            log_format=name,
            failure=failure,
            steps=tuple(tally.steps[number] for number in numbers),
            points=tuple(tally.points[-latest:] if latest else tally.points),
            final_step=tally.final_step,
            ranks=tally.ranks,
            complete=tally.complete,
            spoiled=tally.defect is not None,
            restart=tally.restart,
            survived=tally.survived,
            unnumbered=() if latest or tally.steps else tuple(tally.unnumbered),
            last_crash=tally.last_crash(),
            memory=memory,
        )

    def _rank_format(self, name: str) -> tuple[int, ...]:
        tally = self._tallies[name]
        # A trainer that crashed at start-up outranks the bandwidth check that ran before it.
        trains = tally.recognised and FORMATS[name].has_steps
        is_specific = tally.recognised and not FORMATS[name].is_last_resort
        found = is_specific, bool(tally.points), tally.recognised
        return len(tally.steps), trains, *found, self._mentions[name]


def merge_readings(readings: Iterable[Reading]) -> Reading:
    """Join the readings of one launch's parts."""
    parts = list(readings)
    main = max(parts, key=_rank_part, default=Reading())
    failures = [part.failure for part in parts if part.failure]
    memory = peak_memory(part.memory for part in parts)
    if main.log_format is None:
        return Reading(failure=root_cause(failures), memory=memory)
    alike = [part for part in parts if part.log_format == main.log_format]
    final_step = next((p.final_step for p in (main, *alike) if p.final_step is not None), None)
    complete = _is_complete(alike, final_step)
    defect = root_cause(part.failure for part in alike if part.spoiled and part.failure)
    return Reading(
        log_format=main.log_format,
        failure=_ending(FORMATS[main.log_format], defect, failures, complete),
        steps=fill_in_tflops(_merge_steps(alike), max((p.unnumbered for p in alike), key=len)),
        # A part that only copies another's points, as `tee` does, is no further pass.
        points=sum(dict.fromkeys(part.points for part in alike), ()),
        final_step=final_step,
        ranks=max((part.ranks for part in alike if part.ranks), default=None),
        complete=complete,
        spoiled=defect is not None,
        restart=root_cause(part.restart for part in alike if part.restart),
        survived=root_cause(part.survived for part in alike if part.survived),
        last_crash=root_cause(part.last_crash for part in parts if part.last_crash),
        memory=memory,
    )


def _ending(
    log_format: Format, defect: Failure | None, stated: Iterable[Failure | None], complete: bool
) -> Failure | None:
    """Return the launch's failure. Wrong results stand, unless broken hardware explains them."""
    failure = log_format.final_failure(list(filter(None, stated)), complete)
    is_broken = failure and is_hardware_fault(failure.kind, failure.lines)
    # A health check's report may be old, and so explains nothing.
    return failure if failure and is_broken and outlasts_progress(failure) else defect or failure


def _rank_part(part: Reading) -> tuple[int, ...]:
    last_step = part.steps[-1].step if part.steps else -1
    is_specific = part.log_format is not None and not FORMATS[part.log_format].is_last_resort
    return last_step, is_specific, len(part.points), part.complete, part.log_format is not None


def _merge_steps(parts: Sequence[Reading]) -> tuple[Step, ...]:
    steps = {step.step: step for part in reversed(parts) for step in part.steps}
    return tuple(steps[number] for number in sorted(steps))


def _is_complete(parts: Sequence[Reading], final_step: int | None) -> bool:
    """Return whether the launch finished, by the parts that show work: a silent node cannot say."""
    working = [part for part in parts if part.steps or part.points]
    ended = [_is_at_end(part, final_step) for part in working]
    stopped_short = any(part.failure and not done for part, done in zip(working, ended))
    return not stopped_short and any([*ended, *(part.complete for part in parts)])


def _is_at_end(part: Reading, final_step: int | None) -> bool:
    if part.complete or part.final_step is not None or final_step is None:
        return part.complete
    return part.steps[-1].step >= final_step  # another part gave the number of steps

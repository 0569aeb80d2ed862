"""The summaries of SGLang's and vLLM's benchmark clients, alone or in MAD's sweep."""

from __future__ import annotations

import re
from typing import Optional

from gate.core.enums import CauseKind
from gate.core.records import Point
from gate.logs.failures import any_of
from gate.logs.formats.base import Format, Tally, number_field, read_number

_TEST_RUN = "Test run:$"
_PASS = "RUNNING: the benchserving script for iter: "
_ATTEMPT = re.compile(r"RUNNING: prompts +(?:\d+ +)?isl (\d+) osl (\d+) con (\d+)\s")
_GAVE_UP = "ERROR: (?:bench_serving failed after|benchmark precheck failed)"
_CLIENT_STARTS = "Starting (?:initial single prompt|warmup with|main benchmark)|benchmark_args="
_HEADING = "Serving Benchmark Result"
_ROWS = {
    "concurrency": "Max(?:imum)? request concurrency",
    "rate": r"Traffic request rate|Request rate configured \(RPS\)",
    "requests": "Successful requests",
}
_FIELDS = {name: number_field(label, r"\s") for name, label in _ROWS.items()}
_THROUGHPUT_LABEL = r"Output token throughput(?<!Peak Output token throughput) \(tok/s\)"
_THROUGHPUT = number_field(_THROUGHPUT_LABEL, r"\s|(?<=\.\d\d)$")


class _Sweep:
    """Turns each summary into a point, leaving out the warm-up and retried attempts."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.rows: dict[str, Optional[float]] = {}
        self.warming_up = False
        self.in_pass = False
        self.attempt: Optional[str] = None
        self.points_before_attempt = 0

    def parse(self, line: str) -> None:
        if re.search(_TEST_RUN, line):
            self.warming_up = True
        elif _PASS in line:
            self._start_pass()
        elif attempt := _ATTEMPT.search(line):
            self._start_attempt("isl{}_osl{}_con{}".format(*attempt.groups()))
        elif re.search(_GAVE_UP, line):
            self._discard_attempt()
            self.tally.add_defect(CauseKind.CRASH, line)
        elif _HEADING in line or re.search(_CLIENT_STARTS, line):
            self.tally.recognised = True
            self.tally.complete = False
        elif (throughput := read_number(_THROUGHPUT, line)) is not None:
            self._add_point(throughput, line)
        else:
            for name, label in _ROWS.items():
                if re.search(label, line):
                    self.rows[name] = read_number(_FIELDS[name], line)

    def _start_pass(self) -> None:
        if not self.in_pass:
            self.tally.points.clear()
        self.in_pass = self.tally.recognised = True
        self.warming_up = self.tally.complete = False
        self.attempt = None

    def _start_attempt(self, name: str) -> None:
        if self.in_pass and name == self.attempt:
            self._discard_attempt()
        self.attempt = name
        self.points_before_attempt = len(self.tally.points)
        self.tally.recognised = True
        self.tally.complete = False

    def _discard_attempt(self) -> None:
        del self.tally.points[self.points_before_attempt :]

    def _add_point(self, throughput: float, line: str) -> None:
        name, requests = self.attempt or self._load_name(), self.rows.get("requests")
        self.rows = {}
        self.tally.recognised = True
        if self.warming_up:
            return
        self.tally.points.append(Point(name, throughput, "tok/s", work=requests))
        self.tally.complete = requests != 0
        if self.tally.complete:
            self.tally.note_progress()
        else:
            self.tally.add_sign(CauseKind.CRASH, line)

    def _load_name(self) -> str:
        if concurrency := self.rows.get("concurrency"):
            return f"con{concurrency:.0f}"
        rate = self.rows.get("rate")
        return "unlimited" if rate in (None, float("inf")) else f"rate{rate:g}"


FORMAT = Format(
    name="serving",
    cue=any_of(
        _TEST_RUN,
        "RUNNING: ",
        _GAVE_UP,
        _CLIENT_STARTS,
        _HEADING,
        _THROUGHPUT_LABEL,
        *_ROWS.values(),
    ),
    parser=lambda tally: _Sweep(tally).parse,
    mentions=("sglang", "vllm"),
    has_steps=False,
)

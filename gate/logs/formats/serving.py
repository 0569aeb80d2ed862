"""The summaries of SGLang's and vLLM's benchmark clients, alone or in MAD's sweep."""

from __future__ import annotations

import re
from dataclasses import replace

from gate.core.enums import CauseKind
from gate.core.records import Point
from gate.logs.failures import any_of
from gate.logs.formats.base import Format, Tally, number_field, read_number
from gate.logs.formats.serving_names import (
    Benchmark,
    describe_benchmark,
    name_benchmarks,
    read_arguments,
)

_TEST_RUN = "Test run:$"
_PASS = "RUNNING: the benchserving script for iter: "
_ATTEMPT = re.compile(r"RUNNING: prompts +(?:\d+ +)?isl (\d+) osl (\d+) con (\d+)\s")
_GAVE_UP = "ERROR: (?:bench_serving failed after|benchmark precheck failed)"
_CLIENT_STARTS = "Starting (?:initial single prompt|warmup with|main benchmark)|benchmark_args="
_ARGUMENTS = r"num_prompts=\d+[,)]|random_input_len=\d+[,)]"  # in a client's `Namespace(...)`
_HEADING = "Serving Benchmark Result"
_ROWS = {
    "concurrency": "Max(?:imum)? reqe?uest concurrency",  # older SGLang misspells it
    "rate": r"Traffic request rate|Request rate configured \(RPS\)",
    "requests": "Successful requests",
    "failed": "Failed requests(?=:  )",
    "in": "Total input tokens(?=:)",
    "out": "Total generated tokens(?=:)",
}
_FIELDS = {name: number_field(label, r"\s") for name, label in _ROWS.items()}
_THROUGHPUT_LABEL = r"Output token throughput(?<!Peak Output token throughput) \(tok/s\)"
_THROUGHPUT = number_field(_THROUGHPUT_LABEL, r"\s|(?<=\.\d\d)$")


class _Sweep:
    """Turns each summary into a point, leaving out the warm-up and retried attempts."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.rows: dict[str, float] = {}
        self.arguments: dict[str, str] = {}
        self.benchmarks: list[Benchmark] = []  # each different one, in the order of its first pass
        self.names: list[str] = []  # of those
        self.sources: list[int | None] = []  # each point's benchmark, unless the sweep names it
        self.warming_up = False
        self.in_pass = False
        self.attempt: str | None = None
        self.points_before_attempt = 0

    def parse(self, line: str) -> None:
        if re.search(_ARGUMENTS, line):
            self.arguments = read_arguments(line)
        if re.search(_TEST_RUN, line):
            self.warming_up = True
        elif _PASS in line:
            self._start_pass()
        elif attempt := _ATTEMPT.search(line):
            self._start_attempt("isl{}_osl{}_con{}".format(*attempt.groups()))
        elif re.search(_GAVE_UP, line):
            self._discard_points(self.points_before_attempt)
            self.tally.add_defect(CauseKind.CRASH, line)
        elif _HEADING in line or re.search(_CLIENT_STARTS, line):
            self.tally.recognised = True
            self.tally.complete = False
        elif (throughput := read_number(_THROUGHPUT, line)) is not None:
            self._add_point(throughput, line)
        else:
            for name, label in _ROWS.items():
                if re.search(label, line):
                    self._note_row(name, read_number(_FIELDS[name], line))

    def _note_row(self, name: str, number: float | None) -> None:
        if number is None:  # "not set", or a splice
            self.rows.pop(name, None)
        else:
            self.rows[name] = number

    def _start_pass(self) -> None:
        if not self.in_pass:
            self._discard_points(0)
        self.in_pass = self.tally.recognised = True
        self.warming_up = self.tally.complete = False
        self.attempt = None

    def _start_attempt(self, name: str) -> None:
        if self.in_pass and name == self.attempt:
            self._discard_points(self.points_before_attempt)
        self.attempt = name
        self.points_before_attempt = len(self.tally.points)
        self.tally.recognised = True
        self.tally.complete = False

    def _discard_points(self, start: int) -> None:
        del self.tally.points[start:], self.sources[start:]

    def _add_point(self, throughput: float, line: str) -> None:
        benchmark = describe_benchmark(self.rows, self.arguments)
        requests = self.rows.get("requests")
        self.rows, self.arguments = {}, {}
        self.tally.recognised = True
        if self.warming_up:
            return
        if self.attempt:
            source, name = None, self.attempt
        else:
            source = self._file_benchmark(benchmark)
            name = self.names[source]
        self.sources.append(source)
        prompt = benchmark.mean_tokens[0] or None
        self.tally.points.append(
            Point(name, throughput, "tok/s", work=requests, input_tokens=prompt)
        )
        self.tally.complete = requests != 0
        if self.tally.complete:
            self.tally.note_progress()
        else:
            self.tally.add_sign(CauseKind.CRASH, line)

    def _file_benchmark(self, benchmark: Benchmark) -> int:
        """Return the benchmark's place among the others. A new one may rename their points."""
        for place, known in enumerate(self.benchmarks):
            if benchmark.repeats(known):
                return place
        self.benchmarks.append(benchmark)
        self.names = name_benchmarks(self.benchmarks)
        self.tally.points[:] = [
            point if source is None else replace(point, name=self.names[source])
            for point, source in zip(self.tally.points, self.sources)
        ]
        return len(self.benchmarks) - 1


FORMAT = Format(
    name="serving",
    cue=any_of(
        _TEST_RUN,
        "RUNNING: ",
        _GAVE_UP,
        _CLIENT_STARTS,
        _ARGUMENTS,
        _HEADING,
        _THROUGHPUT_LABEL,
        *_ROWS.values(),
    ),
    parser=lambda tally: _Sweep(tally).parse,
    mentions=("sglang", "vllm"),
    has_steps=False,
)

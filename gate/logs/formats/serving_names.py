"""Tells a log's serving benchmarks apart from passes of one benchmark, and names them."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_ARGUMENT = re.compile(r"[( ](\w+)='?([^,')]*)")
# The arguments that shape the requests. Others, such as the seed, may differ between passes.
_SHAPING = re.compile(r"\w+_len|dataset_(?:name|path)|random_range_ratio|burstiness|gsp_\w+")
# How far apart two passes' mean lengths may be: where all requests are as long, and where not.
_FIXED_SPREAD, _DRAWN_SPREAD = 1.05, 1.3
_BURST_SPREAD = 1.5  # leaves room for requests that failed


@dataclass(frozen=True)
class Benchmark:
    """The load and the requests behind one summary. What the log does not say is 0 or empty."""

    concurrency: float
    rate: float
    burst: float  # the requests, where no limit or rate keeps them from all being sent at once
    lengths: str  # as asked of a random data set: isl1024_osl128
    shaping: Mapping[str, str]
    mean_tokens: tuple[float, float]  # of a request: in and out

    @property
    def load_name(self) -> str:
        if self.concurrency:
            return f"con{self.concurrency:.0f}"
        return f"rate{self.rate:g}" if self.rate else "unlimited"

    @property
    def size(self) -> float:
        """Orders benchmarks alike in every log. An output token costs several input tokens."""
        return (self.mean_tokens[0] + 7 * self.mean_tokens[1]) * (self.burst or 1)

    def repeats(self, other: Benchmark) -> bool:
        """Tell whether this is another pass of the same benchmark."""
        if (self.concurrency, self.rate) != (other.concurrency, other.rate):
            return False
        if not _are_close(self.burst, other.burst, _BURST_SPREAD):
            return False
        if self.shaping and other.shaping:
            return self.shaping == other.shaping
        return all(
            _are_close(a, b, _FIXED_SPREAD if a % 1 == b % 1 == 0 else _DRAWN_SPREAD)
            for a, b in zip(self.mean_tokens, other.mean_tokens)
        )


def read_arguments(line: str) -> dict[str, str]:
    """Return the arguments that are set in a client's `Namespace(...)` line."""
    return {name: value for name, value in _ARGUMENT.findall(line) if value != "None"}


def describe_benchmark(rows: Mapping[str, float], arguments: Mapping[str, str]) -> Benchmark:
    """Return the benchmark that a summary's rows and its client's arguments show."""
    concurrency = _limit(rows.get("concurrency", arguments.get("max_concurrency")))
    rate = _limit(rows.get("rate", arguments.get("request_rate")))
    served = rows.get("requests", 0)
    sent = _limit(arguments.get("num_prompts")) or served + rows.get("failed", 0)
    tokens_in, tokens_out = (rows.get(name, 0) / (served or math.inf) for name in ("in", "out"))
    return Benchmark(
        concurrency,
        rate,
        burst=0 if concurrency or rate else sent,
        lengths=_asked_lengths(arguments),
        shaping={name: value for name, value in arguments.items() if _SHAPING.fullmatch(name)},
        mean_tokens=(tokens_in, tokens_out),
    )


def name_benchmarks(benchmarks: Sequence[Benchmark]) -> list[str]:
    """Name different benchmarks by their load, and by more only where they share that."""
    by_load = defaultdict(list)
    for each in benchmarks:
        by_load[each.load_name].append(each)
    names = [_name(each, by_load[each.load_name]) for each in benchmarks]
    # The rest are numbered: measured lengths vary between launches, so a name cannot hold them.
    shared, seen = Counter(names), Counter[str]()
    for place in sorted(range(len(names)), key=lambda place: benchmarks[place].size):
        name = names[place]
        if shared[name] > 1:
            seen[name] += 1
            names[place] = f"{name}_set{seen[name]}"
    return names


def _name(benchmark: Benchmark, rivals: Sequence[Benchmark]) -> str:
    parts = [benchmark.load_name]
    if benchmark.lengths and any(each.lengths != benchmark.lengths for each in rivals):
        parts.insert(0, benchmark.lengths)
    if benchmark.rate and any(each.rate != benchmark.rate for each in rivals):
        parts.append(f"rate{benchmark.rate:g}")
    return "_".join(parts)


def _asked_lengths(arguments: Mapping[str, str]) -> str:
    if not arguments.get("dataset_name", "random").startswith("random"):
        return ""  # the clients print the lengths of every data set, used or not
    asked = [
        arguments.get(f"{way}_len") or arguments.get(f"random_{way}_len", "")
        for way in ("input", "output")
    ]
    return "isl{}_osl{}".format(*asked) if all(map(str.isdecimal, asked)) else ""


def _limit(value: float | str | None) -> float:
    """Return a limit as a number, and 0 for none."""
    try:
        number = float(value or 0)
    except ValueError:
        return 0
    return number if math.isfinite(number) else 0


def _are_close(one: float, other: float, spread: float) -> bool:
    return not one or not other or max(one, other) <= spread * min(one, other)

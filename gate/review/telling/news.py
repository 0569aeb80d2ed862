"""What there is to tell of a run or a schedule, as blocks that any format can show."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gate.judging.wording import change, figure
from gate.model.result import Result, Score, VariantResult

_MOST_TESTS = 20
_LONGEST_LOG_LINE = 400
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class News:
    subject: str  # "weekly on mi355x"
    verdict: str
    sentence: str
    results: tuple[Result, ...] = ()
    is_schedule: bool = False
    skipped: tuple[str, ...] = ()  # workloads that were not run
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        same = any(result.same_build for result in self.results)
        whole = same and all(result.same_build for result in self.results if result.candidate)
        return printable(f"{self.verdict.upper()}: {self.subject}{' (A/A)' * whole}")


@dataclass(frozen=True)
class Block:
    kind: str  # heading, paragraph, list, log or table
    rows: tuple[tuple[str, ...], ...]  # of one cell, except in a table, whose first is its head


def news_of(result: Result) -> News:
    return News(f"{result.workload} on {result.cluster}", result.verdict, result.summary, (result,))


def printable(text: str) -> str:
    """One line, with nothing that a terminal, XML or UTF-8 would choke on."""
    spaced = re.sub(r"\s", " ", _COLOUR.sub("", text))
    return "".join(c if c.isprintable() else "\ufffd" for c in spaced)


def blocks(news: News) -> Iterator[Block]:
    """The most important first, since a chat message may be cut short."""
    yield from _lines("paragraph", [news.sentence])
    yield from _lines("list", [*_warned(news.warnings), *news.notes])
    if not news.is_schedule:
        for result in news.results:
            yield from _details(result)
        return
    legs = [(result.workload, result.verdict, result.summary) for result in news.results]
    legs += [(workload, "skipped", "") for workload in news.skipped]
    yield from _table(("Leg", "Verdict", "Why"), legs)
    for result in sorted(news.results, key=lambda result: result.verdict in ("pass", "improved")):
        yield from _lines("heading", [news_of(result).title])
        yield from _details(result)


def _details(result: Result) -> Iterator[Block]:
    head = ("Variant", "Verdict", "Change (90% interval)", "Baseline", "Candidate")
    measured = [v for v in result.variants if v.baseline.launches or v.candidate.launches]
    yield from _table(head, [_row(v) for v in measured if not v.tests])
    yield from _changed_tests(result.variants)
    for cause in dict.fromkeys((result.cause, *(variant.cause for variant in result.variants))):
        if cause:
            where = f" on {cause.node}" if cause.node else ""
            kind = cause.kind.replace("_", " ")
            yield from _lines("paragraph", [f"Cause ({kind}{where}): {cause.message}"])
            yield from _lines("log", [line[:_LONGEST_LOG_LINE] for line in cause.lines])
    yield from _lines("list", remarks(result))


def remarks(result: Result) -> list[str]:
    """The notes say where a run is an A/A or scaled down."""
    lines = _warned(result.warnings)
    lines += [f"Waived: {name}, because: {reason}" for name, reason in result.waivers.items()]
    lines += result.notes
    if result.baseline and result.candidate:
        lines.append(f"Candidate {result.candidate.label} against {result.baseline.label}")
    if result.nodes:
        nodes = ", ".join(result.nodes)
        lines.append(f"Job {result.job_id} on {nodes}: {result.node_hours:.2f} node-hours")
    return [*lines, f"Run {result.run}"]


def _warned(warnings: Sequence[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _row(variant: VariantResult) -> tuple[str, ...]:
    scores = _score(variant.baseline), _score(variant.candidate)
    return variant.name, variant.verdict, change(variant), *scores


def _score(score: Score) -> str:
    figures = (
        (score.tokens_per_s_per_gpu, "tok/s/GPU"),
        (None if score.tokens_per_s_per_gpu else score.step_seconds, "s/step"),
        (score.tflops_per_gpu, "TFLOPS/GPU"),
        (score.value, score.unit),
    )
    return ", ".join(f"{figure(value)} {unit}" for value, unit in figures if value) or "-"


def _changed_tests(variants: Sequence[VariantResult]) -> Iterator[Block]:
    blamed = [t for v in variants for t in v.tests if t.change in ("newly_failing", "gone")]
    rows = [(t.name, t.change.replace("_", " "), t.message[:_LONGEST_LOG_LINE]) for t in blamed]
    yield from _table(("Test", "Change", "Why"), rows[:_MOST_TESTS])
    if len(rows) > _MOST_TESTS:
        yield from _lines("paragraph", [f"And {len(rows) - _MOST_TESTS} more."])


def _lines(kind: str, lines: Sequence[str]) -> Iterator[Block]:
    if any(lines):
        yield Block(kind, tuple((printable(line),) for line in lines))


def _table(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> Iterator[Block]:
    if rows:
        yield Block("table", (head, *(tuple(map(printable, row)) for row in rows)))

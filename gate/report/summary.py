"""The summary of a run or a schedule, as Markdown, mail, chat text and JUnit XML."""

import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gate.core.enums import Verdict, overall
from gate.core.naming import describe_sides
from gate.core.records import Cause, Result, Score, VariantResult
from gate.core.text import printable
from gate.report.triage import is_red, state_age, state_symptom, triage_lines
from gate.verdict.metrics import Detail, format_change, plural, shown_figures

_MOST_TESTS = 20
_LONGEST_LOG_LINE = 400
# An underscore within a word means nothing, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= )")
_TAGS = {  # by a variant's verdict or a test's change
    **dict.fromkeys(("regression", "newly_failing", "gone"), "failure"),
    **dict.fromkeys(("error", "inconclusive"), "error"),
    **dict.fromkeys(("skipped", "already_failing", "flaky"), "skipped"),
}
_COUNTS = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}


@dataclass(frozen=True)
class Summary:
    """What there is to say of a run or a schedule, in no format yet."""

    subject: str  # "weekly on mi355x"
    verdict: Verdict
    sentence: str
    results: tuple[Result, ...] = ()
    is_schedule: bool = False
    skipped: tuple[str, ...] = ()  # workloads that were not run
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    cut_after: int | None = None  # characters, not counting markup; see `shorten`
    brief: bool = False  # only the first lines of each explanation

    @property
    def leading(self) -> Result | None:
        """The red run that the title is about: one that is new, if any."""
        red = [result for result in self.results if is_red(result)]
        return min(red, key=lambda r: not any(o.new for o in r.onsets), default=None)

    @property
    def report_command(self) -> str | None:
        """The command that shows all of it, unless nothing has run."""
        if not self.results:
            return None
        return "gate report" if self.is_schedule else f"gate report {self.results[0].run}"

    @property
    def title(self) -> str:
        same_build = [result.same_build for result in self.results if result.candidate]
        is_a_a = any(result.same_build for result in self.results) and all(same_build)
        title = self._headline() + (" (A/A)" if is_a_a else "")
        since = min(filter(None, (r.no_new_build_since for r in self.results)), default=None)
        return printable(f"{title} (no new build since {since})" if since else title)

    def _headline(self) -> str:
        if not (self.leading and (symptom := state_symptom(self.leading))):
            return f"{self.verdict.upper()}: {self.subject}"
        start = ", ".join(filter(None, (self.verdict.upper(), state_age(self.leading))))
        if not self.is_schedule:
            return f"{start}: {symptom} on {self.leading.cluster}"
        others = sum(map(is_red, self.results)) - 1
        more = f"; {plural(others, 'more red leg')}" if others else ""
        return f"{start}: {symptom} ({self.subject}{more})"


@dataclass(frozen=True)
class Block:
    kind: str  # heading, paragraph, lines, list, log or table
    rows: tuple[tuple[str, ...], ...]  # of one cell, except in a table, whose first is its head


def summarise_run(result: Result) -> Summary:
    subject = f"{result.workload} on {result.cluster}"
    return Summary(subject, result.verdict, result.summary, (result,))


def shorten(summary: Summary, fits: Callable[[Summary], bool]) -> Summary:
    """Return as much of a summary as `fits` accepts, or else only its last line.

    The text is cut before it is formatted, so no tag or escape is ever cut in two.
    """
    if fits(summary):
        return summary
    length = sum(len(cell) for block in _all_blocks(summary) for row in block.rows for cell in row)
    too_long = bisect_left(
        range(length), True, key=lambda n: not fits(replace(summary, cut_after=n))
    )
    return replace(summary, cut_after=max(too_long - 1, 0))


def _blocks(summary: Summary) -> Iterator[Block]:
    """Yield the parts that are shown. A summary that is cut ends with where to find the rest."""
    if summary.cut_after is None:
        yield from _all_blocks(summary)
        return
    yield from _cut_blocks(_all_blocks(summary), summary.cut_after)
    where = summary.report_command or "the gate's output"
    yield from _lines("paragraph", [f"The rest is left out; see {where}"])


def _cut_blocks(blocks: Iterable[Block], room: int) -> Iterator[Block]:
    """Yield the first `room` characters. A table keeps whole rows, so that no number is cut."""
    for block in blocks:
        for at, row in enumerate(block.rows):
            length = sum(map(len, row))
            if length <= room:
                room -= length
                continue
            rows = block.rows[:at]
            if block.kind != "table" and (words := row[0][:room].rpartition(" ")[0]):
                rows += ((f"{words} ...",),)
            if len(rows) > (block.kind == "table"):  # a head alone says nothing
                yield Block(block.kind, rows)
            return
        yield block


def _all_blocks(summary: Summary) -> Iterator[Block]:
    """Yield a summary's parts, the most important first, since a message may be cut short."""
    # Only a schedule's lines on its builds say more than the verdict's own sentence.
    first = summary.leading if summary.is_schedule else next(iter(summary.results), None)
    triage = _lines("lines", triage_lines(first, summary.brief) if first else ())
    sentence = _lines("paragraph", [summary.sentence])
    yield from chain(triage, sentence) if first and first.onsets else chain(sentence, triage)
    yield from _lines("list", [*_warning_lines(summary.warnings), *summary.notes])
    if not summary.is_schedule:
        for result in summary.results:
            yield from _details(result)
        return
    legs = [(result.workload, str(result.verdict), result.summary) for result in summary.results]
    legs += [(workload, "skipped", "") for workload in summary.skipped]
    yield from _table(("Leg", "Verdict", "Why"), legs)
    for result in sorted(summary.results, key=lambda result: result.verdict.is_green):
        yield from _lines("heading", [summarise_run(result).title])
        if result is not first:
            yield from _lines("lines", triage_lines(result, summary.brief))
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
    yield from _lines("list", _remarks(result))


def _remarks(result: Result) -> list[str]:
    """List what is said below a run's table. Its notes say if it is an A/A or scaled down."""
    lines = _warning_lines(result.warnings)
    lines += [f"Waived: {name}, because: {reason}" for name, reason in result.waivers.items()]
    lines += result.notes
    if result.baseline and result.candidate:
        baseline, candidate = describe_sides(result.baseline, result.candidate)
        lines.append(f"Candidate {candidate} against {baseline}")
    if result.nodes:
        nodes = ", ".join(result.nodes)
        lines.append(f"Job {result.job_id} on {nodes}: {result.node_hours or 0:.2f} node-hours")
    return [*lines, f"Run {result.run}"]


def _warning_lines(warnings: Sequence[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _row(variant: VariantResult) -> tuple[str, ...]:
    scores = _figures_text(variant.baseline), _figures_text(variant.candidate)
    return variant.name, variant.verdict, format_change(variant), *scores


def _figures_text(score: Score) -> str:
    return ", ".join(map(str, shown_figures(score, Detail.SUMMARY))) or "-"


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


# Markdown, HTML and plain text. Names and log lines stay text in each.


def markdown(summary: Summary) -> str:
    """Return a summary as GitHub's Markdown."""
    parts = [f"## {_escape(summary.title)}", *map(_markdown_block, _blocks(summary))]
    return "\n\n".join(parts) + "\n\n"


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(text.strip(), quote=False))
    return _LIST_NUMBER.sub(r"\1\\\2", escaped)


def _markdown_block(block: Block) -> str:
    if block.kind == "log":
        lines = "\n".join(line for (line,) in block.rows)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
        return f"{fence}\n{lines}\n{fence}"
    rows = [[_escape(cell) for cell in row] for row in block.rows]
    if block.kind == "table":
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    lead = {"heading": "### ", "list": "- "}.get(block.kind, "")
    return ("\n\n" if block.kind == "lines" else "\n").join(lead + line for (line,) in rows)


def mail(summary: Summary) -> str:
    """Return a summary as HTML."""
    return "\n".join(map(_html_block, _blocks(summary)))


def _html_block(block: Block) -> str:
    def wrap(tag: str, cells: tuple[str, ...]) -> str:
        return "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)

    if block.kind == "table":
        rows = [wrap("td" if at else "th", row) for at, row in enumerate(block.rows)]
        body = "".join(f"<tr>{row}</tr>\n" for row in rows)
        return f'<table border="1" cellpadding="4" cellspacing="0">\n{body}</table>'
    lines = tuple(line for (line,) in block.rows)
    if block.kind == "list":
        return f"<ul>{wrap('li', lines)}</ul>"
    if block.kind == "lines":
        return "\n".join(wrap("p", row) for row in block.rows)
    tag = {"heading": "h3", "log": "pre"}.get(block.kind, "p")
    return wrap(tag, ("\n".join(lines),))


def chat_text(summary: Summary) -> str:
    """Return a summary as plain text."""
    return _join_chat([_chat_block(block, as_markdown=False) for block in _blocks(summary)])


def chat_markdown(summary: Summary) -> str:
    """Return a summary as Markdown without tables or code blocks, which Teams does not show."""
    return _join_chat([_chat_block(block, as_markdown=True) for block in _blocks(summary)])


def _chat_block(block: Block, as_markdown: bool) -> str:
    lines = [row[0] for row in block.rows]
    if block.kind == "table":
        lines = [_row_as_text(block.rows[0], row) for row in block.rows[1:]]
    if as_markdown:
        lines = [_escape(line) for line in lines]
    if block.kind == "heading" and as_markdown:
        return f"**{lines[0]}**"
    if block.kind == "lines":
        return ("\n\n" if as_markdown else "\n").join(lines)
    lead = "" if block.kind in ("heading", "paragraph") else "- "
    return "\n".join(lead + line for line in lines)


def _row_as_text(head: tuple[str, ...], row: tuple[str, ...]) -> str:
    cells = [
        f"{name.lower()} {cell}" if name in ("Baseline", "Candidate") else cell
        for name, cell in zip(head[1:], row[1:], strict=True)
        if cell not in ("", "-")
    ]
    return f"{row[0]}: {'; '.join(cells)}"


def _join_chat(parts: list[str]) -> str:
    # A space of no width keeps `@channel` in a log from calling everyone.
    return re.sub(r"(?<!\w)@", "@\u200b", "\n\n".join(parts))


# JUnit XML


def junit(summary: Summary) -> bytes:
    """Return JUnit XML: a suite for each run, and a case for each variant and functional test."""
    root = Element("testsuites", name=printable(summary.subject))
    for result in summary.results:
        _add_run(_add_suite(root, result.workload), result)
    for workload in summary.skipped:
        _add_case(_add_suite(root, workload), "run", "skipped", "The schedule was stopped.")
    verdicts = [result.verdict for result in summary.results]
    if not verdicts or overall(verdicts) != summary.verdict:
        _add_case(_add_suite(root, summary.subject), "schedule", summary.verdict, summary.sentence)
    for element in (root, *root):
        for count, path in _COUNTS.items():
            element.set(count, str(len(element.findall(f".//testcase{path}"))))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _add_suite(root: Element, name: str) -> Element:
    return SubElement(root, "testsuite", name=printable(name))


def _add_run(suite: Element, result: Result) -> None:
    for variant in result.variants:
        _add_case(suite, variant.name, variant.verdict, variant.summary, variant.cause)
        for test in variant.tests:
            _add_case(suite, test.name, test.change, test.message)
    if not result.variants or overall(v.verdict for v in result.variants) != result.verdict:
        _add_case(suite, "run", result.verdict, result.summary, result.cause)
    lines = summarise_run(result).title, *triage_lines(result), *_remarks(result)
    SubElement(suite, "system-out").text = "\n".join(map(printable, lines))


def _add_case(
    suite: Element, name: str, outcome: str, message: str, cause: Cause | None = None
) -> None:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))
    if outcome in _TAGS:
        element = SubElement(case, _TAGS[outcome], message=printable(message))
        if element.tag != "skipped":
            element.set("type", outcome)
        if cause:
            element.text = "\n".join(map(printable, (cause.message, *cause.lines)))
    elif message:
        SubElement(case, "system-out").text = printable(message)

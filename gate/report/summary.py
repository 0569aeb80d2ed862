"""The summary of a run or a schedule, as Markdown, mail, chat text and JUnit XML."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gate.builds.spec import parse_label
from gate.core.enums import Verdict, overall
from gate.core.naming import describe_sides
from gate.core.plan import UNNAMED
from gate.core.records import Cause, Result, Score, VariantResult
from gate.core.text import printable, shorten_text
from gate.report.blocks import (
    Block,
    blocks_as_chat,
    blocks_as_html,
    blocks_as_markdown,
    cut_blocks,
    table_blocks,
    text_blocks,
)
from gate.report.ranking import HEADINGS, tabulate_rankings
from gate.report.triage import is_red, state_age, state_symptom, triage_lines
from gate.verdict.metrics import Detail, format_change, plural, shown_figures

_MOST_TESTS = 20
_LONGEST_LOG_LINE, _LONGEST_TITLE_LABEL = 400, 80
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
    # How its workloads stand now, where the verdict does not tell: see `add_standing`.
    standing: tuple[str, ...] = ()
    title_marks: tuple[str, ...] = ()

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
        if not self.is_schedule and (marks := [m for r in self.results for m in _marks(r)]):
            title += f" ({', '.join(marks)})"
        if self.title_marks:
            title += f" ({'; '.join(self.title_marks)})"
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


def _marks(result: Result) -> list[str]:
    """List what a title says of the kind of run."""
    label = shorten_text(result.label or "", _LONGEST_TITLE_LABEL)
    return [mark for mark in (label, "quick run" if result.quick else "") if mark]


def describe_quick(result: Result) -> str | None:
    """Say what made a run a quick one, or return None if it was not."""
    if not result.quick:
        return None
    options = ", ".join(result.quick)
    return (
        f"This is a quick run, with {options}. It feeds neither the nightly series nor the noise."
    )


def _scope_lines(result: Result) -> list[str]:
    """List how a run did less than its workload asks."""
    left_out = f"Variants left out: {', '.join(result.left_out)}." if result.left_out else None
    return [line for line in (describe_quick(result), left_out) if line]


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
    yield from cut_blocks(_all_blocks(summary), summary.cut_after)
    where = summary.report_command or "the gate's output"
    yield from text_blocks("paragraph", [f"The rest is left out; see {where}"])


def _all_blocks(summary: Summary) -> Iterator[Block]:
    """Yield a summary's parts, the most important first, since a message may be cut short."""
    # Only a schedule's lines on its builds say more than the verdict's own sentence.
    first = summary.leading if summary.is_schedule else next(iter(summary.results), None)
    triage = text_blocks("lines", triage_lines(first, summary.brief) if first else ())
    sentence = text_blocks("paragraph", [summary.sentence])
    yield from chain(triage, sentence) if first and first.onsets else chain(sentence, triage)
    yield from text_blocks("lines", summary.standing)
    if first and first.url:
        yield Block("link", ((printable(first.label or first.url), first.url),))
    yield from text_blocks("list", [*_warning_lines(summary.warnings), *summary.notes])
    if not summary.is_schedule:
        for result in summary.results:
            yield from _details(result)
        return
    legs = [(result.workload, str(result.verdict), result.summary) for result in summary.results]
    legs += [(workload, "skipped", "") for workload in summary.skipped]
    yield from table_blocks(("Leg", "Verdict", "Why"), legs)
    for result in sorted(summary.results, key=lambda result: result.verdict.is_green):
        yield from text_blocks("heading", [summarise_run(result).title])
        if result is not first:
            yield from text_blocks("lines", triage_lines(result, summary.brief))
        yield from _details(result)


def _details(result: Result) -> Iterator[Block]:
    yield from _rankings(result) if result.candidates else _variants(result)
    yield from text_blocks("lines", _scope_lines(result))
    yield from _changed_tests(result.variants)
    for cause in dict.fromkeys((result.cause, *(variant.cause for variant in result.variants))):
        if cause:
            where = f" on {cause.node}" if cause.node else ""
            kind = cause.kind.replace("_", " ")
            yield from text_blocks("paragraph", [f"Cause ({kind}{where}): {cause.message}"])
            yield from text_blocks("log", [line[:_LONGEST_LOG_LINE] for line in cause.lines])
    yield from text_blocks("list", _remarks(result))


def _variants(result: Result) -> Iterator[Block]:
    head = ("Variant", "Verdict", "Change (90% interval)", "Baseline", "Candidate")
    measured = [v for v in result.variants if v.baseline.launches or v.candidate.launches]
    yield from table_blocks(head, [_row(v) for v in measured if not v.tests])


def _rankings(result: Result) -> Iterator[Block]:
    for name, rows in tabulate_rankings(result).items():
        yield from text_blocks("heading", [] if name == UNNAMED else [name])
        yield from table_blocks(HEADINGS, rows)


def _remarks(result: Result) -> list[str]:
    """List what is said below a run's table. Its notes say if it is an A/A or scaled down."""
    lines = _warning_lines(result.warnings)
    lines += [f"Waived: {name}, because: {reason}" for name, reason in result.waivers.items()]
    lines += result.notes
    if result.baseline and result.candidate:
        baseline, candidate = describe_sides(result.baseline, result.candidate)
        subject = "Each candidate" if result.candidates else f"Candidate {candidate}"
        lines.append(f"{subject} against {baseline}")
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
    yield from table_blocks(("Test", "Change", "Why"), rows[:_MOST_TESTS])
    if len(rows) > _MOST_TESTS:
        yield from text_blocks("paragraph", [f"And {len(rows) - _MOST_TESTS} more."])


def markdown(summary: Summary) -> str:
    """Return a summary as GitHub's Markdown, ready to post."""
    labels = [result.label for result in summary.results if result.label]
    return blocks_as_markdown(summary.title, _blocks(summary), _build_paths(summary), labels)


def _build_paths(summary: Summary) -> Iterator[str]:
    for result in summary.results:
        labels = [side.label for side in (result.baseline, result.candidate) if side]
        for spec in map(parse_label, (*labels, *(each.build for each in result.candidates))):
            yield from (path for path in (spec.library, spec.image) if path and path[0] == "/")


def mail(summary: Summary) -> str:
    """Return a summary as HTML."""
    return blocks_as_html(_blocks(summary))


def chat_text(summary: Summary) -> str:
    """Return a summary as plain text."""
    return blocks_as_chat(_blocks(summary), as_markdown=False)


def chat_markdown(summary: Summary) -> str:
    """Return a summary as Markdown without tables or code blocks, which Teams does not show."""
    return blocks_as_chat(_blocks(summary), as_markdown=True)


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
    facts = {"label": result.label, "url": result.url, "quick": " ".join(result.quick)}
    if stated := {name: value for name, value in facts.items() if value}:
        properties = SubElement(suite, "properties")
        for name, value in stated.items():
            SubElement(properties, "property", name=name, value=printable(value))
    by_prefix = {f"{each.build}: ": each.variants for each in result.candidates}
    for prefix, variants in (by_prefix or {"": result.variants}).items():
        for variant in variants:
            _add_case(suite, prefix + variant.name, variant.verdict, variant.summary, variant.cause)
            for test in variant.tests:
                _add_case(suite, prefix + test.name, test.change, test.message)
    if not result.variants or overall(v.verdict for v in result.variants) != result.verdict:
        _add_case(suite, "run", result.verdict, result.summary, result.cause)
    link = [result.url] if result.url else []
    lines = [summarise_run(result).title, *link, *triage_lines(result), *_scope_lines(result)]
    lines += _remarks(result)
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

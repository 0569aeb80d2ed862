"""JUnit XML: a suite for each run, and a case for each variant and functional test."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gate.model.launch import Cause
from gate.model.result import Result, overall
from gate.review.telling.news import News, printable, remarks

_TAGS = {
    **dict.fromkeys(("regression", "newly_failing", "gone"), "failure"),
    **dict.fromkeys(("error", "inconclusive"), "error"),
    **dict.fromkeys(("skipped", "already_failing", "flaky"), "skipped"),
}
_COUNTS = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}


def junit(news: News) -> bytes:
    root = Element("testsuites", name=printable(news.subject))
    for result in news.results:
        _add_run(_suite(root, result.workload), result)
    for workload in news.skipped:
        _add_case(_suite(root, workload), "run", "skipped", "The schedule was stopped.")
    if not news.results or overall(result.verdict for result in news.results) != news.verdict:
        _add_case(_suite(root, news.subject), "schedule", news.verdict, news.sentence)
    for element in (root, *root):
        for count, path in _COUNTS.items():
            element.set(count, str(len(element.findall(f".//testcase{path}"))))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _suite(root: Element, name: str) -> Element:
    return SubElement(root, "testsuite", name=printable(name))


def _add_run(suite: Element, result: Result) -> None:
    for variant in result.variants:
        _add_case(suite, variant.name, variant.verdict, variant.summary, variant.cause)
        for test in variant.tests:
            _add_case(suite, test.name, test.change, test.message)
    if not result.variants or overall(v.verdict for v in result.variants) != result.verdict:
        _add_case(suite, "run", result.verdict, result.summary, result.cause)
    SubElement(suite, "system-out").text = "\n".join(map(printable, remarks(result)))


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

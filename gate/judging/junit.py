"""The tests in a launch's JUnit XML files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from gate.model.suite import Outcome

_SEVERITY = ("skipped", "passed", "failed")
# GoogleTest and CTest mark a disabled test with an attribute alone.
_NOT_RUN = ("notrun", "disabled")


def read_tests(folder: Path) -> dict[str, Outcome]:
    """A test that several ranks report fails if it fails on any. Raises ValueError on bad XML."""
    tests: dict[str, Outcome] = {}
    for file in sorted(filter(Path.is_file, folder.rglob("*.xml"))):
        try:
            root = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise ValueError(f"{file.name} is not XML: {error}") from error
        for name, outcome in _cases(root):
            tests[name] = max(tests.get(name, outcome), outcome, key=_severity)
    return tests


def _cases(root: ElementTree.Element) -> Iterator[tuple[str, Outcome]]:
    for suite in root.iter():
        for case in suite.iterfind("{*}testcase"):
            parts = (case.get("classname", suite.get("name")), case.get("name"))
            yield "::".join(dict.fromkeys(filter(None, parts))), _outcome(case)


def _severity(outcome: Outcome) -> int:
    return _SEVERITY.index(outcome.status)


def _outcome(case: ElementTree.Element) -> Outcome:
    for tag, status in (("failure", "failed"), ("error", "failed"), ("skipped", "skipped")):
        element = case.find("{*}" + tag)
        if element is not None:
            message = (element.get("message") or element.text or "").strip()
            return Outcome(status, message.partition("\n")[0][:300])
    return Outcome("skipped", "disabled") if case.get("status") in _NOT_RUN else Outcome("passed")

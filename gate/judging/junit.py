"""The tests in a launch's JUnit XML files."""

from __future__ import annotations

from pathlib import Path
from xml.etree import ElementTree

from gate.model.suite import Outcome

_SEVERITY = ("skipped", "passed", "failed")


def read_tests(folder: Path) -> dict[str, Outcome]:
    """A test that several ranks report fails if it fails on any. Raises ValueError on bad XML."""
    tests: dict[str, Outcome] = {}
    for file in sorted(folder.rglob("*.xml")):
        try:
            cases = ElementTree.parse(file).iter("testcase")
        except ElementTree.ParseError as error:
            raise ValueError(f"{file.name} is not XML: {error}") from error
        for case in cases:
            name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
            outcome = _outcome(case)
            tests[name] = max(tests.get(name, outcome), outcome, key=_severity)
    return tests


def _severity(outcome: Outcome) -> int:
    return _SEVERITY.index(outcome.status)


def _outcome(case: ElementTree.Element) -> Outcome:
    for tag, status in (("failure", "failed"), ("error", "failed"), ("skipped", "skipped")):
        element = case.find(tag)
        if element is not None:
            message = (element.get("message") or element.text or "").strip()
            return Outcome(status, message.partition("\n")[0][:300])
    return Outcome("passed")

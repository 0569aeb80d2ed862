"""Printing: JSON, findings and tables."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gate.cli.streams import defuse_commands, verbatim
from gate.core.enums import Verdict
from gate.core.errors import Finding
from gate.core.rundir import encode, to_document
from gate.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console, JustifyMethod
    from rich.text import Text

_PIPE_WIDTH = 10_000  # a log or a mail must not have its lines broken

VERDICT_STYLES: dict[str, str] = {
    Verdict.PASS: "bold green",
    Verdict.IMPROVED: "bold green",
    Verdict.REGRESSION: "bold red",
    Verdict.ERROR: "bold magenta",
    Verdict.INCONCLUSIVE: "bold yellow",
}


class Done(Exception):
    """Raised to end the command with this exit status."""

    def __init__(self, status: int) -> None:
        self.status = status


def console(stderr: bool = False) -> Console:
    """Return a console that shows each string as one line of plain text, unbroken in a pipe."""
    from rich.console import Console

    class PlainConsole(Console):
        def render_str(self, text: str, **options: Any) -> Text:
            return super().render_str(defuse_commands(printable(text)), **options)

    outlet = verbatim(sys.stderr if stderr else sys.stdout)
    width = None if outlet.isatty() else _PIPE_WIDTH
    return PlainConsole(file=outlet, width=width, markup=False, highlight=False, emoji=False)


def print_json(record: object) -> None:
    """Print a list as it is, and anything else as a document with the format's number."""
    document = encode(record) if isinstance(record, list) else to_document(record)
    print(json.dumps(document, indent=2), file=verbatim(sys.stdout))


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        print(finding, file=sys.stderr)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def verdict_text(verdict: str) -> Text:
    from rich.text import Text

    return Text(printable(verdict), style=VERDICT_STYLES.get(verdict, ""))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Print aligned columns. A heading that starts with `>` aligns its column right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        justify: JustifyMethod = "right" if heading.startswith(">") else "left"
        table.add_column(heading.lstrip(">"), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*row)
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    lines = "\n".join(line.rstrip() for line in captured.get().splitlines())
    print(defuse_commands(lines), file=verbatim(sys.stdout))

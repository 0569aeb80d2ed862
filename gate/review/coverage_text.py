"""Coverage as tables of text, for a terminal or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gate.review.coverage import Row, Standing, SuiteCoverage

# An underscore within a word, and brackets with no address after them, are plain text already.
_MARKUP = re.compile(r"[\\|`*<>&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(")


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def row_groups(suite: SuiteCoverage) -> list[tuple[str, list[Row]]]:
    names = [tally.cluster for tally in suite.clusters]
    groups = (
        (f"The gap between {' and '.join(names)}", suite.gap),
        ("Passing on no cluster" if len(names) > 1 else "Not passing", suite.passing_nowhere),
    )
    return [(title, rows) for title, rows in groups if rows]


def tables(suite: SuiteCoverage) -> Iterator[Table]:
    yield Table(
        suite.suite,
        ("cluster", "GPU", "coverage", "not enabled", "date", "build"),
        [
            (t.cluster, t.gpu, t.summary, str(t.not_enabled), t.date, t.build)
            for t in suite.clusters
        ],
    )
    for title, rows in row_groups(suite):
        cells = [(row.test, *map(_worded, row.clusters.values())) for row in rows]
        yield Table(title, ("test", *rows[0].clusters), cells)


def _worded(standing: Standing) -> str:
    reason = f": {' '.join(standing.reason.split())}" if standing.reason else ""
    ticket = f" ({standing.ticket})" if standing.ticket else ""
    return standing.status.replace("_", " ") + reason + ticket


def markdown(suites: Sequence[SuiteCoverage]) -> str:
    blocks = []
    for suite in suites:
        for at, table in enumerate(tables(suite)):
            rows = (table.headings, ["---"] * len(table.headings), *table.rows)
            blocks.append(f"{'####' if at else '###'} {_escaped(table.title)}")
            blocks.append("\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows))
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
